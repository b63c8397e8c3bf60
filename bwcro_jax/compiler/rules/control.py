"""Lowering rules for calls, branches and loops."""

import functools
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun

from bwcro_jax.compiler.graph import Graph
from bwcro_jax.compiler.ir import BOOL, INT32, MAX_ELEMENTS, Value
from bwcro_jax.compiler.rules.registry import RuleContext, dtype_of, inline, rule


@rule("jit", "remat2", "closed_call", "eval_jaxpr", "composite")
@rule("custom_jvp_call", "custom_vjp_call", "custom_vmap_call")
def _call(ctx: RuleContext) -> list[Value]:
    """Each of these holds one jaxpr, under a name that depends on the release of JAX."""
    (body,) = (x for x in ctx.params.values() if isinstance(x, ClosedJaxpr | Jaxpr))
    return inline(ctx.graph, body, ctx.inputs)


@rule("call_hi_primitive")
def _hijax_primitive(ctx: RuleContext) -> list[Value]:
    """A `jax.experimental.hijax` primitive, such as `searchsorted`, defines its own expansion."""
    prim = ctx.params["_prim"]
    return ctx.lower_fun(lambda *flat: prim.expand(*jax.tree.unflatten(prim.in_tree, flat)))


@rule("native_vmap")
def _inner_vmap(ctx: RuleContext) -> list[Value]:
    """Within one lane, the lanes of another `bw.vmap` are an axis like any other."""
    axes = tuple(0 if own else None for own in ctx.params["mapped"])
    one_lane = jaxpr_as_fun(ctx.params["jaxpr"])
    return ctx.lower_fun(jax.vmap(one_lane, axes, axis_size=ctx.params["lanes"]))


@rule("platform_index")
def _platform_index(ctx: RuleContext) -> Value:
    """Select the CPU's branch, or else the default, so that every target computes the same."""
    platforms = ctx.params["platforms"]
    matching = [i for i, names in enumerate(platforms) if names is None or "cpu" in names]
    if not matching:
        raise ctx.unsupported("without a branch for a CPU")
    return ctx.graph.const(matching[0], INT32)


@rule("cond")
def _cond(ctx: RuleContext) -> list[Value]:
    graph, (index, *operands), branches = ctx.graph, ctx.inputs, ctx.params["branches"]
    if index.op and index.kind == "const":
        return inline(graph, branches[int(index.op.attribute)], operands)
    return graph.cond(index, [functools.partial(inline, graph, b, operands) for b in branches])


@rule("while")
def _while(ctx: RuleContext) -> list[Value]:
    graph, first = ctx.graph, ctx.params["cond_nconsts"]
    carried = first + ctx.params["body_nconsts"]

    def test(*carry: Value) -> list[Value]:
        return inline(graph, ctx.params["cond_jaxpr"], [*ctx.inputs[:first], *carry])

    def body(*carry: Value) -> list[Value]:
        return inline(graph, ctx.params["body_jaxpr"], [*ctx.inputs[first:carried], *carry])

    if not (rank := ctx.params["cond_jaxpr"].out_avals[0].ndim):
        return graph.loop(ctx.inputs[carried:], test, body)

    # Under `vmap` the predicate is an array. Loop until all of it is false, and mask the updates.
    def any_active(active: Value, *_: Value) -> list[Value]:
        start = graph.const(False, BOOL)
        return graph.fold([start], [active], range(rank), lambda a, b: [graph.map("or", a, b)])

    def step(active: Value, *carry: Value) -> list[Value]:
        pairs = zip(body(*carry), carry, strict=True)
        kept = [graph.select(graph.broadcast(active, old.shape), new, old) for new, old in pairs]
        return [*test(*kept), *kept]

    inits = ctx.inputs[carried:]
    return graph.loop([*test(*inits), *inits], any_active, step)[1:]


def _row_indices(graph: Graph, rows: Value, position: Value) -> list[Value]:
    return [position, *(graph.iota(rows.shape[1:], axis) for axis in range(len(rows.shape) - 1))]


@rule("scan")
def _scan(ctx: RuleContext) -> list[Value]:
    graph, body, length = ctx.graph, ctx.params["jaxpr"], int(ctx.params["length"])
    if length > MAX_ELEMENTS:
        raise ctx.unsupported(f"with more than {MAX_ELEMENTS:,} iterations")
    avals: list[Any] = [variable.aval for variable in ctx.equation.outvars]
    # Scanned inputs and stacked outputs have one more axis outside the body than inside it.
    first_xs = sum(len(x.shape) == a.ndim for x, a in zip(ctx.inputs, body.in_avals, strict=True))
    num_carry = sum(a.ndim == b.ndim for a, b in zip(avals, body.out_avals, strict=True))
    consts, inits = ctx.inputs[: first_xs - num_carry], ctx.inputs[first_xs - num_carry : first_xs]
    stacks = [graph.empty(aval.shape, dtype_of(aval)) for aval in avals[num_carry:]]
    if not length:
        return [*inits, *stacks]

    def step(counter: Value, *carry: Value) -> list[Value]:
        position = graph.map("sub", length - 1, counter) if ctx.params["reverse"] else counter
        rows = [
            graph.take(x, x.shape[1:], _row_indices(graph, x, position))
            for x in ctx.inputs[first_xs:]
        ]
        results = inline(graph, body, [*consts, *carry[:num_carry], *rows])
        filled = [
            graph.put(stack, row, _row_indices(graph, stack, position))
            for stack, row in zip(carry[num_carry:], results[num_carry:], strict=True)
        ]
        return [graph.map("add", counter, 1), *results[:num_carry], *filled]

    first = [graph.const(0, INT32), *inits, *stacks]
    return graph.loop(first, lambda counter, *_: [graph.map("lt", counter, length)], step)[1:]
