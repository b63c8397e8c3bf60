"""Turns the engine's uniforms into other distributions."""

import math

from jax import Array, lax


def standard_normal(uniform: Array) -> Array:
    """The normal quantile of uniforms in (0, 1), as `jax.random.normal` computes it."""
    return math.sqrt(2) * lax.erf_inv(2 * uniform - 1)
