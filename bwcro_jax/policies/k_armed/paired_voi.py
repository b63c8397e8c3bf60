"""Labelling by the value of information, for candidates that are rated on the same items."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import InputError, NonNegative, Obs, Policy, Positive, Problem
from bwcro_jax.policies import first_source, needs
from bwcro_jax.policies.k_armed.base import beta_prior
from bwcro_jax.policies.k_armed.label_value import FITTED
from bwcro_jax.policies.k_armed.paired_beliefs import Duel, Prior, Ratings, dispersions, duels
from bwcro_jax.policies.k_armed.ucb import UCB
from bwcro_jax.policies.numerics.pair_stats import Moments, PairStats

# Fitted to two arms, the curvature pays too much to keep each of many outsiders in the race.
_CORRECTION = FITTED._replace(curvature=0.75)
_MOST_NUMBERS = 20_000_000  # in one trial's state


class Standing(NamedTuple):
    """The leader against each arm. `head_start` is the prior's weight, in ratings."""

    leader: Array
    duel: Duel
    head_start: Array


class PairedVoI(Policy[Ratings]):
    """`VoI` for a `Scores` table: it learns how far a hard item is hard for every candidate.

    It compares candidates on the items that they share, and learns the ratings' variance. It stops
    rating a candidate that has as many ratings as items, so only lost labels make it go round the
    items again. Ratings within [0, 1] start from Beta(`prior_a`, `prior_b`), by default the
    problem's, and others from a flat prior. A label must be worth `thrift` times its cost.

    >>> PairedVoI().thrift
    1.0
    """

    prior_a: Positive | None = None
    prior_b: Positive | None = None
    thrift: NonNegative = 1.0

    def check(self, problem: Problem) -> None:
        needs.fixed_arms(problem)
        needs.no_rounds(problem)
        if self.prior_a is not None or self.prior_b is not None:
            needs.bounded_rewards(problem, "prior_a and prior_b are for")
        if problem.items and problem.arms * (problem.items + 4 * problem.arms) > _MOST_NUMBERS:
            raise InputError(
                f"it remembers every rating and every pair, and {problem.arms:,} candidates on "
                f"{problem.items:,} items pass its limit of {_MOST_NUMBERS:,} numbers; keep fewer"
            )

    def init(self, problem: Problem) -> Ratings:
        pairs = PairStats.empty(problem.items, problem.arms) if problem.items else None
        return Ratings(Moments.empty(problem.arms), pairs)

    def update(self, state: Ratings, action: Array, reward: Array) -> Ratings:
        item = None if self._held_feedback is None else self._held_feedback.item
        return _with_rating(state, action, reward, item)

    def standing(self, state: Ratings, obs: Obs) -> Standing:
        dispersion, pooled = dispersions(state.arms, obs.problem)
        prior, head_start = Prior(0.0, 0.0), jnp.zeros(())
        if obs.problem.rewards != "real":  # a rating is worth 1/dispersion Bernoulli labels
            a, b = beta_prior(obs.problem, self.prior_a, self.prior_b)
            prior, head_start = Prior(a / (a + b), (a + b) * pooled), (a + b + 1) * pooled
        # The arm with the most ratings has seen every item, so all can be measured against it.
        first = duels(state, obs.argmax(state.arms.size), prior, dispersion)
        is_known = state.arms.size + head_start > 0
        leader = obs.argmax(jnp.where(is_known, first.rival - first.own, -jnp.inf))
        return Standing(leader, duels(state, leader, prior, dispersion), head_start)

    def step(self, state: Ratings, key: Array, obs: Obs) -> tuple[Ratings, Array, Array]:
        standing, arrived = self.standing(state, obs), state.arms.size
        bought = arrived + obs.outstanding.astype(float)
        worth = _label_worth(standing, arrived, bought, obs)
        # A flat prior puts no bound on what an arm's first label could be worth.
        unseen = (bought + standing.head_start == 0) & (obs.remaining > 0) & (len(bought) > 1)
        worth = jnp.where(unseen, jnp.inf, worth)
        profit = worth - self.thrift * first_source.prices(obs)
        if obs.problem.items:
            profit = jnp.where(bought < obs.problem.items, profit, -jnp.inf)
        label = jnp.max(profit) > 0
        return state, jnp.where(label, obs.argmax(profit), standing.leader), label

    def greedy(self, state: Ratings, obs: Obs) -> Array:
        return self.standing(state, obs).leader

    def committed(self, state: Ratings, obs: Obs) -> bool:
        # A label that is not worth buying now is worth less on every later step.
        return True

    @property
    def greedy_when_unlabelled(self) -> bool:
        return True

    def regret_constant(self, obs: Obs, printed: bool) -> Array:
        return UCB().regret_constant(obs, printed)


