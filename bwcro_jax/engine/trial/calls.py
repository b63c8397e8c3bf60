"""The engine's calls of a policy, and what it reads from their jaxprs.

A call that is jitted on its own is traced once in a scope, however many programs use it, and rounds
alike in all of them: the compiler fuses a product into a sum only within one jitted function.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxpr_as_fun

from bwcro_jax.core import Feedback, InputError, Obs, Policy, Problem, State
from bwcro_jax.core.component import Constant, as_written, stored
from bwcro_jax.engine.scope import jit_in_scope
from bwcro_jax.engine.trial.setting import as_arrays

_LARGE_ARRAY = 4096  # elements


class StepResult(NamedTuple, Generic[State]):
    """What `step` returned, in the dtypes that it chose, and whether it put a NaN in the state."""

    state: State
    action: Array
    label: Array | Constant
    has_nan: Array

    @property
    def request(self) -> Array | bool:
        """The label that was asked for: whether to buy one, or from which source."""
        return self.label.value if isinstance(self.label, Constant) else self.label


@jit_in_scope
def init_state(policy: Policy[State], problem: Problem) -> tuple[State, Array]:
    """The state before step 1, and whether it holds a NaN."""
    state = as_arrays(stored(policy.init(problem)))
    return state, holds_nan(jax.tree.leaves(state))


@jit_in_scope
def step(policy: Policy[State], state: State, key: Array, obs: Obs) -> StepResult[State]:
    def checked_step(state: State) -> tuple[State, tuple[Array, Array | Constant]]:
        returned = policy.step(as_written(state), key, obs)
        if not isinstance(returned, tuple) or len(returned) != 3:
            raise InputError("`step` must return three values: (state, action, label)")
        state, action, label = returned
        kept = Constant(label) if isinstance(label, bool) else jnp.asarray(label)
        return as_arrays(stored(state)), (jnp.asarray(action), kept)

    state, chosen, has_nan = _with_nan_check(checked_step, state)
    # Without the barrier XLA may compute a decision once for each use, and round a near-tie
    # differently each time: one arm would be played and another credited.
    action, label = lax.optimization_barrier(chosen)
    return StepResult(state, action, label, has_nan)


@jit_in_scope
def learn(policy: Policy[State], state: State, feedback: Feedback) -> tuple[State, Array]:
    """The state after a label, and whether that put a NaN in it."""
    state, _, has_nan = _with_nan_check(
        lambda state: (as_arrays(stored(policy.learn(as_written(state), feedback))), ()), state
    )
    return state, has_nan


def metrics(policy: Policy[State], state: State) -> dict[str, Array]:
    named = policy.metrics(as_written(state))
    return as_arrays({name: jnp.asarray(value) for name, value in named.items()})


def learn_if(
    arrived: Array | bool, policy: Policy[State], state: State, feedback: Feedback
) -> tuple[State, Array]:
    def ignore(policy: Policy[State], state: State, feedback: Feedback) -> tuple[State, Array]:
        return state, jnp.array(False)

    if isinstance(arrived, bool):
        return (learn if arrived else ignore)(policy, state, feedback)
    return lax.cond(arrived, functools.partial(learn), ignore, policy, state, feedback)


Extra = TypeVar("Extra")


def holds_nan(arrays: Iterable[Array]) -> Array:
    """Arrays of one shape are checked in one loop, into which their updates can then be fused."""
    by_shape: dict[tuple[int, ...], Array] = {}
    for x in (array for array in arrays if jnp.issubdtype(array.dtype, jnp.inexact)):
        by_shape[x.shape] = (
            by_shape[x.shape] | jnp.isnan(x) if x.shape in by_shape else jnp.isnan(x)
        )
    return functools.reduce(operator.or_, map(jnp.any, by_shape.values()), jnp.array(False))


class _Write(NamedTuple):
    """A value that is put in the state, but only if `happened(*inputs)`."""

    value: Var | Literal
    happened: Callable[..., Array] | None = None
    inputs: Sequence[Var | Literal] = ()


def _last_write(value: Var, equation: JaxprEqn) -> tuple[_Write, Var | Literal | None]:
    """What an equation writes to one of its outputs, and the input that it leaves in the rest."""
    name, params, inputs = equation.primitive.name, equation.params, equation.invars
    place = equation.outvars.index(value)
    # Setting one arm's entry should not cost a look at every arm.
    if name == "scatter" and not params["update_jaxpr"]:
        return _Write(inputs[2]), inputs[0]
    # Nor should a refit that is not due cost a look at a whole matrix.
    is_large = math.prod(getattr(value.aval, "shape", ())) >= _LARGE_ARRAY
    if is_large and name == "while" and not (test := params["cond_jaxpr"]).effects:
        carries, ran = inputs[-len(equation.outvars) :], jaxpr_as_fun(test)
        tested = [*inputs[: params["cond_nconsts"]], *carries]
        return _Write(value, lambda *xs: ran(*xs)[0].any(), tested), carries[place]
    for number, branch in enumerate(params["branches"] if is_large and name == "cond" else ()):
        for argument, operand in zip(branch.jaxpr.invars, inputs[1:], strict=True):
            if argument is branch.jaxpr.outvars[place]:
                return _Write(value, functools.partial(operator.ne, number), inputs[:1]), operand
    return _Write(value), None


def _writes(jaxpr: Jaxpr, results: int) -> Iterator[_Write]:
    """They cover all that is new in the first `results` outputs."""
    producers = {output: equation for equation in jaxpr.eqns for output in equation.outvars}
    value: Var | Literal | None
    for value in jaxpr.outvars[:results]:
        while isinstance(value, Var) and value in producers:
            write, value = _last_write(value, producers[value])
            yield write
        if value is not None and not any(value is given for given in jaxpr.invars):
            yield _Write(value)


def _with_nan_check(
    function: Callable[[State], tuple[State, Extra]], state: State
) -> tuple[State, Extra, Array]:
    """What `function` returns, and whether the new state holds a NaN if the old did not.

    It looks only at what was written, so that a NaN is noticed on the step that it appears.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(state)
    writes = list(_writes(traced.jaxpr, len(jax.tree.leaves(shapes[0]))))
    wanted = [*traced.jaxpr.outvars, *(x for write in writes for x in (write.value, *write.inputs))]
    extended = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr.replace(outvars=wanted), traced.consts))
    values = list(map(jnp.asarray, extended(*jax.tree.leaves(state))))
    found = dict(zip(map(id, wanted), values, strict=True))
    has_nan = holds_nan(found[id(write.value)] for write in writes if not write.happened)
    for value, happened, inputs in writes:
        if happened:
            wrote = happened(*(found[id(x)] for x in inputs))
            has_nan |= lax.cond(wrote, holds_nan, lambda _: False, [found[id(value)]])
    state, extra = jax.tree.unflatten(jax.tree.structure(shapes), values[: len(traced.out_avals)])
    return state, extra, has_nan


def _used_inputs(jaxpr: Jaxpr, needed: Iterable[bool]) -> list[bool]:
    used = set(map(id, itertools.compress(jaxpr.outvars, needed)))
    for equation in reversed(jaxpr.eqns):
        outputs = [id(output) in used for output in equation.outvars]
        inputs = [any(outputs)] * len(equation.invars)
        if equation.primitive.name == "jit" and any(outputs):
            inputs = _used_inputs(equation.params["jaxpr"].jaxpr, outputs)
        used.update(map(id, itertools.compress(equation.invars, inputs)))
    return [id(given) in used for given in jaxpr.invars]


def depends_on(function: Callable[[Array], object], argument: Array) -> bool:
    """Whether anything that `function` returns may depend on its argument."""
    jaxpr = jax.make_jaxpr(function)(argument).jaxpr
    return _used_inputs(jaxpr, itertools.repeat(True))[0]
