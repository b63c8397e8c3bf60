"""A cap on the labels that any policy buys."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core import Count, Obs, Policy, Problem
from bwcro_jax.policies.wrappers.base import Wrapper
from bwcro_jax.policies.wrappers.fixed_n import Counted


def _defines_greedy(policy: Policy[Any]) -> bool:
    if isinstance(policy, Wrapper):
        return _defines_greedy(policy.base)
    return type(policy).greedy is not Policy.greedy


class Budget(Wrapper[Counted]):
    """Follow `base` until `max_labels` labels are in, then play its best estimate without labels.

    `then = "base"` goes on playing the base's own actions, as does a base without `greedy`.

    >>> from bwcro_jax.policies import UCB
    >>> Budget(base=UCB(), max_labels=20).then
    'greedy'
    """

    max_labels: Count
    then: Literal["greedy", "base"] = "greedy"

    @property
    def _turns_greedy(self) -> bool:
        asked = self.then == "greedy" or self.base.greedy_when_unlabelled
        return asked and _defines_greedy(self.base)

    def _spent(self, state: Counted) -> Array:
        return state.labels >= self.max_labels

    def init(self, problem: Problem) -> Counted:
        return Counted(self.base.init(problem), jnp.int32(0))

    def step(self, state: Counted, key: Array, obs: Obs) -> tuple[Counted, ArrayLike, Array]:
        base, action, label = self.base.step(state.base, key, obs)
        spent = self._spent(state)
        if self._turns_greedy:
            action = jnp.where(spent, self.base.greedy(state.base, obs), action)
            # A base that forgets as it steps would otherwise drift from a commitment.
            base = jax.tree.map(
                lambda old, new: old if new is old else jnp.where(spent, old, new), state.base, base
            )
        return Counted(base, state.labels), action, jnp.logical_and(label, ~spent)

    def update(self, state: Counted, action: Array, reward: Array) -> Counted:
        return Counted(self.base.update(state.base, action, reward), state.labels + 1)

    def committed(self, state: Counted, obs: Obs) -> ArrayLike:
        # The base's word covers only steps on which it wants no label, so not those it is denied.
        by_choice = self.base.committed(state.base, obs)
        when_spent = self._turns_greedy or self.base.steady
        if by_choice is False and not when_spent:
            return False
        return jnp.where(self._spent(state), when_spent, by_choice)

    def greedy(self, state: Counted, obs: Obs) -> Array:
        return self.base.greedy(state.base, obs)

    @property
    def steady(self) -> bool:
        return self.base.steady
