"""Lowering rules for primitives that rearrange elements statically."""

import itertools
from collections.abc import Sequence

from jax import lax

from bwcro_jax.compiler.graph import Graph
from bwcro_jax.compiler.ir import Shape, Stride, Value
from bwcro_jax.compiler.rules.registry import RuleContext, rule


@rule("iota")
def _iota(ctx: RuleContext) -> Value:
    return ctx.graph.convert(ctx.graph.iota(ctx.shape, ctx.params["dimension"]), ctx.dtype)


@rule("empty", "empty2")
def _empty(ctx: RuleContext) -> Value:
    return ctx.graph.broadcast(ctx.graph.const(0, ctx.dtype), ctx.shape)


@rule("broadcast_in_dim")
def _broadcast(ctx: RuleContext) -> Value:
    return ctx.graph.broadcast(ctx.inputs[0], ctx.shape, ctx.params["broadcast_dimensions"])


@rule("transpose")
def _transpose(ctx: RuleContext) -> Value:
    return ctx.graph.transpose(ctx.inputs[0], ctx.params["permutation"])


@rule("reshape", "squeeze")
def _reshape(ctx: RuleContext) -> Value:
    x, order = ctx.inputs[0], ctx.params["dimensions"] if ctx.name == "reshape" else None
    return ctx.graph.reshape(x if order is None else ctx.graph.transpose(x, order), ctx.shape)


@rule("slice")
def _slice(ctx: RuleContext) -> Value:
    starts = ctx.params["start_indices"]
    steps = ctx.params["strides"] or [1] * len(starts)
    strides = [Stride(axis, int(start), int(steps[axis])) for axis, start in enumerate(starts)]
    return ctx.graph.view(ctx.inputs[0], ctx.shape, strides)


@rule("rev")
def _reverse(ctx: RuleContext) -> Value:
    strides = [
        Stride(axis, size - 1, -1) if axis in ctx.params["dimensions"] else Stride(axis)
        for axis, size in enumerate(ctx.shape)
    ]
    return ctx.graph.view(ctx.inputs[0], ctx.shape, strides)


@rule("tile")
def _tile(ctx: RuleContext) -> Value:
    (x,) = ctx.inputs
    pairs = zip(ctx.params["reps"], x.shape, strict=True)
    interleaved = tuple(size for pair in pairs for size in pair)
    return ctx.graph.reshape(
        ctx.graph.broadcast(x, interleaved, range(1, len(interleaved), 2)), ctx.shape
    )


@rule("split")
def _split(ctx: RuleContext) -> list[Value]:
    bounds = [*itertools.pairwise([0, *itertools.accumulate(ctx.params["sizes"])])]
    axis = ctx.params["axis"]
    return ctx.lower_fun(lambda x: [lax.slice_in_dim(x, i, j, axis=axis) for i, j in bounds])


@rule("unstack")
def _unstack(ctx: RuleContext) -> list[Value]:
    (x,), axis = ctx.inputs, ctx.params["axis"]
    return [ctx.graph.row(x, axis, position) for position in range(x.shape[axis])]


def _put_strided(graph: Graph, whole: Value, part: Value, strides: Sequence[Stride]) -> Value:
    """`whole`, with `part` written to its view at `strides`, which keep the axes in order."""
    indices = []
    for axis, (_, start, step) in enumerate(strides):
        index = graph.iota(part.shape, axis)
        index = graph.map("mul", index, step) if step != 1 else index
        indices.append(graph.map("add", index, start) if start else index)
    return graph.put(whole, part, indices)


def _join(graph: Graph, parts: Sequence[Value], shape: Shape, along: int) -> Value:
    whole, start = graph.empty(shape, parts[0].dtype), 0
    for part in parts:
        strides = [Stride(axis, start if axis == along else 0) for axis in range(len(shape))]
        whole, start = _put_strided(graph, whole, part, strides), start + part.shape[along]
    return whole


def stack(graph: Graph, parts: Sequence[Value], along: int) -> Value:
    before, after = parts[0].shape[:along], parts[0].shape[along:]
    rows = [graph.reshape(part, (*before, 1, *after)) for part in parts]
    return _join(graph, rows, (*before, len(parts), *after), along)


@rule("concatenate")
def _concatenate(ctx: RuleContext) -> Value:
    return _join(ctx.graph, ctx.inputs, ctx.shape, ctx.params["dimension"])


@rule("stack")
def _stack(ctx: RuleContext) -> Value:
    return stack(ctx.graph, ctx.inputs, ctx.params["axis"])


def pad(graph: Graph, x: Value, fill: Value, config: Sequence[tuple[int, int, int]]) -> Value:
    """As `lax.pad`. Negative padding cuts elements off."""
    whole, part, source, target = [], [], [], []
    for axis, (size, edges) in enumerate(zip(x.shape, config, strict=True)):
        low, high, step = int(edges[0]), int(edges[1]), int(edges[2]) + 1
        whole.append(max(low + high + max((size - 1) * step + 1, 0), 0))
        inside = range(size)[max(-(low // step), 0) : max(-((low - whole[-1]) // step), 0)]
        part.append(len(inside))
        source.append(Stride(axis, inside.start))
        target.append(Stride(axis, low + inside.start * step, step))
    if tuple(whole) == tuple(part) == x.shape:
        return x
    background = graph.broadcast(fill, tuple(whole))
    return _put_strided(graph, background, graph.view(x, tuple(part), source), target)


@rule("pad")
def _pad(ctx: RuleContext) -> Value:
    return pad(ctx.graph, ctx.inputs[0], ctx.inputs[1], ctx.params["padding_config"])
