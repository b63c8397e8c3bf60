"""Lowering rules for elementwise primitives."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.compiler.codegen.functions import FUNCTIONS
from bwcro_jax.compiler.codegen.special import BERNOULLI
from bwcro_jax.compiler.ir import BOOL, Value
from bwcro_jax.compiler.rules.registry import RuleContext, rule

_NOT_PRIMITIVES = {"convert", "bitcast", "select", "threefry", "round_even", "round_away"}
_ZETA_TERMS = 10


@rule(*FUNCTIONS.keys() - _NOT_PRIMITIVES - {"digamma"})
def _scalar_function(ctx: RuleContext) -> Value:
    return ctx.graph.map(ctx.name, *ctx.inputs, dtype=ctx.dtype)


@rule("add", "add_any", "sub")
def _add_or_sub(ctx: RuleContext) -> Value:
    """A product that has no other use is fused into the sum."""
    graph, (left, right), subtracts = ctx.graph, ctx.inputs, ctx.name == "sub"
    if left is not right:  # x·y − x·y is 0, and not the rounding error of the product
        if factors := ctx.products[1]:
            first = graph.map("neg", factors[0]) if subtracts else factors[0]
            return graph.map("fmuladd", first, factors[1], left)
        if factors := ctx.products[0]:
            return graph.map("fmuladd", *factors, graph.map("neg", right) if subtracts else right)
    return graph.map("sub" if subtracts else "add", left, right)


@rule("mul", "square", "pow")
def _mul_or_pow(ctx: RuleContext) -> Value:
    inputs = [ctx.graph.convert(x, ctx.dtype) for x in ctx.inputs]
    return ctx.graph.map("pow" if ctx.name == "pow" else "mul", inputs[0], inputs[-1])


@rule("one_minus_square")
def _one_minus_square(ctx: RuleContext) -> Value:
    graph, (x,) = ctx.graph, ctx.inputs
    return graph.map("mul", graph.map("add", 1, x), graph.map("sub", 1, x))


@rule("integer_pow")
def _integer_pow(ctx: RuleContext) -> Value:
    graph, (square,), exponent = ctx.graph, ctx.inputs, ctx.params["y"]
    power = None
    for bit in reversed(f"{abs(exponent):b}"):
        if bit == "1":
            power = square if power is None else graph.map("mul", power, square)
        square = graph.map("mul", square, square)
    if power is None:
        return graph.const(np.ones(ctx.shape), ctx.dtype)
    return power if exponent > 0 else graph.map("div", 1, power)


@rule("polynomial")
def _polynomial(ctx: RuleContext) -> Value:
    x, *coefficients, total = ctx.inputs
    for coefficient in reversed(coefficients):
        total = ctx.graph.map("fmuladd", total, x, coefficient)
    return ctx.graph.broadcast(total, ctx.shape)


@rule("clamp")
def _clamp(ctx: RuleContext) -> Value:
    low, x, high = ctx.inputs
    return ctx.graph.map("min", ctx.graph.map("max", x, low), high)


@rule("round")
def _round(ctx: RuleContext) -> Value:
    even = ctx.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
    return ctx.graph.map("round_even" if even else "round_away", *ctx.inputs)


@rule("select_n")
def _select_n(ctx: RuleContext) -> Value:
    graph, (which, chosen, *others) = ctx.graph, ctx.inputs
    for position, case in enumerate(others, 1):
        reached = which if which.dtype == BOOL else graph.map("ge", which, position)
        chosen = graph.select(reached, case, chosen)
    return chosen


@rule("convert_element_type")
def _convert(ctx: RuleContext) -> Value:
    return ctx.graph.convert(ctx.inputs[0], ctx.dtype)


@rule("bitcast_convert_type")
def _bitcast(ctx: RuleContext) -> Value:
    if ctx.inputs[0].dtype.itemsize != ctx.dtype.itemsize:
        raise ctx.unsupported("between types of different widths")
    return ctx.graph.map("bitcast", *ctx.inputs, dtype=ctx.dtype)


@rule("reduce_precision")
def _reduce_precision(ctx: RuleContext) -> Value:
    """Only the identity is supported, which `jax.checkpoint` uses to mark saved values."""
    info = np.finfo(ctx.dtype)
    if ctx.params["exponent_bits"] < info.nexp or ctx.params["mantissa_bits"] < info.nmant:
        raise ctx.unsupported("to fewer bits")
    return ctx.inputs[0]


@rule("copy", "device_put", "name", "optimization_barrier", "random_clone", "stop_gradient")
def _identity(ctx: RuleContext) -> Sequence[Value]:
    return ctx.inputs


@rule("digamma")
def _digamma(ctx: RuleContext) -> Value:
    """digamma(0) is NaN in older releases of JAX and infinite in newer ones, so ask this one."""
    graph, (x,) = ctx.graph, ctx.inputs
    with jax.ensure_compile_time_eval(), jax.debug_nans(False), jax.debug_infs(False):
        is_nan = np.isnan(lax.digamma(np.float32(0)))
    value = graph.map("digamma", x)
    return graph.map("select", graph.map("eq", x, 0), np.nan, value) if is_nan else value


def _hurwitz_zeta(s: Array, x: Array) -> Array:
    """ζ(s, x) = Σ (x + k)⁻ˢ over k ≥ 0, with the Euler–Maclaurin formula for the tail."""
    z, tail = x + _ZETA_TERMS, jnp.zeros_like(x)
    for k, bernoulli in reversed(list(enumerate(BERNOULLI, 1))):
        ratio = (s + 2 * k - 1) / z * (s + 2 * k) / z / ((2 * k + 1) * (2 * k + 2))
        tail = bernoulli + tail * ratio
    rest = z ** (1 - s) * (1 / (s - 1) + (0.5 + tail * s / (2 * z)) / z)
    return jnp.sum((x + jnp.arange(_ZETA_TERMS, dtype=x.dtype)) ** -s) + rest


@rule("polygamma")
def _polygamma(ctx: RuleContext) -> list[Value]:
    @jnp.vectorize
    def polygamma(n: Array, x: Array) -> Array:
        x = jnp.maximum(x, jnp.finfo(x.dtype).min)
        starts = jnp.stack([jnp.where(x < 0, x - jnp.floor(x), x), jnp.ceil(x) - x, 1 - x])
        right, left, beyond = jax.vmap(_hurwitz_zeta, (None, 0))(n + 1, starts)
        right = jnp.where(n % 2 == 1, right, -right)
        # For x ≤ 0, the negative terms are an infinite sum less its part beyond x.
        total = jnp.where(x <= 0, right + left - beyond, right)
        value = jnp.round(jnp.exp(lax.lgamma(n + 1))) * total
        return jnp.where(n == 0, lax.digamma(x), jnp.where((n > 0) & (n % 1 == 0), value, jnp.nan))

    return ctx.lower_fun(polygamma)
