"""Roots that vectorise."""

import jax.numpy as jnp
from jax import Array


def cube_root(value: Array) -> Array:
    """For values ≥ 0. `jnp.cbrt` runs one lane at a time on a CPU."""
    return jnp.exp(jnp.log(value) / 3)
