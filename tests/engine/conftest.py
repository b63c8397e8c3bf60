from unittest import mock

import jax
import pytest

from bwcro_jax.engine.batch import sizing


@pytest.fixture(scope="module")
def quick_xla():
    """For short runs, in which compiling takes all the time."""
    with mock.patch.object(sizing, "_XLA_WIDEST", 32):
        yield


@pytest.fixture
def on_cpu():
    with jax.default_device("cpu"):
        yield
