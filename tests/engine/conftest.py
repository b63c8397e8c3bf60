from unittest import mock

import jax
import pytest

from bwcro_jax.engine import sizing


@pytest.fixture(scope="module")
def quick_xla():
    """For short runs, in which compiling takes all the time."""
    jax.config.update("jax_disable_most_optimizations", True)
    with mock.patch.object(sizing, "_XLA_WIDEST", 32):
        yield
    jax.config.update("jax_disable_most_optimizations", False)
