"""LinUCB (§3.3)."""

from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core import Obs, Problem
from bwcro_jax.policies.linear.base import OptimisticPolicy
from bwcro_jax.policies.numerics.ridge import Ridge


class LinUCB(OptimisticPolicy[Ridge]):
    """Play the context with the highest upper bound, and label every step.

    >>> LinUCB(noise_var=0.5).noise_var
    0.5
    """

    def init(self, problem: Problem) -> Ridge:
        return self.prior(problem)

    def step(self, state: Ridge, key: Array, obs: Obs) -> tuple[Ridge, Array, ArrayLike]:
        arm = self.optimistic(state, obs, state.variances(obs.contexts))
        return state.playing(obs, arm), arm, True

    def update(self, state: Ridge, action: Array, reward: Array) -> Ridge:
        return state.add(reward)

    def greedy(self, state: Ridge, obs: Obs) -> Array:
        return obs.argmax(obs.contexts @ state.weights)
