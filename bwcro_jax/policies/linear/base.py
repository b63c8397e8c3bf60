"""The bases of policies on a ridge estimate."""

from typing import Generic, Literal

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Feedback, Obs, Policy, Positive, Problem, State
from bwcro_jax.policies import first_source, needs
from bwcro_jax.policies.k_armed.hoeffding import Delta
from bwcro_jax.policies.numerics.ridge import Ridge


class LinearPolicy(Policy[State], Generic[State]):
    """A policy on a ridge estimate. σ², B and W are the environment's unless they are set here.

    `unlabelled = "greedy"` drops the optimism on steps that buy no label, where it buys nothing.
    """

    noise_var: Positive | None = None
    context_bound: Positive | None = None
    weight_bound: Positive | None = None
    unlabelled: Literal["same", "greedy"] = "same"

    def check(self, problem: Problem) -> None:
        needs.contexts(problem)
        needs.no_rounds(problem)

    @property
    def greedy_when_unlabelled(self) -> bool:
        return self.unlabelled == "greedy"

    def assumed(self, problem: Problem) -> tuple[Array, Array, Array]:
        """σ², B and W."""

        def chosen(own: float | None, told: float) -> Array:
            return jnp.asarray(told if own is None else own, float)

        return (
            chosen(self.noise_var, problem.noise_var),
            chosen(self.context_bound, problem.context_bound),
            chosen(self.weight_bound, problem.weight_bound),
        )

    def prior(self, problem: Problem) -> Ridge:
        """The estimate before any label: Σ = (σ²/W²)·I."""
        noise_var, _, weight_bound = self.assumed(problem)
        root = jnp.eye(problem.dim) * (weight_bound / jnp.sqrt(noise_var))
        zeros = jnp.zeros(problem.dim)
        baseline = jnp.asarray(first_source.reported(problem.baseline, 1, problem), float)
        return Ridge(zeros, root, jnp.zeros_like(root), zeros, baseline)


class RidgePolicy(LinearPolicy[Ridge]):
    """A linear policy whose state is the estimate alone."""

    def init(self, problem: Problem) -> Ridge:
        return self.prior(problem)

    def update(self, state: Ridge, action: Array, reward: Array) -> Ridge:
        return state.add(reward)

    def _as_if_just_paid(self, state: Ridge, feedback: Feedback) -> Ridge:
        return state._replace(played=feedback.context)

    def greedy(self, state: Ridge, obs: Obs) -> Array:
        return state.greedy(obs)


def _reward_unit(problem: Problem) -> float:
    """The paper's formulas take means of size 1. Real rewards have the size B·W, as disclosed."""
    return problem.context_bound * problem.weight_bound if problem.rewards == "real" else 1.0


class OptimisticPolicy(LinearPolicy[State], Generic[State]):
    """A linear policy with the paper's confidence ellipsoid."""

    delta: Delta = 0.5

    def signal(self, problem: Problem) -> Array:
        """B²W², as the pure number that β takes the logarithm of."""
        _, context_bound, weight_bound = self.assumed(problem)
        return jnp.square(context_bound * weight_bound / _reward_unit(problem))

    def beta(self, problem: Problem, t: Array) -> Array:
        """β(t) = σ²(2 + 4d ln(1 + tB²W²/d) + 8 ln(4/δ)), kept positive for any δ."""
        growth = jnp.log1p(t.astype(float) * self.signal(problem) / problem.dim)
        logs = 4 * problem.dim * growth + 8 * jnp.log(4 / self.delta)
        return self.assumed(problem)[0] * jnp.maximum(2 + logs, 1e-12)

    def optimistic(self, ridge: Ridge, obs: Obs, variances: Array) -> Array:
        """argmax μ̂·x + √(β xᵀΣ⁻¹x)."""
        widths = jnp.sqrt(self.beta(obs.problem, obs.t) * variances)
        return obs.argmax(obs.contexts @ ridge.weights + widths)

    def regret_constant(self, obs: Obs, printed: bool) -> Array:
        """K = √(8 β(T) d ln(1 + TB²W²/(dσ²))). §5.2 prints it without the root."""
        noise_var, context_bound, weight_bound = self.assumed(obs.problem)
        dim = obs.problem.dim
        signal = obs.horizon.astype(float) * jnp.square(context_bound * weight_bound)
        squared = (
            8 * self.beta(obs.problem, obs.horizon) * dim * jnp.log1p(signal / (dim * noise_var))
        )
        return squared / _reward_unit(obs.problem) if printed else jnp.sqrt(squared)
