"""The minimax sequential test for two arms (Adusumilli, arXiv 2210.15841)."""

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import InputError, Obs, Positive, Problem
from bwcro_jax.policies.k_armed.base import ArmPolicy
from bwcro_jax.policies.k_armed.ucb import cube_root
from bwcro_jax.policies.numerics.arm_stats import ArmStats

_THRESHOLD = 0.536  # the saddle point of the game against the worst gap, in the diffusion limit


class Wald(ArmPolicy):
    """Label two arms in turn until n·|difference|/S ≥ 0.536·(TS/2c)^(1/3); then play the leader.

    n counts both arms' labels, and S = 2√`noise_var`, by default the problem's. It needs no prior.

    >>> Wald(noise_var=0.025)
    Wald(noise_var=0.025)
    """

    noise_var: Positive | None = None

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if problem.arms != 2:
            raise InputError(f"it compares two arms, not {problem.arms}; voi takes any number")

    def step(self, state: ArmStats, key: Array, obs: Obs) -> tuple[ArmStats, Array, Array]:
        noise_var = obs.problem.noise_var if self.noise_var is None else self.noise_var
        spread = 2 * jnp.sqrt(noise_var)
        threshold = _THRESHOLD * cube_root(obs.horizon.astype(float) * spread / (2 * obs.cost))
        evidence = jnp.sum(state.count) * jnp.abs(state.mean[0] - state.mean[1]) / spread
        label = (state.count[0] != state.count[1]) | (evidence < threshold)
        behind = obs.argmax(state.count == jnp.min(state.count))
        return state, jnp.where(label, behind, self.greedy(state, obs)), label

    def committed(self, state: ArmStats, obs: Obs) -> bool:
        return True

    @property
    def greedy_when_unlabelled(self) -> bool:
        return True
