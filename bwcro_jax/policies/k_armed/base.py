"""The base of policies that know each arm by its labels alone."""

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Obs, Policy, Problem
from bwcro_jax.policies import first_source, needs
from bwcro_jax.policies.numerics.arm_stats import ArmStats


class ArmPolicy(Policy[ArmStats]):
    """A policy that knows each arm by its count and mean alone."""

    def check(self, problem: Problem) -> None:
        needs.fixed_arms(problem)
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
    return first_source.reported(a, a + b, problem), first_source.reported(b, a + b, problem)
