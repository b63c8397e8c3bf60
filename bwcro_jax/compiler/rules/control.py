"""Rules for calls, branches and loops."""

import functools
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr

from bwcro_jax.compiler.graph import Graph
from bwcro_jax.compiler.ir import BOOL, INT32, MOST_ELEMENTS, Value
from bwcro_jax.compiler.rules.table import Call, dtype_of, inline, rule


@rule("jit", "remat2", "closed_call", "eval_jaxpr", "composite")
@rule("custom_jvp_call", "custom_vjp_call", "custom_vmap_call")
def _call(call: Call) -> list[Value]:
    """Each of these holds one jaxpr, under a name that depends on the release of JAX."""
    (body,) = (x for x in call.params.values() if isinstance(x, ClosedJaxpr | Jaxpr))
    return inline(call.graph, body, call.inputs)


@rule("call_hi_primitive")
def _high_primitive(call: Call) -> list[Value]:
    """A `jax.experimental.hijax` primitive, such as `searchsorted`, says how it is computed."""
    primitive = call.params["_prim"]
    return call.expand(lambda *flat: primitive.expand(*jax.tree.unflatten(primitive.in_tree, flat)))


@rule("platform_index")
def _platform(call: Call) -> Value:
    """The branch for a CPU, or else the default, so that every target computes the same."""
    platforms = call.params["platforms"]
    fitting = [i for i, names in enumerate(platforms) if names is None or "cpu" in names]
    if not fitting:
        raise call.refuse("without a branch for a CPU")
    return call.graph.const(fitting[0], INT32)


@rule("cond")
def _cond(call: Call) -> list[Value]:
    graph, (index, *operands), branches = call.graph, call.inputs, call.params["branches"]
    if index.op and index.kind == "const":
        return inline(graph, branches[int(index.op.attribute)], operands)
    return graph.cond(index, [functools.partial(inline, graph, b, operands) for b in branches])


@rule("while")
def _while(call: Call) -> list[Value]:
    graph, first = call.graph, call.params["cond_nconsts"]
    carried = first + call.params["body_nconsts"]

    def test(*carry: Value) -> list[Value]:
        return inline(graph, call.params["cond_jaxpr"], [*call.inputs[:first], *carry])

    def body(*carry: Value) -> list[Value]:
        return inline(graph, call.params["body_jaxpr"], [*call.inputs[first:carried], *carry])

    if not (rank := call.params["cond_jaxpr"].out_avals[0].ndim):
        return graph.loop(call.inputs[carried:], test, body)

    # Under `vmap` the test is an array, and each of its elements has a loop of its own.
    def any_goes_on(going: Value, *_: Value) -> list[Value]:
        start = graph.const(False, BOOL)
        return graph.fold([start], [going], range(rank), lambda a, b: [graph.map("or", a, b)])

    def one_turn(going: Value, *carry: Value) -> list[Value]:
        pairs = zip(body(*carry), carry, strict=True)
        kept = [graph.select(graph.broadcast(going, old.shape), new, old) for new, old in pairs]
        return [*test(*kept), *kept]

    starts = call.inputs[carried:]
    return graph.loop([*test(*starts), *starts], any_goes_on, one_turn)[1:]


def _row_indices(graph: Graph, rows: Value, position: Value) -> list[Value]:
    return [position, *(graph.iota(rows.shape[1:], axis) for axis in range(len(rows.shape) - 1))]


@rule("scan")
def _scan(call: Call) -> list[Value]:
    graph, body, length = call.graph, call.params["jaxpr"], int(call.params["length"])
    if length > MOST_ELEMENTS:
        raise call.refuse(f"with more than {MOST_ELEMENTS:,} turns")
    avals: list[Any] = [variable.aval for variable in call.equation.outvars]
    # What is scanned over, or stacked, has one more axis outside the body than in it.
    fixed = sum(len(x.shape) == a.ndim for x, a in zip(call.inputs, body.in_avals, strict=True))
    carried = sum(a.ndim == b.ndim for a, b in zip(avals, body.out_avals, strict=True))
    consts, starts = call.inputs[: fixed - carried], call.inputs[fixed - carried : fixed]
    stacks = [graph.empty(aval.shape, dtype_of(aval)) for aval in avals[carried:]]
    if not length:
        return [*starts, *stacks]

    def one_turn(turn: Value, *carry: Value) -> list[Value]:
        position = graph.map("sub", length - 1, turn) if call.params["reverse"] else turn
        rows = [
            graph.take(x, x.shape[1:], _row_indices(graph, x, position))
            for x in call.inputs[fixed:]
        ]
        results = inline(graph, body, [*consts, *carry[:carried], *rows])
        filled = [
            graph.put(stack, row, _row_indices(graph, stack, position))
            for stack, row in zip(carry[carried:], results[carried:], strict=True)
        ]
        return [graph.map("add", turn, 1), *results[:carried], *filled]

    first = [graph.const(0, INT32), *starts, *stacks]
    return graph.loop(first, lambda turn, *_: [graph.map("lt", turn, length)], one_turn)[1:]
