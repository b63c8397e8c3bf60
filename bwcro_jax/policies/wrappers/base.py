"""The base of policies that hold another policy."""

from typing import Any, Generic

from jax import Array

from bwcro_jax.core import Obs, Policy, Problem, State


class Wrapper(Policy[State], Generic[State]):
    """Passes on to `base` every question that does not involve the state."""

    base: Policy[Any]

    def check(self, problem: Problem) -> None:
        self.base.check(problem)

    def commitment_ends(self, obs: Obs) -> Array:
        return self.base.commitment_ends(obs)

    def regret_constant(self, obs: Obs, printed: bool) -> Array:
        return self.base.regret_constant(obs, printed)

    @property
    def greedy_when_unlabelled(self) -> bool:
        return self.base.greedy_when_unlabelled
