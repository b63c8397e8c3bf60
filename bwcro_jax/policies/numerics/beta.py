"""Beta draws without a loop. `jax.random.beta` has one, which runs a lane at a time on a CPU."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

_PROPOSALS = 3


def _log_gamma_draws(key: Array, shape: Array) -> Array:
    """The logarithms of Gamma(shape) draws, from Gamma(shape + 1) · U^(1/shape).

    Marsaglia and Tsang's method rejects under 5% of its proposals at any shape above 1, and under
    2% above 2. The third is taken untested, which leaves at most the cube of that as the error in
    any probability.
    """
    normal_key, uniform_key = jax.random.split(key)
    size = (_PROPOSALS, *shape.shape)
    log_uniforms = jnp.log1p(-jax.random.uniform(uniform_key, size))
    centre = shape + 2 / 3
    # A proposal is centre·(1 + w)³. Below w = −1 it is negative, and is never accepted.
    w = jax.random.normal(normal_key, size) * jax.lax.rsqrt(9 * centre)
    log_roots = jnp.log1p(jnp.maximum(w, -0.999))
    # The usual test, with its large terms cancelled by hand so that it holds at any count.
    accepted = (w > -1) & (log_uniforms < 3 * centre * (log_roots - w + w * w * (1 / 2 - w / 3)))
    log_root = log_roots[-1]
    for proposal in reversed(range(_PROPOSALS - 1)):
        log_root = jnp.where(accepted[proposal], log_roots[proposal], log_root)
    return jnp.log(centre) + 3 * log_root + log_uniforms[-1] / shape


def beta_log_odds(key: Array, a: Array, b: Array) -> Array:
    """ln(θ/(1 − θ)) for θ ~ Beta(a, b): ranked like θ, but never rounded to a tie at 0 or 1."""
    successes, failures = _log_gamma_draws(key, jnp.stack([a, b]))
    return successes - failures


def beta_draws(key: Array, a: ArrayLike, b: ArrayLike) -> Array:
    """θ ~ Beta(a, b), in the shape that `a` and `b` broadcast to. `thompson` draws with it.

    Unlike `jax.random.beta` it has no loop, and any probability is right to about 10⁻⁴.

    >>> draws = beta_draws(jax.random.key(0), jnp.full(100_000, 2.0), 6.0)
    >>> draws.shape, round(float(draws.mean()), 2)
    ((100000,), 0.25)
    """
    a, b = jnp.broadcast_arrays(jnp.asarray(a, float), jnp.asarray(b, float))
    return jax.nn.sigmoid(beta_log_odds(key, a, b))
