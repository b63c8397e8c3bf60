"""Lowering rules for dynamic indexing, with JAX's semantics for indices out of bounds."""

import functools
from collections.abc import Sequence

import numpy as np
from jax import lax

from bwcro_jax.compiler.graph import Body, Graph
from bwcro_jax.compiler.ir import INT32, Shape, Value
from bwcro_jax.compiler.rewriting import is_key
from bwcro_jax.compiler.rules.registry import RuleContext, inline, pack_keys, rule

_Mode = lax.GatherScatterMode
_DimensionNumbers = lax.GatherDimensionNumbers | lax.ScatterDimensionNumbers
_COMBINERS = ("add", "sub", "mul", "min", "max")
_OUT_OF_BOUNDS = -(2**31)  # whatever window offset is added to it


def _clamp_index(graph: Graph, index: Value, last: int) -> Value:
    """Clamp an index of any integer type to [0, `last`], as an int32."""
    if last <= 0:
        return graph.const(np.zeros(index.shape), INT32)
    if index.dtype.kind == "i":
        index = graph.map("max", index, 0)
    return graph.convert(graph.map("min", index, min(last, np.iinfo(index.dtype).max)), INT32)


def _in_bounds(graph: Graph, index: Value, last: int) -> Value:
    below = graph.map("le", index, min(last, np.iinfo(index.dtype).max))
    return graph.map("and", below, graph.map("ge", index, 0))


def _window_indices(
    graph: Graph, operand: Shape, space: Shape, starts: dict[int, Value], axis_map: dict[int, int]
) -> list[Value]:
    """The index into each operand axis, over `space`: `starts[axis]` + iota(`axis_map[axis]`)."""
    indices = []
    for axis in range(len(operand)):
        terms = [starts[axis]] if axis in starts else []
        if axis in axis_map and space[axis_map[axis]] != 1:
            terms.append(graph.iota(space, axis_map[axis]))
        terms = terms or [graph.const(0, INT32)]
        indices.append(functools.reduce(functools.partial(graph.map, "add"), terms))
    return indices


def _slice_indices(graph: Graph, x: Value, sizes: Shape, starts: Sequence[Value]) -> list[Value]:
    axes = range(len(x.shape))
    clamped = {
        axis: _clamp_index(graph, starts[axis], x.shape[axis] - sizes[axis]) for axis in axes
    }
    dynamic = {axis: clamped[axis] for axis in axes if x.shape[axis] > sizes[axis]}
    return _window_indices(graph, x.shape, sizes, dynamic, {axis: axis for axis in axes})


@rule("dynamic_slice")
def _dynamic_slice(ctx: RuleContext) -> Value:
    x, *starts = ctx.inputs
    return _take(ctx.graph, x, ctx.shape, _slice_indices(ctx.graph, x, ctx.shape, starts))


@rule("dynamic_update_slice")
def _dynamic_update_slice(ctx: RuleContext) -> Value:
    x, new, *starts = ctx.inputs
    return ctx.graph.put(x, new, _slice_indices(ctx.graph, x, new.shape, starts))


def _take(graph: Graph, x: Value, shape: Shape, indices: Sequence[Value]) -> Value:
    if not x.size:
        return graph.const(np.zeros(shape), x.dtype)
    if all(size == 1 for size in shape) and not any(index.shape for index in indices):
        return graph.broadcast(graph.take(x, (), indices), shape)
    return graph.take(x, shape, indices)


def _map_axes(
    numbers: _DimensionNumbers, operand: Shape, space: Shape
) -> tuple[dict[int, int], list[int]]:
    """Relate an operand's axes to those of `space`, a gather's output or a scatter's updates.

    Returns the axis of `space` that each operand axis follows, and the axes of `space` that the
    index array's leading axes follow.
    """
    window_axes, collapsed, _, operand_batching, index_batching = numbers
    batch = [axis for axis in range(len(space)) if axis not in window_axes]
    windowed = [axis for axis in range(len(operand)) if axis not in (*collapsed, *operand_batching)]
    batched = zip(operand_batching, (batch[axis] for axis in index_batching), strict=True)
    return dict(zip(windowed, window_axes, strict=True)) | dict(batched), batch


def _columns(graph: Graph, indices: Value, axes: Sequence[int]) -> dict[int, Value]:
    return {axis: graph.row(indices, len(indices.shape) - 1, i) for i, axis in enumerate(axes)}


def _fill_value(ctx: RuleContext) -> np.ndarray:
    """A gather's fill value. For an array of keys, a number fills both words of a key."""
    fill = ctx.params["fill_value"]
    for_keys = is_key(ctx.equation.outvars[0].aval) and not is_key(fill)
    return np.array(int(fill) << 32 | int(fill), np.uint64) if for_keys else pack_keys(fill)


@rule("gather")
def _gather(ctx: RuleContext) -> Value:
    graph, (x, indices), numbers = ctx.graph, ctx.inputs, ctx.params["dimension_numbers"]
    axis_map, batch = _map_axes(numbers, x.shape, ctx.shape)
    columns = _columns(graph, indices, numbers.start_index_map)
    last = {axis: x.shape[axis] - ctx.params["slice_sizes"][axis] for axis in columns}
    starts = {
        axis: graph.broadcast(_clamp_index(graph, column, last[axis]), ctx.shape, batch)
        for axis, column in columns.items()
    }
    taken = _take(graph, x, ctx.shape, _window_indices(graph, x.shape, ctx.shape, starts, axis_map))
    if ctx.params["mode"] == _Mode.FILL_OR_DROP:
        fill = graph.const(_fill_value(ctx), x.dtype)
        for axis, column in columns.items():
            valid = graph.broadcast(_in_bounds(graph, column, last[axis]), ctx.shape, batch)
            taken = graph.select(valid, taken, fill)
    return taken


def _combiner(ctx: RuleContext) -> Body | None:
    graph, suffix = ctx.graph, ctx.name.removeprefix("scatter").lstrip("-_")
    if suffix:
        return lambda old, new: [graph.map(suffix, old, new)]
    if (jaxpr := ctx.params["update_jaxpr"]) is None:
        return None
    if len(ctx.params["update_consts"]):
        raise ctx.unsupported("with a function that closes over arrays")
    return lambda old, new: inline(graph, jaxpr, [old, new])


@rule("scatter", *(f"scatter-{name}" for name in _COMBINERS))
def _scatter(ctx: RuleContext) -> Value:
    graph, (x, indices, new), numbers = ctx.graph, ctx.inputs, ctx.params["dimension_numbers"]
    axis_map, batch = _map_axes(numbers, x.shape, new.shape)
    clips, starts = ctx.params["mode"] == _Mode.CLIP, {}
    for axis, column in _columns(graph, indices, numbers.scatter_dims_to_operand_dims).items():
        window = new.shape[axis_map[axis]] if axis in axis_map else 1
        last, start = x.shape[axis] - window, graph.convert(column, INT32)
        if clips:
            start = _clamp_index(graph, column, last)
        elif window > 1 or column.dtype.itemsize > 4:  # drop a partly outside window whole
            start = graph.select(
                _in_bounds(graph, column, last), start, graph.const(_OUT_OF_BOUNDS, INT32)
            )
        starts[axis] = graph.broadcast(start, new.shape, batch)
    positions = _window_indices(graph, x.shape, new.shape, starts, axis_map)
    return graph.put(x, new, positions, () if clips else tuple(starts), _combiner(ctx))