def _with_rating(state: Ratings, action: Array, reward: Array, item: Array | None) -> Ratings:
    arm = action.astype(jnp.uint32)
    own = state.arms.at(arm)
    item = own.size.astype(jnp.int32) if item is None else item
    pairs = None if state.pairs is None else state.pairs.add(item, arm, reward)
    return Ratings(state.arms.with_part(arm, own.plus(reward)), pairs)


def _label_worth(standing: Standing, arrived: Array, bought: Array, obs: Obs) -> Array:
    """`[arms]`, as in `label_value`, with the variances of each duel."""
    (own, rival, behind, ahead), leader = standing.duel, standing.leader.astype(jnp.uint32)
    is_leader = jnp.arange(len(own), dtype=jnp.uint32) == leader
    gap, n = jnp.maximum(own - rival, 0), arrived + standing.head_start
    fewer, more = jnp.minimum(n, n[leader]), jnp.maximum(n, n[leader])
    signal, whole = _signal_and_whole(obs.problem, standing.head_start)
    variance = behind * (1 / fewer - whole) + ahead * (1 / more - whole)
    distance, own_noise, rival_noise = gap, jnp.ones_like(gap), jnp.ones_like(gap)
    if obs.problem.rewards != "real":
        edge = 0.25 * standing.head_start / (fewer + standing.head_start)
        own, rival = (jnp.clip(mean, edge, 1 - edge) for mean in (own, rival))
        sine = gap / (jnp.sqrt(own * (1 - rival)) + jnp.sqrt(rival * (1 - own)))
        distance = 2 * sine * (1 + sine * sine / 6)
        own_noise, rival_noise = rival * (1 - rival), own * (1 - own)
    stakes = obs.remaining * jnp.exp(
        _CORRECTION.level - _CORRECTION.curvature * distance**2 / variance
    )
    is_open = ~is_leader & (fewer > 0) & (variance > 0)

    def worth(mine: Array, theirs: Array, noise: Array) -> Array:
        # A new item tells little until both have rated it, so level arms share its worth.
        factor = jnp.select([mine < theirs, mine > theirs], [behind, ahead], (behind + ahead) / 2)
        weight = mine + standing.head_start
        move = noise * factor / (weight * (weight + 1))
        value = stakes * move / (4 * gap + jnp.sqrt(2 * math.pi * move))
        return jnp.where(is_open & (move > 0), value, 0)

    challenge = worth(bought, bought[leader], rival_noise) - gap
    defence = _CORRECTION.leader * jnp.max(worth(bought[leader], bought, own_noise))
    return jnp.where(is_leader, defence, challenge) / signal


def _signal_and_whole(problem: Problem, head_start: Array) -> tuple[Array | float, Array | float]:
    """The share of a gap that labels show, and 1/N if rating all N items leaves no doubt, or 0."""
    whole = 1 / (problem.items + head_start) if problem.items else 0.0
    if problem.labels is None:
        return 1.0, whole
    terms = problem.labels.terms(problem.arms)
    is_exact = terms.flip[0] + terms.noise_var[0] + terms.lost[0] == 0
    return 1 - 2 * terms.flip[0], jnp.where(is_exact, whole, 0)
