"""The base of policies that know each arm by its labels alone."""

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import InputError, Obs, Policy, Problem
from bwcro_jax.policies.numerics.arm_stats import ArmStats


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
