"""Turns the engine's uniforms into other distributions."""

import math

from jax import Array, lax


def standard_normal(uniform: Array) -> Array:
    """The normal quantile of uniforms in (0, 1), as `jax.random.normal` computes it."""
    return math.sqrt(2) * lax.erf_inv(2 * uniform - 1)


def normal_share(normal: Array) -> Array:
    """Φ, which turns standard normals into uniforms. `ndtr` is dearer, for its exact tails."""
    return 0.5 + 0.5 * lax.erf(normal * math.sqrt(0.5))
