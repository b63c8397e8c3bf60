"""Beliefs about the gap between two arms that are rated on the same items, in the same order.

Let one arm have n ratings and the other n′ ≥ n, with deviations σ and σ′ and correlation ρ. The
second has seen whether the first's items were hard, so the first's mean is corrected by regression
(Anderson 1957). Out of N items in all, their gap then has the variance

    σ²(1 − ρ²)·(1/n − 1/N) + (σ′ − ρσ)²·(1/n′ − 1/N).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Problem
from bwcro_jax.policies import first_source
from bwcro_jax.policies.numerics.pair_stats import Moments, PairStats, Shared

# The weight, in ratings, of each prior: the stated variance's in the pool of all arms, the pool's
# in an arm, no correlation's in the pool of all pairs, and that pool's in a pair.
_STATED_VARIANCE, _POOLED_VARIANCE, _NO_CORRELATION, _POOLED_CORRELATION = 4, 10, 10, 20


class Ratings(NamedTuple):
    """`[arms]` moments, and those of pairs if the arms share their items."""

    arms: Moments
    pairs: PairStats | None


class Prior(NamedTuple):
    """Imagined items on which every arm has the rating `mean`. A flat prior has a `size` of 0."""

    mean: Array | float
    size: Array | float

    def shrunk(self, moments: Moments) -> Array:
        pull = self.size / jnp.maximum(moments.size + self.size, 1e-30)
        return moments.mean + pull * (self.mean - moments.mean)


class Duel(NamedTuple):
    """One arm against each rival. All are `[arms]`.

    Attributes:
        own, rival: the two means, as that pair's ratings estimate them.
        behind, ahead: the factors of 1/n and of 1/n′ in the variance of their gap.
    """

    own: Array
    rival: Array
    behind: Array
    ahead: Array


def dispersions(arms: Moments, problem: Problem) -> tuple[Array, Array]:
    """Each arm's variance, and the pool's. For ratings within [0, 1] they are shares of m(1 − m).

    A poor arm's ratings hardly vary, but they would if it were as good as the leader.
    """
    exposure, unit = jnp.maximum(arms.size - 1, 0), 1.0
    if problem.rewards != "real":
        mean, unit = jnp.clip(arms.mean, 0, 1), 0.25
        # Unbiased for (n − 1)·m(1 − m), and equal to the scatter of 0/1 ratings.
        exposure = exposure * mean * (1 - mean) + arms.scatter / jnp.maximum(arms.size, 1)
    stated = _STATED_VARIANCE * first_source.label_variance(problem)
    pooled = (jnp.sum(arms.scatter) + stated) / (jnp.sum(exposure) + _STATED_VARIANCE * unit)
    weight = _POOLED_VARIANCE * unit
    return (arms.scatter + weight * pooled) / (exposure + weight), pooled


def correlations(shared: Shared) -> Array:
    """`[arms]`, each pair's, shrunk to the mean of them all, which is taken to be 0 or more."""
    scale = jnp.sqrt(shared.own.scatter) * jnp.sqrt(shared.other.scatter)
    weight = jnp.where(scale > 0, shared.own.size - 1, 0)
    evidence = weight * jnp.clip(shared.cross / jnp.where(scale > 0, scale, 1), -1, 1)
    pooled = jnp.maximum(jnp.sum(evidence), 0) / (jnp.sum(weight) + _NO_CORRELATION)
    return (evidence + _POOLED_CORRELATION * pooled) / (weight + _POOLED_CORRELATION)


def duels(ratings: Ratings, arm: Array, prior: Prior, dispersion: Array) -> Duel:
    """`arm` against every arm, given each one's `[arms]` dispersion."""
    arm = arm.astype(jnp.uint32)
    sizes, means, spread = ratings.arms.size, prior.shrunk(ratings.arms), jnp.sqrt(dispersion)
    own, rival, is_ahead = jnp.broadcast_to(means[arm], means.shape), means, sizes[arm] >= sizes
    behind = jnp.where(is_ahead, spread, spread[arm])
    ahead = jnp.where(is_ahead, spread[arm], spread)
    if ratings.pairs is None:
        return Duel(own, rival, behind**2, ahead**2)
    shared = ratings.pairs.shared_with(arm)
    # Below 1 where labels were lost or overtaken, and for the arm itself.
    overlap = shared.own.size + prior.size
    overlap /= jnp.maximum(jnp.minimum(sizes, sizes[arm]) + prior.size, 1e-30)
    is_rival = jnp.arange(len(sizes), dtype=jnp.uint32) != arm
    rho = jnp.where(is_rival, overlap * correlations(shared), 0)
    slope = rho * behind / ahead
    return Duel(
        own + jnp.where(is_ahead, 0, slope * (rival - prior.shrunk(shared.other))),
        rival + jnp.where(is_ahead, slope * (own - prior.shrunk(shared.own)), 0),
        behind**2 * (1 - rho**2),
        (ahead - rho * behind) ** 2,
    )
