"""The ridge estimate read as a Gaussian posterior, N(μ̂, σ²Σ⁻¹)."""

import math
from typing import Generic

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Obs, Problem, State
from bwcro_jax.policies import first_source
from bwcro_jax.policies.linear.base import LinearPolicy
from bwcro_jax.policies.numerics.ridge import Ridge

# For 0/1 rewards, the prior deviation of the log-odds at a context of length 1.
LOG_ODDS_DEVIATION = 2.0


class PosteriorPolicy(LinearPolicy[State], Generic[State]):
    """A linear policy that believes its prior, which must therefore be no wider than is likely."""

    def assumed(self, problem: Problem) -> tuple[Array, Array, Array]:
        noise_var = jnp.asarray(first_source.label_variance(problem, self.noise_var), float)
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
