"""Worth-it-Width against an arm of known mean (§3.1.1)."""

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import InputError, Obs, Problem
from bwcro_jax.policies import first_source
from bwcro_jax.policies.k_armed.hoeffding import StoppingRule, label_or_commit
from bwcro_jax.policies.numerics.arm_stats import ArmStats


class OneArmedWiW(StoppingRule):
    """Label arm 0 until it is told apart from arm 1's known mean, or is too close to matter.

    >>> OneArmedWiW(delta=0.05).delta
    0.05
    """

    def check(self, problem: Problem) -> None:
        if problem.holdout is None:
            raise InputError("it needs an arm of known mean, which only 'one_armed' has")
        super().check(problem)

    def step(self, state: ArmStats, key: Array, obs: Obs) -> tuple[ArmStats, Array, Array]:
        estimates = jnp.stack([state.mean[0], _known_mean(obs.problem)])
        distance = jnp.abs(estimates[0] - estimates[1])
        radius = self.scale(obs, arms=1) * state.unit_radius[0]
        label = (distance <= radius) & (distance + radius >= self.worth_it_width(obs, arms=1))
        return label_or_commit(state, label, jnp.int32(0), obs.argmax(estimates))

    def greedy(self, state: ArmStats, obs: Obs) -> Array:
        estimate = jnp.where(state.count[0] > 0, state.mean[0], -jnp.inf)
        return obs.argmax(jnp.stack([estimate, _known_mean(obs.problem)]))


def _known_mean(problem: Problem) -> Array:
    """As labels would show it, since it is compared with arm 0's."""
    assert problem.holdout is not None
    return jnp.asarray(first_source.reported(problem.holdout, 1, problem), float)
