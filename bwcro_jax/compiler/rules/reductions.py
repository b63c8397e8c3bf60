"""Lowering rules for reductions, contractions and sliding windows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.compiler.graph import Graph
from bwcro_jax.compiler.ir import FLOAT64, INT32, DType, Shape, Stride, Value
from bwcro_jax.compiler.rules.registry import RuleContext, inline, rule
from bwcro_jax.compiler.rules.shapes import pad

_MONOIDS = {"sum": "add", "prod": "mul"} | {name: name for name in "max min and or xor".split()}
# The error of a sequential sum grows with its length, unlike that of XLA's pairwise sum.
_MAX_FLOAT32_TERMS = 4096
_FEW_TERMS, _MANY_SUMS = 8, 4096
_CUMULATIVE: dict[str, Callable[[Array, Array], Array]] = {
    "cumsum": lax.add,
    "cumprod": lax.mul,
    "cummax": lax.max,
    "cummin": lax.min,
    "cumlogsumexp": jnp.logaddexp,
}


def _identity_element(function: str, dtype: DType) -> Any:
    if function == "and" or (function == "min" and dtype.kind == "b"):
        return ~np.zeros((), dtype)
    if function not in ("max", "min") or dtype.kind == "b":
        return int(function == "mul")
    if dtype.kind == "f":
        return np.inf if function == "min" else -np.inf
    return dtype.type(np.iinfo(dtype).max if function == "min" else np.iinfo(dtype).min)


def _sum_of_products(graph: Graph, factors: Sequence[Value], axes: Sequence[int]) -> Value:
    """Sum the product of one or two factors over `axes`. A long sum accumulates in float64."""
    input_dtype, terms = factors[0].dtype, math.prod(factors[0].shape[axis] for axis in axes)
    dtype = FLOAT64 if input_dtype.kind == "f" and terms > _MAX_FLOAT32_TERMS else input_dtype

    def add(total: Value, *items: Value) -> list[Value]:
        operands = [graph.convert(item, dtype) for item in items]
        return [graph.map("add" if len(items) == 1 else "fmuladd", *operands, total)]

    if len(axes) == 1 and 0 < terms <= _FEW_TERMS and factors[0].size >= terms * _MANY_SUMS:
        # As elementwise work, a low-rank update is fused into one pass over its matrix.
        total = graph.const(0, dtype)
        for term in range(terms):
            (total,) = add(total, *(graph.row(factor, axes[0], term) for factor in factors))
        return total
    (total,) = graph.fold([graph.const(0, dtype)], factors, axes, add, "add")
    return graph.convert(total, input_dtype)


def _fold_monoid(graph: Graph, function: str, x: Value, axes: Sequence[int]) -> Value:
    init = graph.const(_identity_element(function, x.dtype), x.dtype)
    return graph.fold([init], [x], axes, lambda a, b: [graph.map(function, a, b)], function)[0]


@rule(*(f"reduce_{name}" for name in _MONOIDS))
def _reduce_monoid(ctx: RuleContext) -> Value:
    graph, (x,), axes = ctx.graph, ctx.inputs, ctx.params["axes"]
    function = _MONOIDS[ctx.name.removeprefix("reduce_")]
    if not axes:
        return x
    if function == "add":
        factors = [graph.broadcast(factor, x.shape) for factor in ctx.products[0] or [x]]
        return _sum_of_products(graph, factors, axes)
    return _fold_monoid(graph, function, x, axes)


@rule("reduce", "reduce_window")
def _reduce_by_jaxpr(ctx: RuleContext) -> list[Value]:
    """The inputs are the operands, then their initial values."""
    graph, half, rank = ctx.graph, len(ctx.inputs) // 2, len(ctx.shape)
    items, inits, axes = ctx.inputs[:half], ctx.inputs[half:], ctx.params.get("dimensions", ())
    if ctx.name == "reduce_window":
        items = [_extract_windows(ctx, x, init) for x, init in zip(items, inits, strict=True)]
        axes = range(rank, 2 * rank)
    return graph.fold(inits, items, axes, lambda *xs: inline(graph, ctx.params["jaxpr"], xs))


@rule("argmax", "argmin")
def _argminmax(ctx: RuleContext) -> Value:
    graph, (x,), (axis,) = ctx.graph, ctx.inputs, ctx.params["axes"]
    function = ctx.name.removeprefix("arg")

    def combine(best: Value, position: Value, item: Value, index: Value) -> list[Value]:
        # The first NaN wins, and otherwise the first of the extremes.
        keep = graph.map("le" if function == "max" else "ge", item, best)
        keep = graph.map("or", keep, graph.map("ne", best, best))
        return [graph.select(keep, best, item), graph.select(keep, position, index)]

    inits = [graph.const(_identity_element(function, x.dtype), x.dtype), graph.const(0, INT32)]
    items = [x, graph.iota(x.shape, axis)]
    return graph.convert(graph.fold(inits, items, [axis], combine, ctx.name)[1], ctx.dtype)


def _row_of(x: Value) -> tuple[Value, Value] | None:
    """The matrix and the index, if x is `matrix[index]`."""
    take = x.op.inputs[0].op if x.op and x.kind == "view" else None
    if not (take and take.kind == "take" and len(take.inputs) == 3):
        return None
    matrix, index, columns = take.inputs
    is_whole = matrix.shape[1:] == x.shape and columns.shape == (1, *x.shape)
    in_order = columns.kind == "iota" and x.op and x.op.attribute[1] == Stride(0)
    return (matrix, index) if is_whole and in_order and not index.shape else None


@rule("dot_general")
def _dot_general(ctx: RuleContext) -> Value:
    """`X[i] @ A` is read from `X @ A` if that is known, which saves a pass over a large A."""
    graph, (left, right), numbers = ctx.graph, ctx.inputs, ctx.params["dimension_numbers"]
    is_matmul = numbers == (((len(left.shape) - 1,), (0,)), ((), ())) and len(right.shape) == 2
    if not is_matmul or right.size < _MANY_SUMS:
        return _contract(ctx)
    if (row := _row_of(left)) and (known := graph.memo.get((row[0], right, ctx.dtype))):
        return graph.take(known[0], ctx.shape, [row[1], graph.iota(ctx.shape, 0)])
    product = _contract(ctx)
    if left.kind != "view":  # whose sums could be in another order than those of its row
        graph.memo[left, right, ctx.dtype] = [product]
    return product


def _contract(ctx: RuleContext) -> Value:
    graph, (contracted, batched) = ctx.graph, ctx.params["dimension_numbers"]
    summed = tuple(ctx.inputs[0].shape[axis] for axis in contracted[0])
    space: Shape = (*ctx.shape, *summed)
    free = iter(range(len(batched[0]), len(ctx.shape)))
    operands = []
    for x, inner, outer in zip(ctx.inputs, contracted, batched, strict=True):
        axis_map = {axis: len(ctx.shape) + i for i, axis in enumerate(inner)}
        axis_map |= {axis: i for i, axis in enumerate(outer)}
        axes = [axis_map[axis] if axis in axis_map else next(free) for axis in range(len(x.shape))]
        operands.append(graph.broadcast(graph.convert(x, ctx.dtype), space, axes))
    if not summed:
        return graph.map("mul", *operands)
    return _sum_of_products(graph, operands, range(len(ctx.shape), len(space)))


@rule(*_CUMULATIVE)
def _cumulative(ctx: RuleContext) -> list[Value]:
    combine, axis = _CUMULATIVE[ctx.name], ctx.params["axis"]

    def accumulate(x: Array) -> Array:
        rows = jnp.moveaxis(jnp.flip(x, axis) if ctx.params["reverse"] else x, axis, 0)
        if len(rows) > 1:
            rows = lax.fori_loop(
                1, len(rows), lambda i, r: r.at[i].set(combine(r[i - 1], r[i])), rows
            )
        rows = jnp.moveaxis(rows, 0, axis)
        return jnp.flip(rows, axis) if ctx.params["reverse"] else rows

    return ctx.lower_fun(accumulate)


def _window_index(
    graph: Graph, space: Shape, axes: tuple[int, int], steps: tuple[int, int]
) -> Value:
    """Over `space`, the input index: output position · stride + window position · dilation."""
    pairs = zip(axes, steps, strict=True)
    return graph.map("add", *(graph.map("mul", graph.iota(space, a), step) for a, step in pairs))


def _extract_windows(ctx: RuleContext, x: Value, fill: Value) -> Value:
    """The windows of x, padded with `fill`, in the shape `[*output, *window]`."""
    graph, params, rank = ctx.graph, ctx.params, len(x.shape)
    edges = zip(params["padding"], params["base_dilation"], strict=True)
    x = pad(graph, x, fill, [(low, high, spacing - 1) for (low, high), spacing in edges])
    space = (*ctx.shape, *params["window_dimensions"])
    steps = zip(params["window_strides"], params["window_dilation"], strict=True)
    indices = [_window_index(graph, space, (axis, rank + axis), s) for axis, s in enumerate(steps)]
    return graph.take(x, space, indices)


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def _reduce_window_monoid(ctx: RuleContext) -> Value:
    graph, (x,), rank = ctx.graph, ctx.inputs, len(ctx.shape)
    function = _MONOIDS[ctx.name.removeprefix("reduce_window_")]
    fill = graph.const(_identity_element(function, x.dtype), x.dtype)
    return _fold_monoid(graph, function, _extract_windows(ctx, x, fill), range(rank, 2 * rank))


def _select_identity(ctx: RuleContext) -> float:
    return -jnp.inf if ctx.params["select_prim"] is lax.ge_p else jnp.inf


def _select_and_gather(ctx: RuleContext, values: Array, x: Array, **overrides: object) -> Array:
    """For each window of x, the element of `values` at its first maximum, or minimum."""
    params = {**ctx.params, **overrides}
    compare = params.pop("select_prim")

    def select(best: tuple[Array, Array], new: tuple[Array, Array]) -> tuple[Array, Array]:
        keep = compare.bind(best[0], new[0])
        if values.dtype == jnp.int32:  # positions from 1: the initial 0 must never be chosen
            keep &= best[1] > 0
        return lax.select(keep, best[0], new[0]), lax.select(keep, best[1], new[1])

    inits = jnp.array(_select_identity(ctx), x.dtype), jnp.zeros((), values.dtype)
    return lax.reduce_window((x, values), inits, select, **params)[1]


@rule("select_and_gather_add")
def _select_and_gather_add(ctx: RuleContext) -> list[Value]:
    return ctx.lower_fun(lambda tangents, x: _select_and_gather(ctx, tangents, x))


@rule("select_and_scatter_add")
def _select_and_scatter_add(ctx: RuleContext) -> list[Value]:
    def scatter(gradient: Array, x: Array) -> Array:
        edges = [(low, high, 0) for low, high in ctx.params["padding"]]
        x = lax.pad(x, jnp.array(_select_identity(ctx), x.dtype), edges)
        positions = jnp.arange(1, x.size + 1, dtype=jnp.int32).reshape(x.shape)
        chosen = _select_and_gather(ctx, positions, x, padding="VALID") - 1
        totals = jnp.zeros(x.size, x.dtype).at[chosen].add(gradient).reshape(x.shape)
        return lax.pad(totals, jnp.zeros((), x.dtype), [(-low, -high, 0) for low, high, _ in edges])

    return ctx.lower_fun(scatter)


@rule("conv_general_dilated")
def _convolution(ctx: RuleContext) -> Value:
    graph, params, rank = ctx.graph, ctx.params, len(ctx.shape)
    # As (batch, feature in, *space) and (feature out, feature in, *window).
    *layouts, (batch, feature, *spatial) = params["dimension_numbers"]
    x, weights = (
        graph.transpose(graph.convert(operand, ctx.dtype), layout)
        for operand, layout in zip(ctx.inputs, layouts, strict=True)
    )
    edges = zip(params["padding"], params["lhs_dilation"], strict=True)
    config = [(0, 0, 0), (0, 0, 0), *((low, high, spacing - 1) for (low, high), spacing in edges)]
    x = pad(graph, x, graph.const(0, ctx.dtype), config)
    space, summed = (*ctx.shape, *weights.shape[1:]), tuple(range(rank, 2 * rank - 1))
    steps = zip(params["window_strides"], params["rhs_dilation"], strict=True)
    indices = [graph.iota(space, batch), graph.iota(space, rank)]
    # Each group of the output's features has its own block of the batch, or of the features.
    for axis, groups in enumerate((params["batch_group_count"], params["feature_group_count"])):
        if groups > 1:
            group = graph.map("div", graph.iota(space, feature), ctx.shape[feature] // groups)
            first = graph.map("mul", group, x.shape[axis] // groups)
            indices[axis] = graph.map("add", indices[axis], first)
    for axes, step in zip(zip(spatial, summed[1:], strict=True), steps, strict=True):
        indices.append(_window_index(graph, space, axes, step))
    kernel = graph.broadcast(weights, space, (feature, *summed))
    return _sum_of_products(graph, [graph.take(x, space, indices), kernel], summed)
