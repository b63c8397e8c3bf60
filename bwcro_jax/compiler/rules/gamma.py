"""Rules for the derivatives of the logarithm of the gamma function."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.compiler.codegen.special import BERNOULLI
from bwcro_jax.compiler.ir import Value
from bwcro_jax.compiler.rules.table import Call, rule

_TERMS = 10


@rule("digamma")
def _digamma(call: Call) -> Value:
    """At zero it is NaN in older releases of JAX, and infinite in newer ones."""
    graph, (x,) = call.graph, call.inputs
    with jax.ensure_compile_time_eval(), jax.debug_nans(False), jax.debug_infs(False):
        is_nan = np.isnan(lax.digamma(np.float32(0)))
    value = graph.map("digamma", x)
    return graph.map("select", graph.map("eq", x, 0), np.nan, value) if is_nan else value


def _zeta(s: Array, x: Array) -> Array:
    """Σ (x + k)⁻ˢ over k ≥ 0: some terms, and the Euler–Maclaurin formula for the rest."""
    z, tail = x + _TERMS, jnp.zeros_like(x)
    for k, bernoulli in reversed(list(enumerate(BERNOULLI, 1))):
        ratio = (s + 2 * k - 1) / z * (s + 2 * k) / z / ((2 * k + 1) * (2 * k + 2))
        tail = bernoulli + tail * ratio
    rest = z ** (1 - s) * (1 / (s - 1) + (0.5 + tail * s / (2 * z)) / z)
    return jnp.sum((x + jnp.arange(_TERMS, dtype=x.dtype)) ** -s) + rest


@rule("polygamma")
def _polygamma(call: Call) -> list[Value]:
    @jnp.vectorize
    def polygamma(n: Array, x: Array) -> Array:
        x = jnp.maximum(x, jnp.finfo(x.dtype).min)
        starts = jnp.stack([jnp.where(x < 0, x - jnp.floor(x), x), jnp.ceil(x) - x, 1 - x])
        right, left, beyond = jax.vmap(_zeta, (None, 0))(n + 1, starts)
        right = jnp.where(n % 2 == 1, right, -right)
        # From a negative x, the terms left of zero are a sum without end, less those beyond x.
        total = jnp.where(x <= 0, right + left - beyond, right)
        value = jnp.round(jnp.exp(lax.lgamma(n + 1))) * total
        return jnp.where(n == 0, lax.digamma(x), jnp.where((n > 0) & (n % 1 == 0), value, jnp.nan))

    return call.expand(polygamma)
