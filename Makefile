# Every target sets up what it needs in $(VENV). Only Python 3.11+ and make are assumed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# uv leaves bytecode to the first import. Without it, every command would start seconds later.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all fuzz lint api wheel-check lowest-check newest-check gpu-check benchmark

run: $(VENV)/.core
	$(BIN)/bwcro sweep docs/first_sweep.toml --out results/first_sweep
	$(BIN)/bwcro plot results/first_sweep

test: $(VENV)/.dev
	$(PYTEST) -m "not slow"

# What ptxas makes of the compiler's output does not depend on JAX.
test-all: $(VENV)/.dev
	$(PYTEST) --optimize-xla
	bash .ci/check-newest $(BIN) --optimize-xla -k "not assembles"

SEEDS ?= 0 1000
fuzz: $(VENV)/.dev
	$(BIN)/python -m tests.compiler.fuzz $(SEEDS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

api: $(VENV)/.core
	$(BIN)/python docs/build_api.py

wheel-check: | $(BIN)/uv
	bash .ci/check-wheel $(BIN)

lowest-check: | $(BIN)/uv
	bash .ci/check-lowest $(BIN)

benchmark: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks.speed --out results/benchmark

# Every kind is lowered. The engines are compared on a few k-armed and linear ones, and a wrapper.
# The slowest tests, which `make test` runs too, are left to `make test-all` here.
NOT_SLOWEST := not (folder_refuses or despite_ties or large_temporaries or the_comparison or waits_for)
newest-check: | $(BIN)/uv
	bash .ci/check-newest $(BIN) -m "not slow" \
	    -k "not assembles and (not same_trials or thompson or dmr or budget) and $(NOT_SLOWEST)"

# A test that names its engine runs on the GPU. The processes share its memory.
gpu-check: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu-check: $(VENV)/.dev $(VENV)/.cuda
	$(BIN)/python -c "import jax; assert jax.default_backend() == 'gpu', 'JAX finds no GPU'"
	$(BIN)/bwcro check --seconds 45
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 -m "not slow" -k "not assembles" \
	    tests/engine tests/compiler/test_tiles.py tests/compiler/test_vmap.py
	$(BIN)/python -m benchmarks.speed --out results/gpu --workloads "UCB, k = 2" \
	    --contenders bwcro_jax xla --checks --repeats 3

# uv installs in seconds what takes pip minutes.
$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/.core: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable .
	touch $@

$(VENV)/.dev $(VENV)/.benchmarks $(VENV)/.cuda: $(VENV)/.%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[$*]"
	touch $@
