import gc
import importlib
from pathlib import Path

import jax
import matplotlib
import pytest

from bwcro_jax.cli import main

matplotlib.use("Agg")
jax.config.update("jax_numpy_rank_promotion", "raise")
gc.set_threshold(100_000)  # tracing makes many objects, and collecting them is much of its time


def pytest_addoption(parser):
    parser.addoption("--optimize-xla", action="store_true", help="compile as XLA does for users")


def pytest_configure(config):
    # Most runs here are short, so XLA's time goes to compiling. The native engine is not affected.
    jax.config.update("jax_disable_most_optimizations", not config.getoption("--optimize-xla"))


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return folder


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    """The module of the stand-in for a GPU, with a cache folder of this test's own."""
    pytest.importorskip("cuda.bindings.driver", reason="needs cuda-bindings")
    if jax.default_backend() != "cpu":
        pytest.skip("the stand-in would take the real GPU's place in this process")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return importlib.import_module("benchmarks.stand_in")


@pytest.fixture
def bwcro(capsys):
    """Runs the command in this process, and returns its exit status, output and errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        status = stop.value.code or 0
        return (1, captured.out, status) if isinstance(status, str) else (status, *captured)

    return run
