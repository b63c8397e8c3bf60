"""LinUCB (§3.3)."""

from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core import Obs
from bwcro_jax.policies.linear.base import OptimisticPolicy, RidgePolicy
from bwcro_jax.policies.numerics.ridge import Ridge


class LinUCB(OptimisticPolicy[Ridge], RidgePolicy):
    """Play the context with the highest upper bound, and label every step.

    >>> LinUCB(noise_var=0.5).noise_var
    0.5
    """

    def step(self, state: Ridge, key: Array, obs: Obs) -> tuple[Ridge, Array, ArrayLike]:
        arm = self.optimistic(state, obs, state.variances(obs.contexts))
        return state.playing(obs, arm), arm, True
