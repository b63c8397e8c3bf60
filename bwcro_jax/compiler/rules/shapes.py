"""Rules for primitives that arrange elements in a way that is known in advance."""

import itertools
from collections.abc import Sequence

from bwcro_jax.compiler.graph import Graph
from bwcro_jax.compiler.ir import Shape, Stride, Value
from bwcro_jax.compiler.rules.table import Call, rule


@rule("iota")
def _iota(call: Call) -> Value:
    return call.graph.convert(call.graph.iota(call.shape, call.params["dimension"]), call.dtype)


@rule("empty", "empty2")
def _empty(call: Call) -> Value:
    return call.graph.broadcast(call.graph.const(0, call.dtype), call.shape)


@rule("broadcast_in_dim")
def _broadcast(call: Call) -> Value:
    return call.graph.broadcast(call.inputs[0], call.shape, call.params["broadcast_dimensions"])


@rule("transpose")
def _transpose(call: Call) -> Value:
    return call.graph.transpose(call.inputs[0], call.params["permutation"])


@rule("squeeze")
def _squeeze(call: Call) -> Value:
    return call.graph.reshape(call.inputs[0], call.shape)


@rule("reshape")
def _reshape(call: Call) -> Value:
    x, order = call.inputs[0], call.params["dimensions"]
    return call.graph.reshape(x if order is None else call.graph.transpose(x, order), call.shape)


@rule("slice")
def _slice(call: Call) -> Value:
    starts = call.params["start_indices"]
    steps = call.params["strides"] or [1] * len(starts)
    strides = [Stride(axis, int(start), int(steps[axis])) for axis, start in enumerate(starts)]
    return call.graph.view(call.inputs[0], call.shape, strides)


@rule("rev")
def _reverse(call: Call) -> Value:
    strides = [
        Stride(axis, size - 1, -1) if axis in call.params["dimensions"] else Stride(axis)
        for axis, size in enumerate(call.shape)
    ]
    return call.graph.view(call.inputs[0], call.shape, strides)


@rule("tile")
def _tile(call: Call) -> Value:
    (x,) = call.inputs
    pairs = zip(call.params["reps"], x.shape, strict=True)
    spread = tuple(size for pair in pairs for size in pair)
    return call.graph.reshape(call.graph.broadcast(x, spread, range(1, len(spread), 2)), call.shape)


@rule("split")
def _split(call: Call) -> list[Value]:
    (x,), along, sizes = call.inputs, call.params["axis"], list(map(int, call.params["sizes"]))
    return [
        call.graph.view(
            x,
            (*x.shape[:along], size, *x.shape[along + 1 :]),
            [Stride(axis, end - size if axis == along else 0) for axis in range(len(x.shape))],
        )
        for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)
    ]


@rule("unstack")
def _unstack(call: Call) -> list[Value]:
    (x,), axis = call.inputs, call.params["axis"]
    return [call.graph.row(x, axis, position) for position in range(x.shape[axis])]


def _placed(graph: Graph, whole: Value, part: Value, strides: Sequence[Stride]) -> Value:
    """`whole`, with `part` where that view of it would look."""
    indices = []
    for axis, start, step in strides:
        assert axis is not None
        index = graph.iota(part.shape, axis)
        index = graph.map("mul", index, step) if step != 1 else index
        indices.append(graph.map("add", index, start) if start else index)
    return graph.put(whole, part, indices)


def concatenate(graph: Graph, parts: Sequence[Value], shape: Shape, along: int) -> Value:
    whole, start = graph.empty(shape, parts[0].dtype), 0
    for part in parts:
        strides = [Stride(axis, start if axis == along else 0) for axis in range(len(shape))]
        whole, start = _placed(graph, whole, part, strides), start + part.shape[along]
    return whole


def stack(graph: Graph, parts: Sequence[Value], along: int) -> Value:
    before, after = parts[0].shape[:along], parts[0].shape[along:]
    rows = [graph.reshape(part, (*before, 1, *after)) for part in parts]
    return concatenate(graph, rows, (*before, len(parts), *after), along)


@rule("concatenate")
def _concatenate(call: Call) -> Value:
    return concatenate(call.graph, call.inputs, call.shape, call.params["dimension"])


@rule("stack")
def _stack(call: Call) -> Value:
    return stack(call.graph, call.inputs, call.params["axis"])


def padded(graph: Graph, x: Value, fill: Value, config: Sequence[tuple[int, int, int]]) -> Value:
    """As `lax.pad`. Negative padding cuts elements off."""
    whole, part, kept, places = [], [], [], []
    for axis, (size, edges) in enumerate(zip(x.shape, config, strict=True)):
        low, high, step = int(edges[0]), int(edges[1]), int(edges[2]) + 1
        whole.append(max(low + high + max((size - 1) * step + 1, 0), 0))
        inside = range(size)[max(-(low // step), 0) : max(-((low - whole[-1]) // step), 0)]
        part.append(len(inside))
        kept.append(Stride(axis, inside.start))
        places.append(Stride(axis, low + inside.start * step, step))
    if tuple(whole) == tuple(part) == x.shape:
        return x
    background = graph.broadcast(fill, tuple(whole))
    return _placed(graph, background, graph.view(x, tuple(part), kept), places)


@rule("pad")
def _pad(call: Call) -> Value:
    return padded(call.graph, call.inputs[0], call.inputs[1], call.params["padding_config"])
