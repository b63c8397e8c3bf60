"""Evaluates a one-trial jaxpr on many trials at once."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Literal

from bwcro_jax.engine.lanes import arrays, control, indexing, keys, special  # noqa: F401 (they register)
from bwcro_jax.engine.lanes.fusion import Target, without_recomputation
from bwcro_jax.engine.lanes.registry import RULES, Call, open_jaxpr, shape_of, widen

_CALLS = frozenset(
    {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PerLane:
    """Marks an argument whose last axis runs over lanes. All others are shared by the lanes."""

    array: Any


def per_lane(tree: Any) -> Any:
    return jax.tree.map(PerLane, tree)


def is_per_lane(node: Any) -> bool:
    return isinstance(node, PerLane)


def _arrays(tree: Any) -> list[Any]:
    return jax.tree.leaves(tree)


def _one_trial(tree: Any) -> Any:
    def describe(leaf: Any) -> jax.ShapeDtypeStruct:
        if is_per_lane(leaf):
            return jax.ShapeDtypeStruct(leaf.array.shape[:-1], leaf.array.dtype)
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)

    return jax.tree.map(describe, tree, is_leaf=is_per_lane)


def _variables(atoms: Sequence[Any]) -> set[Any]:
    return {atom for atom in atoms if not isinstance(atom, Literal)}


def _needed(jaxpr: Any, known: Any = ()) -> list[Any]:
    """The equations that the outputs need, given the variables already known."""
    wanted = _variables(jaxpr.outvars).difference(known)
    needed = []
    for eqn in reversed(jaxpr.eqns):
        if eqn.effects or not wanted.isdisjoint(eqn.outvars):
            needed.append(eqn)
            wanted |= _variables(eqn.invars).difference(known)
    return needed[::-1]


def _downstream(jaxpr: Any, sources: Sequence[Any]) -> set[Any]:
    reached = set(sources)
    for eqn in jaxpr.eqns:
        if eqn.effects or not reached.isdisjoint(_variables(eqn.invars)):
            reached.update(eqn.outvars)
    return reached


def depends_on(function: Callable[[Any, Any], Any], fixed: Any, varying: Any) -> bool:
    """Whether any output of `function(fixed, varying)` is computed from `varying`."""
    jaxpr = open_jaxpr(jax.make_jaxpr(function)(fixed, varying))
    reached = _downstream(jaxpr, jaxpr.invars[len(_arrays(fixed)) :])
    return not reached.isdisjoint(_variables(jaxpr.outvars))


@dataclasses.dataclass(frozen=True)
class Lanes:
    """A batch of `width` trials. `zero`, a 0 computed at run time, lets `fusion` do better."""

    width: int
    target: Target
    zero: jax.Array | None = None

    @property
    def may_branch(self) -> bool:
        """Whether a `cond` may skip a branch. An accelerator would stall on each such test."""
        return self.target is not Target.ACCELERATOR

    @property
    def is_native(self) -> bool:
        return self.target is Target.NATIVE

    def fuse(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a loop's body, already written across lanes, so that it computes nothing twice."""
        return without_recomputation(function, self.target, self.zero, *args)

    def map(self, function: Callable[..., Any], *args: Any) -> Any:
        """Apply a one-trial function. Every output gets a lane axis."""
        return self.stage(lambda fixed: function(*fixed), args)()

    def stage(self, function: Callable[..., Any], fixed: Any, *like: Any) -> Callable[..., Any]:
        """Return `lambda *varying: self.map(function, fixed, *varying)` for use in a loop.

        Scalars computed from `fixed` alone, such as a logarithm of the horizon, are computed
        here, once. Arrays are not: most are broadcasts, which cost nothing until stored.
        """
        traced, outputs = jax.make_jaxpr(function, return_shape=True)(*_one_trial((fixed, *like)))
        jaxpr = open_jaxpr(traced)
        given = dict(zip(jaxpr.constvars, traced.consts, strict=True))
        given |= dict(zip(jaxpr.invars, _arrays(fixed), strict=False))
        inputs = jaxpr.invars[len(_arrays(fixed)) :]
        in_loop = _downstream(jaxpr, inputs)
        before = [eqn for eqn in _needed(jaxpr) if in_loop.isdisjoint(eqn.outvars)]
        computed = self._run(before, given)
        known = given | {var: value for var, value in computed.items() if not shape_of(var)}
        known = known if like else computed

        def apply(*varying: Any) -> Any:
            values = known | dict(zip(inputs, _arrays(varying), strict=True))
            values = self._run(_needed(jaxpr, known), values)
            wide = [widen(_read(values, v), shape_of(v), self.width) for v in jaxpr.outvars]
            return jax.tree.unflatten(jax.tree.structure(outputs), wide)

        return functools.partial(self.fuse, apply) if like else apply

    def evaluate(self, jaxpr: Any, args: Sequence[Any]) -> list[Any]:
        body = open_jaxpr(jaxpr)
        values = dict(zip(body.constvars, getattr(jaxpr, "consts", ()), strict=True))
        values = self._run(_needed(body), values | dict(zip(body.invars, args, strict=True)))
        return [_read(values, variable) for variable in body.outvars]

    def _run(self, eqns: Sequence[Any], given: dict[Any, Any]) -> dict[Any, Any]:
        values = dict(given)
        for eqn in eqns:
            results = self._apply(Call(self, eqn, [_read(values, v) for v in eqn.invars]))
            several = eqn.primitive.multiple_results
            values.update(zip(eqn.outvars, results if several else [results], strict=True))
        return values

    def _apply(self, call: Call) -> Any:
        name = call.eqn.primitive.name
        if name in _CALLS:
            return self.evaluate(call.params.get("jaxpr", call.params.get("call_jaxpr")), call.args)
        if name in ("cond", "optimization_barrier") or any(
            call.varies(i) for i in range(len(call.args))
        ):
            return RULES.get(name, Call.vmapped)(call)
        return call.bind(*call.args)


def _read(values: dict[Any, Any], atom: Any) -> Any:
    return atom.val if isinstance(atom, Literal) else values[atom]
