"""Running means of each arm's labelled rewards, shared by the k-armed policies."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import InputError, Obs, Policy, Problem


class ArmStats(NamedTuple):
    """All `[arms]`. An arm's rewards add up to `total + residual`.

    The residual keeps the sum accurate long after float32 alone would stall. `mean` and
    `unit_radius`, 1/√count, are kept so that a step takes one division and one root, not k.
    """

    count: Array  # type: ignore[assignment]
    total: Array
    residual: Array
    mean: Array
    unit_radius: Array

    @classmethod
    def empty(cls, arms: int) -> "ArmStats":
        zeros = jnp.zeros(arms)
        return cls(jnp.zeros(arms, jnp.int32), zeros, zeros, zeros, jnp.full(arms, jnp.inf, float))

    def add(self, arm: Array, reward: Array) -> "ArmStats":
        arm = arm.astype(jnp.uint32)  # spares indexing its test for negative positions
        count, old_total = self.count[arm] + 1, self.total[arm]
        addend = self.residual[arm] + reward
        total, n = old_total + addend, count.astype(float)
        return ArmStats(
            self.count.at[arm].set(count),
            self.total.at[arm].set(total),
            self.residual.at[arm].set(addend - (total - old_total)),
            self.mean.at[arm].set(total / n),
            self.unit_radius.at[arm].set(lax.rsqrt(n)),
        )


class ArmPolicy(Policy[ArmStats]):
    """A policy that knows each arm by its count and mean alone."""

    def check(self, problem: Problem) -> None:
        if not problem.fixed_arms:
            raise InputError("it ignores contexts, but this environment's arms change every step")

    def init(self, problem: Problem) -> ArmStats:
        return ArmStats.empty(problem.arms)

    def update(self, state: ArmStats, action: Array, reward: Array) -> ArmStats:
        return state.add(action, reward)

    def greedy(self, state: ArmStats, obs: Obs) -> Array:
        # An arm never labelled is played only if no arm has been.
        return obs.argmax(jnp.where(state.count > 0, state.mean, -jnp.inf))
