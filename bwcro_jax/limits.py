"""Sizes past which input is refused, well above real use. docs/reference/spec.md lists them."""

# Steps are 32-bit integers, and a doubled horizon must still fit.
MAX_HORIZON = 1_000_000_000
MAX_TRIALS = 1_000_000_000
MAX_ARMS = 10_000
MAX_DIM = 2_048
# One step's contexts, arms times dim.
MAX_CONTEXT_SIZE = 1_000_000
MAX_GRID_CELLS = 1_000_000
MAX_AXES = 16
MAX_POLICIES = 1_000
MAX_NESTING = 8
MAX_CURVE_POINTS = 10_000
# One trial's queue of pending labels.
MAX_QUEUE_BYTES = 500_000_000
# The items of one `Agent.act_batch`.
MAX_BATCH = 1_000_000
MAX_SPEC_BYTES = 4_000_000
MAX_POLICY_BYTES = 1_000_000_000
# The numbers that one search tunes, times its population.
MAX_TUNED = 100_000_000
# Parameters are squared and multiplied by the horizon in float32.
MAX_MAGNITUDE = 1e12
MIN_POSITIVE = 1e-12

# Data files; docs/reference/data.md lists these.
MAX_COLUMNS = 4_096
# Distinct values of a categorical feature.
MAX_LEVELS = 1_000
# Columns after one-hot coding. Their covariance matrix is diagonalised.
MAX_FEATURES = 4_096
# Rows times columns held in memory, before and after one-hot coding.
MAX_CELLS = 250_000_000
MAX_LINE_LENGTH = 4_000_000
# Events are counted in 32 bits, and a trial's start plus its position must still fit.
MAX_EVENTS = 1_000_000_000
MAX_POOLS = 1_000_000
