"""The engine's calls of a policy.

A call that is jitted on its own is traced once in a scope, however many programs use it, and rounds
alike in all of them: the compiler fuses a product into a sum only within one jitted function.
"""

import dataclasses
import functools
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Feedback, InputError, Obs, Policy, Problem, State
from bwcro_jax.engine.scope import jit_in_scope
from bwcro_jax.engine.setting import as_arrays
from bwcro_jax.engine.watch import holds_nan, watched


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Constant:
    """Carries a Python bool through `jit`, so that a branch on it compiles away."""

    value: bool


class Decision(NamedTuple, Generic[State]):
    """What `step` returned, in the dtypes that it chose, and whether it put a NaN in the state."""

    state: State
    action: Array
    label: Array | Constant
    spoilt: Array

    @property
    def wanted(self) -> Array | bool:
        return self.label.value if isinstance(self.label, Constant) else self.label


@jit_in_scope
def first_state(policy: Policy[State], problem: Problem) -> tuple[State, Array]:
    """The state before step 1, and whether it holds a NaN."""
    state = policy.init(problem)
    for path, leaf in jax.tree.leaves_with_path(state):
        if callable(leaf):
            raise InputError(
                f"`init` puts a function in state{jax.tree_util.keystr(path)}, and a state holds "
                "only arrays; keep the rest in a static field (`equinox.partition` splits a module)"
            )
    state = as_arrays(state)
    return state, holds_nan(jax.tree.leaves(state))


@jit_in_scope
def decide(policy: Policy[State], state: State, key: Array, obs: Obs) -> Decision[State]:
    def step(state: State) -> tuple[State, tuple[Array, Array | Constant]]:
        returned = policy.step(state, key, obs)
        if not isinstance(returned, tuple) or len(returned) != 3:
            raise InputError("`step` must return three values: (state, action, label)")
        state, action, label = returned
        kept = Constant(label) if isinstance(label, bool) else jnp.asarray(label)
        return as_arrays(state), (jnp.asarray(action), kept)

    state, chosen, spoilt = watched(step, state)
    # Without the barrier XLA may compute a decision once for each use, and round a near-tie
    # differently each time: one arm would be played and another credited.
    action, label = lax.optimization_barrier(chosen)
    return Decision(state, action, label, spoilt)


@jit_in_scope
def learn(policy: Policy[State], state: State, feedback: Feedback) -> tuple[State, Array]:
    """The state after a label, and whether that put a NaN in it."""
    state, _, spoilt = watched(lambda state: (as_arrays(policy.learn(state, feedback)), ()), state)
    return state, spoilt


def metrics(policy: Policy[State], state: State) -> dict[str, Array]:
    return as_arrays({name: jnp.asarray(value) for name, value in policy.metrics(state).items()})


def learn_if(
    arrived: Array | bool, policy: Policy[State], state: State, feedback: Feedback
) -> tuple[State, Array]:
    def ignore(policy: Policy[State], state: State, feedback: Feedback) -> tuple[State, Array]:
        return state, jnp.array(False)

    if isinstance(arrived, bool):
        return (learn if arrived else ignore)(policy, state, feedback)
    return lax.cond(arrived, functools.partial(learn), ignore, policy, state, feedback)
