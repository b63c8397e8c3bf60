"""The base of policies that know each arm by the count and mean of its labels."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Obs, Policy, Problem
from bwcro_jax.policies import needs, sources


class ArmStats(NamedTuple):
    """All `[arms]`. An arm's rewards add up to `total + residual`.

    The residual keeps the sum accurate long after float32 alone would stall. `mean` and
    `unit_radius`, 1/√count, are kept so that a step takes one division and one root, not k.
    `idle` is a scalar that `voi` keeps under `[labels]`: the steps for which it has been waiting.
    """

    count: Array  # type: ignore[assignment]
    total: Array
    residual: Array
    mean: Array
    unit_radius: Array
    idle: Array | None = None

    @classmethod
    def empty(cls, arms: int) -> "ArmStats":
        zeros = jnp.zeros(arms)
        return cls(jnp.zeros(arms, jnp.int32), zeros, zeros, zeros, jnp.full(arms, jnp.inf, float))

    def add(self, arm: Array, reward: Array) -> "ArmStats":
        chex.assert_rank([arm, reward], 0)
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
            self.idle,
        )


class ArmPolicy(Policy[ArmStats]):
    def check(self, problem: Problem) -> None:
        needs.fixed_arms(problem)
        needs.unbiased(problem)
        needs.no_rounds(problem)

    def init(self, problem: Problem) -> ArmStats:
        return ArmStats.empty(problem.arms)

    def update(self, state: ArmStats, action: Array, reward: Array) -> ArmStats:
        return state.add(action, reward)

    def greedy(self, state: ArmStats, obs: Obs) -> Array:
        # An arm never labelled is played only if no arm has been.
        return obs.argmax(jnp.where(state.count > 0, state.mean, -jnp.inf))


def beta_prior(problem: Problem, a: float | None, b: float | None) -> tuple[float, float]:
    """A policy's own a and b, or the problem's, as a prior for the rate that labels will show."""
    a, b = problem.prior_a if a is None else a, problem.prior_b if b is None else b
    zeros = sources.label_total(problem, b, a + b, of_failures=True)
    return sources.label_total(problem, a, a + b), zeros
