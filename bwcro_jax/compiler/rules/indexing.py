"""Rules for primitives that index by computed values, with JAX's treatment of bad indices."""

import functools
from collections.abc import Sequence

import numpy as np
from jax import lax

from bwcro_jax.compiler.graph import Body, Graph
from bwcro_jax.compiler.ir import INT32, Shape, Value
from bwcro_jax.compiler.rules.table import Call, inline, is_key, packed, rule

_Mode = lax.GatherScatterMode
_COMBINERS = {"add": "add", "sub": "sub", "mul": "mul", "min": "min", "max": "max"}
_NOWHERE = -(2**31)  # stays out of range whatever is added to it


def _clamped(graph: Graph, index: Value, last: int) -> Value:
    """An index of any integer type as an int32 from 0 to `last`."""
    if last <= 0:
        return graph.const(np.zeros(index.shape), INT32)
    if index.dtype.kind == "i":
        index = graph.map("max", index, 0)
    return graph.convert(graph.map("min", index, min(last, np.iinfo(index.dtype).max)), INT32)


def _inside(graph: Graph, index: Value, last: int) -> Value:
    below = graph.map("le", index, min(last, np.iinfo(index.dtype).max))
    return graph.map("and", below, graph.map("ge", index, 0))


def _window(
    graph: Graph, operand: Shape, space: Shape, starts: dict[int, Value], walks: dict[int, int]
) -> list[Value]:
    """Each operand axis's index over `space`: its start, plus the position along `walks[axis]`."""
    indices = []
    for axis in range(len(operand)):
        terms = [starts[axis]] if axis in starts else []
        if axis in walks and space[walks[axis]] != 1:
            terms.append(graph.iota(space, walks[axis]))
        total = functools.reduce(
            functools.partial(graph.map, "add"), terms or [graph.const(0, INT32)]
        )
        indices.append(total)
    return indices


def _block(graph: Graph, x: Value, block: Shape, starts: Sequence[Value]) -> list[Value]:
    axes = range(len(x.shape))
    clamped = {axis: _clamped(graph, starts[axis], x.shape[axis] - block[axis]) for axis in axes}
    moving = {axis: clamped[axis] for axis in axes if x.shape[axis] > block[axis]}
    return _window(graph, x.shape, block, moving, {axis: axis for axis in axes})


@rule("dynamic_slice")
def _dynamic_slice(call: Call) -> Value:
    x, *starts = call.inputs
    return _taken(call.graph, x, call.shape, _block(call.graph, x, call.shape, starts))


@rule("dynamic_update_slice")
def _dynamic_update(call: Call) -> Value:
    x, new, *starts = call.inputs
    return call.graph.put(x, new, _block(call.graph, x, new.shape, starts))


def _taken(graph: Graph, x: Value, shape: Shape, indices: Sequence[Value]) -> Value:
    if not x.size:
        return graph.const(np.zeros(shape), x.dtype)
    if all(size == 1 for size in shape) and not any(index.shape for index in indices):
        return graph.broadcast(graph.take(x, (), indices), shape)
    return graph.take(x, shape, indices)


def _walks(
    rank: int,
    dropped: Sequence[int],
    window_axes: Sequence[int],
    batching: Sequence[int],
    index_batching: Sequence[int],
    batch_axes: Sequence[int],
) -> dict[int, int]:
    """Which axis of the gathered (or scattered) array each axis of the operand follows."""
    windowed = [axis for axis in range(rank) if axis not in (*dropped, *batching)]
    batched = zip(batching, (batch_axes[axis] for axis in index_batching), strict=True)
    return dict(zip(windowed, window_axes, strict=True)) | dict(batched)


def _columns(graph: Graph, indices: Value, axes: Sequence[int]) -> dict[int, Value]:
    return {axis: graph.row(indices, len(indices.shape) - 1, i) for i, axis in enumerate(axes)}


def _fill_value(call: Call) -> np.ndarray:
    """A number that stands for a key is each of its two words."""
    fill = call.params["fill_value"]
    for_keys = is_key(call.equation.outvars[0].aval) and not is_key(fill)
    return np.array(int(fill) << 32 | int(fill), np.uint64) if for_keys else packed(fill)


@rule("gather")
def _gather(call: Call) -> Value:
    graph, (x, indices), numbers = call.graph, call.inputs, call.params["dimension_numbers"]
    batch = [axis for axis in range(len(call.shape)) if axis not in numbers.offset_dims]
    walks = _walks(
        len(x.shape),
        numbers.collapsed_slice_dims,
        numbers.offset_dims,
        numbers.operand_batching_dims,
        numbers.start_indices_batching_dims,
        batch,
    )
    columns = _columns(graph, indices, numbers.start_index_map)
    last = {axis: x.shape[axis] - call.params["slice_sizes"][axis] for axis in columns}
    starts = {
        axis: graph.broadcast(_clamped(graph, column, last[axis]), call.shape, batch)
        for axis, column in columns.items()
    }
    taken = _taken(graph, x, call.shape, _window(graph, x.shape, call.shape, starts, walks))
    if call.params["mode"] == _Mode.FILL_OR_DROP:
        fill = graph.const(_fill_value(call), x.dtype)
        for axis, column in columns.items():
            inside = graph.broadcast(_inside(graph, column, last[axis]), call.shape, batch)
            taken = graph.select(inside, taken, fill)
    return taken


def _combiner(call: Call) -> Body | None:
    graph, suffix = call.graph, call.equation.primitive.name.removeprefix("scatter").lstrip("-_")
    if suffix:
        return lambda old, new: [graph.map(_COMBINERS[suffix], old, new)]
    if (jaxpr := call.params["update_jaxpr"]) is None:
        return None
    if len(call.params["update_consts"]):
        raise call.refuse("with a function that closes over arrays")
    return lambda old, new: inline(graph, jaxpr, [old, new])


@rule("scatter", *(f"scatter-{name}" for name in _COMBINERS))
def _scatter(call: Call) -> Value:
    graph, (x, indices, new), numbers = call.graph, call.inputs, call.params["dimension_numbers"]
    batch = [axis for axis in range(len(new.shape)) if axis not in numbers.update_window_dims]
    walks = _walks(
        len(x.shape),
        numbers.inserted_window_dims,
        numbers.update_window_dims,
        numbers.operand_batching_dims,
        numbers.scatter_indices_batching_dims,
        batch,
    )
    clips, starts = call.params["mode"] == _Mode.CLIP, {}
    for axis, column in _columns(graph, indices, numbers.scatter_dims_to_operand_dims).items():
        window = new.shape[walks[axis]] if axis in walks else 1
        last, start = x.shape[axis] - window, graph.convert(column, INT32)
        if clips:
            start = _clamped(graph, column, last)
        elif window > 1 or column.dtype.itemsize > 4:  # a window that sticks out is dropped whole
            start = graph.select(_inside(graph, column, last), start, graph.const(_NOWHERE, INT32))
        starts[axis] = graph.broadcast(start, new.shape, batch)
    places = _window(graph, x.shape, new.shape, starts, walks)
    return graph.put(x, new, places, () if clips else tuple(starts), _combiner(call))
