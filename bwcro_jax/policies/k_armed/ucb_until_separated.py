"""UCB that stops once one arm is clearly the best (§5.1)."""

from jax import Array

from bwcro_jax.core import Obs
from bwcro_jax.policies.k_armed.hoeffding import StoppingRule, label_or_commit
from bwcro_jax.policies.numerics.arm_stats import ArmStats


class UCBUntilSeparated(StoppingRule):
    """The first ablation: play and label as `UCB` until the holdout's bounds clear all others.

    >>> UCBUntilSeparated().delta
    0.5
    """

    def step(self, state: ArmStats, key: Array, obs: Obs) -> tuple[ArmStats, Array, Array]:
        holdout, _, gap = self.standing(state, obs)
        return label_or_commit(state, gap > 0, obs.argmax(self.upper(state, obs)), holdout)
