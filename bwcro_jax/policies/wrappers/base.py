"""The base of policies that hold another policy."""

from collections.abc import Mapping
from typing import Generic, TypeVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core import Obs, Policy, Problem, State

Inner = TypeVar("Inner")  # the base's state


class Wrapper(Policy[State], Generic[State, Inner]):
    """Passes on to `base` every question that the wrapper has no part in."""

    base: Policy[Inner]

    def inner(self, state: State) -> Inner:
        raise NotImplementedError

    def told(self, obs: Obs) -> Obs:
        """What the base sees of a step."""
        return obs

    def _pass_on(self, inner: Inner, action: Array, reward: Array) -> Inner:
        """The base's state after the label that `update` was given."""
        if self._held_feedback is None:
            return self.base.update(inner, action, reward)
        return self.base.learn(inner, self._feedback_with(action, reward))

    def check(self, problem: Problem) -> None:
        self.base.check(problem)

    def metrics(self, state: State) -> Mapping[str, ArrayLike]:
        return self.base.metrics(self.inner(state))

    def greedy(self, state: State, obs: Obs) -> Array:
        return self.base.greedy(self.inner(state), self.told(obs))

    def commitment_ends(self, obs: Obs) -> Array:
        return jnp.minimum(self.base.commitment_ends(self.told(obs)), obs.horizon)

    def regret_constant(self, obs: Obs, printed: bool) -> Array:
        return self.base.regret_constant(obs, printed)

    @property
    def steady(self) -> bool:
        return self.base.steady

    @property
    def greedy_when_unlabelled(self) -> bool:
        return self.base.greedy_when_unlabelled
