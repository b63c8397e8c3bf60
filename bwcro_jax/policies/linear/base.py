"""Ridge regression in square-root form, and the bases of the policies that are built on it."""

import math
from typing import Generic, Literal, NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Feedback, Obs, Policy, Positive, Problem, State
from bwcro_jax.policies import needs, sources

# For 0/1 rewards, the prior deviation of the log-odds at a context of length 1.
LOG_ODDS_DEVIATION = 2.0


class Ridge(NamedTuple):
    """μ̂ as `weights` `[d]`, and a `root` `[d, d]` with Σ⁻¹ = root @ root.T.

    Potter's update of the root keeps Σ⁻¹ positive definite and halves the digits lost to
    conditioning, where Sherman–Morrison on Σ⁻¹ itself drifts in float32. `residual` carries over
    the changes too small for the root to register, as they are after 10⁶ similar contexts. `played`
    is the context that awaits its reward, and `baseline` what is subtracted from that reward.
    """

    weights: Array
    root: Array
    residual: Array
    played: Array
    baseline: Array

    def variances(self, contexts: Array) -> Array:
        """xᵀΣ⁻¹x for each row x of `contexts`."""
        chex.assert_shape(contexts, (..., len(self.weights)))
        whitened = contexts @ self.root
        return jnp.sum(whitened * whitened, axis=-1)

    def gain(self, context: Array) -> tuple[Array, Array]:
        """Σ⁻¹x and 1 + xᵀΣ⁻¹x. Labelling x takes their g gᵀ/a off Σ⁻¹."""
        chex.assert_equal_shape([context, self.weights])
        whitened = context @ self.root
        return self.root @ whitened, 1 + whitened @ whitened

    def greedy(self, obs: Obs) -> Array:
        return obs.argmax(obs.contexts @ self.weights)

    def playing(self, obs: Obs, arm: Array) -> "Ridge":
        return self._replace(played=obs.contexts[arm.astype(jnp.uint32)])

    def prediction_error(self, reward: Array) -> Array:
        return reward - self.baseline - self.played @ self.weights

    def add(self, reward: Array) -> "Ridge":
        chex.assert_rank(reward, 0)
        whitened = self.played @ self.root
        direction, inflation = self.gain(self.played)
        error = self.prediction_error(reward)
        shrink = direction / (inflation + jnp.sqrt(inflation))
        change = self.residual - jnp.outer(shrink, whitened)
        root = self.root + change
        return self._replace(
            weights=self.weights + direction * (error / inflation),
            root=root,
            residual=change - (root - self.root),
        )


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
        needs.unbiased(problem)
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
        baseline = jnp.asarray(sources.label_total(problem, problem.baseline), float)
        return Ridge(zeros, root, jnp.zeros_like(root), zeros, baseline)


class RidgePolicy(LinearPolicy[Ridge]):
    """A linear policy whose state is the estimate alone."""

    def init(self, problem: Problem) -> Ridge:
        return self.prior(problem)

    def update(self, state: Ridge, action: Array, reward: Array) -> Ridge:
        return state.add(reward)

    def _restore_context(self, state: Ridge, feedback: Feedback) -> Ridge:
        return state._replace(played=feedback.context)

    def greedy(self, state: Ridge, obs: Obs) -> Array:
        return state.greedy(obs)


class PosteriorPolicy(LinearPolicy[State], Generic[State]):
    """Reads the estimate as the posterior N(μ̂, σ²Σ⁻¹), so its prior is no wider than is likely."""

    def assumed(self, problem: Problem) -> tuple[Array, Array, Array]:
        noise_var = jnp.asarray(sources.label_variance(problem, self.noise_var), float)
        return noise_var, *super().assumed(problem)[1:]

    def weight_deviation(self, problem: Problem) -> Array:
        """The prior deviation of each weight: W/√d, which gives the vector a length near W.

        A rate p moves by p(1 − p) = σ² per unit of log-odds, so rare rewards get a narrow prior.
        """
        weight_bound = self.assumed(problem)[2]
        if problem.rewards == "binary" and self.weight_bound is None:
            return LOG_ODDS_DEVIATION * problem.noise_var * weight_bound
        return weight_bound / math.sqrt(problem.dim)

    def prior_root(self, problem: Problem) -> Array:
        """Before any label, Σ⁻¹ is the square of this times the identity."""
        return self.weight_deviation(problem) / jnp.sqrt(self.assumed(problem)[0])

    def prior(self, problem: Problem) -> Ridge:
        return super().prior(problem)._replace(root=jnp.eye(problem.dim) * self.prior_root(problem))


def sampling_constant(obs: Obs, noise_var: Array, prior_var: Array) -> Array:
    """K = √(2 ln k · (σ² + s²) · d ln(1 + Ts²/(dσ²))), with s² the prior variance of a mean.

    On average over the prior, a step of Thompson sampling loses at most √(2 ln k) posterior
    deviations of the arm it plays. The other factors bound the sum of those variances.
    """
    arms, dim = obs.problem.arms, obs.problem.dim
    information = dim * jnp.log1p(obs.horizon.astype(float) * prior_var / (dim * noise_var))
    return jnp.sqrt(2 * math.log(arms) * (noise_var + prior_var) * information)
