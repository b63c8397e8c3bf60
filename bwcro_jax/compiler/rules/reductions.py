"""Rules for primitives that accumulate along axes. The order is always from first to last."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.compiler.graph import Graph
from bwcro_jax.compiler.ir import FLOAT64, INT32, DType, Shape, Value
from bwcro_jax.compiler.rules.table import Call, inline, rule

REDUCERS = {"sum": "add", "prod": "mul"} | {name: name for name in "max min and or xor".split()}
# In float32 the error of a sum in order grows with its length, and XLA's sum by pairs has little.
_MOST_SINGLE_TERMS = 4096
_RUNNING: dict[str, Callable[[Array, Array], Array]] = {
    "cumsum": lax.add,
    "cumprod": lax.mul,
    "cummax": lax.max,
    "cummin": lax.min,
    "cumlogsumexp": jnp.logaddexp,
}


def neutral(function: str, dtype: DType) -> Any:
    if function == "and" or (function == "min" and dtype.kind == "b"):
        return ~np.zeros((), dtype)
    if function not in ("max", "min") or dtype.kind == "b":
        return int(function == "mul")
    if dtype.kind == "f":
        return np.inf if function == "min" else -np.inf
    return dtype.type(np.iinfo(dtype).max if function == "min" else np.iinfo(dtype).min)


def sum_of_products(graph: Graph, factors: Sequence[Value], axes: Sequence[int]) -> Value:
    """Of one factor or two."""
    own, terms = factors[0].dtype, math.prod(factors[0].shape[axis] for axis in axes)
    dtype = FLOAT64 if own.kind == "f" and terms > _MOST_SINGLE_TERMS else own

    def add(total: Value, *items: Value) -> list[Value]:
        operands = [graph.convert(item, dtype) for item in items]
        return [graph.map("add" if len(items) == 1 else "fmuladd", *operands, total)]

    return graph.convert(graph.fold([graph.const(0, dtype)], factors, axes, add, "sum")[0], own)


@rule(*(f"reduce_{name}" for name in REDUCERS))
def _reduce_by_name(call: Call) -> Value:
    graph, (x,), axes = call.graph, call.inputs, call.params["axes"]
    function = REDUCERS[call.equation.primitive.name.removeprefix("reduce_")]
    if not axes:
        return x
    if function == "add":
        factors = [graph.broadcast(factor, x.shape) for factor in call.products[0] or [x]]
        return sum_of_products(graph, factors, axes)
    start = graph.const(neutral(function, x.dtype), x.dtype)
    return graph.fold([start], [x], axes, lambda a, b: [graph.map(function, a, b)], function)[0]


@rule("reduce")
def _reduce(call: Call) -> list[Value]:
    graph, half = call.graph, len(call.inputs) // 2

    def combine(*values: Value) -> list[Value]:
        return inline(graph, call.params["jaxpr"], values)

    return graph.fold(call.inputs[half:], call.inputs[:half], call.params["dimensions"], combine)


@rule("argmax", "argmin")
def _position_of_extreme(call: Call) -> Value:
    graph, (x,), (axis,) = call.graph, call.inputs, call.params["axes"]
    function = call.equation.primitive.name.removeprefix("arg")

    def combine(best: Value, position: Value, item: Value, index: Value) -> list[Value]:
        # The first NaN wins, and otherwise the first of the extremes.
        holds = graph.map("le" if function == "max" else "ge", item, best)
        holds = graph.map("or", holds, graph.map("ne", best, best))
        return [graph.select(holds, best, item), graph.select(holds, position, index)]

    starts = [graph.const(neutral(function, x.dtype), x.dtype), graph.const(0, INT32)]
    items = [x, graph.iota(x.shape, axis)]
    return graph.convert(graph.fold(starts, items, [axis], combine, function)[1], call.dtype)


@rule("dot_general")
def _dot(call: Call) -> Value:
    graph, (contracted, batched) = call.graph, call.params["dimension_numbers"]
    summed = tuple(call.inputs[0].shape[axis] for axis in contracted[0])
    space: Shape = (*call.shape, *summed)
    free = iter(range(len(batched[0]), len(call.shape)))
    spread = []
    for x, inner, outer in zip(call.inputs, contracted, batched, strict=True):
        places = {axis: len(call.shape) + i for i, axis in enumerate(inner)}
        places |= {axis: i for i, axis in enumerate(outer)}
        axes = [places[axis] if axis in places else next(free) for axis in range(len(x.shape))]
        spread.append(graph.broadcast(graph.convert(x, call.dtype), space, axes))
    if not summed:
        return graph.map("mul", *spread)
    return sum_of_products(graph, spread, range(len(call.shape), len(space)))


@rule(*_RUNNING)
def _running(call: Call) -> list[Value]:
    combine, axis = _RUNNING[call.equation.primitive.name], call.params["axis"]

    def accumulate(x: Array) -> Array:
        rows = jnp.moveaxis(jnp.flip(x, axis) if call.params["reverse"] else x, axis, 0)
        if len(rows) > 1:
            rows = lax.fori_loop(
                1, len(rows), lambda i, r: r.at[i].set(combine(r[i - 1], r[i])), rows
            )
        rows = jnp.moveaxis(rows, 0, axis)
        return jnp.flip(rows, axis) if call.params["reverse"] else rows

    return call.expand(accumulate)
