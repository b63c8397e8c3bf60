"""Running means of each arm's labelled rewards, shared by the k-armed policies."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import InputError, Obs, Policy, Problem


class ArmStats(NamedTuple):
    """All `[arms]`. An arm's rewards add up to `count * mean + residual`.

    The residual keeps the mean accurate long after a float32 sum would stall. `unit_radius` is
    1/√count, kept so that a step takes one root and not k.
    """

    count: Array  # type: ignore[assignment]
    mean: Array
    residual: Array
    unit_radius: Array

    @classmethod
    def empty(cls, arms: int) -> "ArmStats":
        zeros = jnp.zeros(arms)
        return cls(jnp.zeros(arms, jnp.int32), zeros, zeros, jnp.full(arms, jnp.inf, float))

    def add(self, arm: Array, reward: Array) -> "ArmStats":
        arm = arm.astype(jnp.uint32)  # spares indexing its test for negative positions
        count, old_mean = self.count[arm] + 1, self.mean[arm]
        n = count.astype(float)
        excess = self.residual[arm] + (reward - old_mean)
        mean = old_mean + excess / n
        return ArmStats(
            self.count.at[arm].set(count),
            self.mean.at[arm].set(mean),
            self.residual.at[arm].set(excess - (mean - old_mean) * n),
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
