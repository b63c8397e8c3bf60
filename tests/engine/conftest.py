import jax
import pytest


@pytest.fixture(scope="module")
def quick_xla():
    """For short runs, in which compiling takes all the time."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
