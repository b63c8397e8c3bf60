"""One module for each contender. Its `prepare(workload, trials)` compiles, and returns a `Run`."""

from collections.abc import Callable

import numpy as np

# From a seed to each trial's regret, label costs included, as `[cells, trials]`.
Run = Callable[[int], np.ndarray]
