"""UCB, the base learner of the paper's k-armed Fixed-N."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core import Obs
from bwcro_jax.policies.k_armed.hoeffding import HoeffdingPolicy, confidence_log, squared_range
from bwcro_jax.policies.numerics.arm_stats import ArmStats


class UCB(HoeffdingPolicy):
    """Play the highest upper bound, and label every step.

    >>> UCB(delta=0.1)
    UCB(delta=0.1, constants='main')
    """

    def step(self, state: ArmStats, key: Array, obs: Obs) -> tuple[ArmStats, Array, ArrayLike]:
        return state, obs.argmax(self.upper(state, obs)), True

    def regret_constant(self, obs: Obs, printed: bool) -> Array:
        """K = 8S√(k ln(Tk/δ)), from §5.1."""
        arms = obs.problem.arms
        log = confidence_log(arms * obs.horizon.astype(float), self.delta)
        return 8 * jnp.sqrt(arms * squared_range(obs.problem) * log)

    @property
    def steady(self) -> bool:
        return True
