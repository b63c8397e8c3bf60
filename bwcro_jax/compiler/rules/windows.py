"""Rules for primitives that slide a window over an array."""

import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.compiler.graph import Graph
from bwcro_jax.compiler.ir import Shape, Value
from bwcro_jax.compiler.rules.reductions import REDUCERS, neutral, sum_of_products
from bwcro_jax.compiler.rules.shapes import padded
from bwcro_jax.compiler.rules.table import Call, inline, rule


def _sliding(graph: Graph, space: Shape, axes: tuple[int, int], steps: tuple[int, int]) -> Value:
    """An index that moves with the window's place, and with the position in the window."""
    pairs = zip(axes, steps, strict=True)
    return graph.map("add", *(graph.map("mul", graph.iota(space, a), step) for a, step in pairs))


def _windows(call: Call, x: Value, fill: Value) -> Value:
    """`[*output, *window]`."""
    graph, params, rank = call.graph, call.params, len(x.shape)
    edges = zip(params["padding"], params["base_dilation"], strict=True)
    x = padded(graph, x, fill, [(low, high, spacing - 1) for (low, high), spacing in edges])
    space = (*call.shape, *params["window_dimensions"])
    steps = zip(params["window_strides"], params["window_dilation"], strict=True)
    indices = [_sliding(graph, space, (axis, rank + axis), s) for axis, s in enumerate(steps)]
    return graph.take(x, space, indices)


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def _reduce_by_name(call: Call) -> list[Value]:
    graph, (x,), rank = call.graph, call.inputs, len(call.shape)
    function = REDUCERS[call.equation.primitive.name.removeprefix("reduce_window_")]
    start = graph.const(neutral(function, x.dtype), x.dtype)
    items, axes = [_windows(call, x, start)], range(rank, 2 * rank)
    return graph.fold([start], items, axes, lambda a, b: [graph.map(function, a, b)], function)


@rule("reduce_window")
def _reduce(call: Call) -> list[Value]:
    graph, half, rank = call.graph, len(call.inputs) // 2, len(call.shape)
    starts = call.inputs[half:]
    items = [_windows(call, x, start) for x, start in zip(call.inputs[:half], starts, strict=True)]

    def combine(*values: Value) -> list[Value]:
        return inline(graph, call.params["jaxpr"], values)

    return graph.fold(starts, items, range(rank, 2 * rank), combine)


def _worst(call: Call) -> float:
    return -jnp.inf if call.params["select_prim"] is lax.ge_p else jnp.inf


def _at_extremes(call: Call, values: Array, x: Array, **changes: object) -> Array:
    """For each window of x, the element of `values` at its first maximum, or minimum."""
    params = {**call.params, **changes}
    beats = params.pop("select_prim")

    def better(held: tuple[Array, Array], new: tuple[Array, Array]) -> tuple[Array, Array]:
        stays = beats.bind(held[0], new[0])
        if values.dtype == jnp.int32:  # places, of which a window must choose one
            stays &= held[1] > 0
        return lax.select(stays, held[0], new[0]), lax.select(stays, held[1], new[1])

    starts = jnp.array(_worst(call), x.dtype), jnp.zeros((), values.dtype)
    return lax.reduce_window((x, values), starts, better, **params)[1]


@rule("select_and_gather_add")
def _pooled_tangents(call: Call) -> list[Value]:
    return call.expand(lambda tangents, x: _at_extremes(call, tangents, x))


@rule("select_and_scatter_add")
def _pooled_gradient(call: Call) -> list[Value]:
    def spread(gradient: Array, x: Array) -> Array:
        edges = [(low, high, 0) for low, high in call.params["padding"]]
        x = lax.pad(x, jnp.array(_worst(call), x.dtype), edges)
        places = jnp.arange(1, x.size + 1, dtype=jnp.int32).reshape(x.shape)
        chosen = _at_extremes(call, places, x, padding="VALID") - 1
        totals = jnp.zeros(x.size, x.dtype).at[chosen].add(gradient).reshape(x.shape)
        return lax.pad(totals, jnp.zeros((), x.dtype), [(-low, -high, 0) for low, high, _ in edges])

    return call.expand(spread)


@rule("conv_general_dilated")
def _convolution(call: Call) -> Value:
    graph, params, rank = call.graph, call.params, len(call.shape)
    # As (batch, feature in, *space) and (feature out, feature in, *window).
    *layouts, (batch, feature, *places) = params["dimension_numbers"]
    x, weights = (
        graph.transpose(graph.convert(operand, call.dtype), layout)
        for operand, layout in zip(call.inputs, layouts, strict=True)
    )
    edges = zip(params["padding"], params["lhs_dilation"], strict=True)
    config = [(0, 0, 0), (0, 0, 0), *((low, high, spacing - 1) for (low, high), spacing in edges)]
    x = padded(graph, x, graph.const(0, call.dtype), config)
    space, summed = (*call.shape, *weights.shape[1:]), tuple(range(rank, 2 * rank - 1))
    steps = zip(params["window_strides"], params["rhs_dilation"], strict=True)
    indices = [graph.iota(space, batch), graph.iota(space, rank)]
    # Each group of the output's features has its own block of the batch, or of the features.
    for axis, groups in enumerate((params["batch_group_count"], params["feature_group_count"])):
        if groups > 1:
            group = graph.map("div", graph.iota(space, feature), call.shape[feature] // groups)
            first = graph.map("mul", group, x.shape[axis] // groups)
            indices[axis] = graph.map("add", indices[axis], first)
    for axes, step in zip(zip(places, summed[1:], strict=True), steps, strict=True):
        indices.append(_sliding(graph, space, axes, step))
    spread = graph.broadcast(weights, space, (feature, *summed))
    return sum_of_products(graph, [graph.take(x, space, indices), spread], summed)
