"""Rules for `scan` and `cond`, which keep the lane axis last inside their bodies."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import jaxprs_in_params

from bwcro_jax.engine.lanes.registry import Call, open_jaxpr, rule, shape_of, stretch, widen

# Below this many elements a lane, testing whether a branch is needed costs more than running it.
_WORTH_SKIPPING = 400


def _work(jaxpr: Any) -> int:
    """Roughly how many array elements one trial computes."""
    total = 0
    for eqn in open_jaxpr(jaxpr).eqns:
        if not eqn.primitive.name.startswith("scatter"):
            inner = sum(map(_work, jaxprs_in_params(eqn.params))) * eqn.params.get("length", 1)
            total += inner or sum(math.prod(shape_of(variable)) for variable in eqn.outvars)
    return total


def _evaluate_wide(call: Call, jaxpr: Any, args: Sequence[Any]) -> list[Array]:
    values = call.lanes.evaluate(jaxpr, args)
    variables = open_jaxpr(jaxpr).outvars
    return [widen(x, shape_of(v), call.lanes.width) for x, v in zip(values, variables, strict=True)]


@rule("cond")
def _cond(call: Call) -> list[Array]:
    index, *operands = call.args
    first, *others = call.params["branches"]
    results = _evaluate_wide(call, first, operands)
    for number, branch in enumerate(others, start=1):
        taken = widen(index == number, (), call.lanes.width)

        def overlay(olds: list[Array], branch: Any = branch, taken: Array = taken) -> list[Array]:
            news = _evaluate_wide(call, branch, operands)
            return [
                lax.select(stretch(taken, old.shape), new, old)
                for new, old in zip(news, olds, strict=True)
            ]

        if call.lanes.may_branch and _work(branch) >= _WORTH_SKIPPING:
            results = lax.cond(
                jnp.any(taken), partial(call.lanes.fuse, overlay), lambda olds: olds, results
            )
        else:
            results = overlay(results)
    return results


@rule("optimization_barrier")
def _barrier(call: Call) -> Any:
    # On a CPU, `fusion` already stores each value that several loops read.
    return call.args if call.lanes.may_branch else call.bind(*call.args)


@rule("scan")
def _scan(call: Call) -> list[Array]:
    body = open_jaxpr(call.params["jaxpr"])
    # Counted from shapes, because JAX's releases name these counts differently.
    scanned = sum(
        shape_of(a) != shape_of(b) for a, b in zip(call.eqn.invars, body.invars, strict=True)
    )
    carried = sum(
        shape_of(a) == shape_of(b) for a, b in zip(call.eqn.outvars, body.outvars, strict=True)
    )
    first_scanned = len(call.args) - scanned
    constants = call.args[: first_scanned - carried]
    positions = range(len(constants), first_scanned)

    # A carry gets a lane axis only if it needs one, so a loop's counter stays a scalar.
    varying = _varying_carries(body, [call.varies(i) for i in range(len(call.args))], positions)

    def iterate(carry: list[Any], items: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        values = call.lanes.evaluate(call.params["jaxpr"], [*constants, *carry, *items])
        shapes = map(shape_of, body.outvars)
        carry = [
            widen(value, shape, call.lanes.width) if position in varying else value
            for position, value, shape in zip(positions, values, shapes, strict=False)
        ]
        return carry, values[carried:]

    start = [call.wide(i) if i in varying else call.args[i] for i in positions]
    options = {name: call.params[name] for name in ("length", "reverse", "unroll")}
    carry, stacked = lax.scan(
        partial(call.lanes.fuse, iterate), start, list(call.args[first_scanned:]), **options
    )
    return [*carry, *stacked]


def _varying_carries(body: Any, varies: Sequence[bool], positions: range) -> set[int]:
    """The carries that a lane-varying value can reach, over any number of iterations."""
    varying = {position for position, flag in enumerate(varies) if flag}
    while True:
        reached = {id(body.invars[position]) for position in varying}
        for eqn in body.eqns:
            if eqn.primitive.name == "cond" or any(id(v) in reached for v in eqn.invars):
                reached.update(map(id, eqn.outvars))
        outputs = zip(positions, body.outvars, strict=False)
        found = {position for position, variable in outputs if id(variable) in reached}
        if found <= varying:
            return varying
        varying |= found
