"""Labelling by the value of information, for candidates that are rated on the same items.

Let one arm have n ratings and the other n′ ≥ n, with deviations σ and σ′ and correlation ρ. The
second has seen whether the first's items were hard, so the first's mean is corrected by regression
(Anderson 1957). Out of N items in all, their gap then has the variance

    σ²(1 − ρ²)·(1/n − 1/N) + (σ′ − ρσ)²·(1/n′ − 1/N).

Under `bias_sd` each source gives such an estimate of each gap, and they are pooled by precision.
Only gaps are compared, so a judge that is harsh or lenient to all arms alike misleads nobody.
"""

import math
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import InputError, Labels, NonNegative, Obs, Policy, Positive, Problem
from bwcro_jax.core.component import with_fields
from bwcro_jax.core.labels import Number
from bwcro_jax.policies import needs, sources
from bwcro_jax.policies.k_armed.base import beta_prior
from bwcro_jax.policies.k_armed.ucb import UCB
from bwcro_jax.policies.k_armed.voi import LabelValuation, twice_arcsin
from bwcro_jax.policies.numerics.normal import expected_excess
from bwcro_jax.policies.numerics.scalars import TINIER

_MAX_NUMBERS = 20_000_000  # in one trial's state
_NO_ITEM = _MAX_NUMBERS  # past the last
_LEAST = 1e-6  # the share of a variance that stands for none
_WEAK_PRIOR = 0.25  # in ratings. It stands in for a flat one, where a source may skip an arm.


class RatingMoments(NamedTuple):
    """How many ratings there are (a float), their mean, and their squared deviations' sum."""

    size: Array
    mean: Array
    scatter: Array

    @classmethod
    def empty(cls, *shape: int) -> "RatingMoments":
        return cls(*[jnp.zeros(shape)] * 3)

    def at(self, index: Array | tuple[Array | slice, ...]) -> "RatingMoments":
        return jax.tree.map(lambda whole: whole[index], self)

    def with_part(
        self, index: Array | tuple[Array | slice, ...], part: "RatingMoments"
    ) -> "RatingMoments":
        return jax.tree.map(lambda whole, new: whole.at[index].set(new), self, part)

    def plus(self, rating: Array, counted: Array | bool = True) -> "RatingMoments":
        """Welford's update, which stays accurate far from zero."""
        deviation = jnp.where(counted, rating - self.mean, 0)
        size = self.size + jnp.asarray(counted, float)
        step = deviation / jnp.maximum(size, 1)
        return RatingMoments(size, self.mean + step, self.scatter + deviation * (deviation - step))


class SharedItems(NamedTuple):
    """One arm and each other on the items that both have rated. All are `[arms]`."""

    own: RatingMoments
    other: RatingMoments
    cross: Array


class PairStats(NamedTuple):
    """What pairs of arms have in common. A label takes O(arms) work, in any order of arrival.

    Attributes:
        ratings: `[items, arms]`, infinite where there is none yet.
        moments: `[arms, arms]`, of the row's ratings on the items that it shares with the column.
        cross: `[arms, arms]`, the sum of the products of their deviations there.
    """

    ratings: Array
    moments: RatingMoments
    cross: Array

    @classmethod
    def empty(cls, items: int, arms: int) -> "PairStats":
        unrated = jnp.full((items, arms), jnp.inf, float)
        return cls(unrated, RatingMoments.empty(arms, arms), jnp.zeros((arms, arms)))

    def shared_with(self, arm: Array) -> SharedItems:
        arm = arm.astype(jnp.uint32)
        return SharedItems(
            self.moments.at(arm), self.moments.at((slice(None), arm)), self.cross[arm]
        )

    def add(self, item: Array, arm: Array, rating: Array) -> "PairStats":
        """An item past the last belongs to a second pass over them, and is left out."""
        chex.assert_rank([item, arm, rating], 0)
        is_new, arm = item < len(self.ratings), arm.astype(jnp.uint32)
        row = jnp.minimum(item, len(self.ratings) - 1).astype(jnp.uint32)
        theirs = self.ratings[row]
        both = jnp.isfinite(theirs) & is_new
        before = self.shared_with(arm)
        own, other = before.own.plus(rating, both), before.other.plus(theirs, both)
        product = (rating - before.own.mean) * jnp.where(both, theirs - other.mean, 0)
        cross = before.cross + product
        return PairStats(
            self.ratings.at[row, arm].set(jnp.where(is_new, rating, theirs[arm])),
            self.moments.with_part(arm, own).with_part((slice(None), arm), other),
            self.cross.at[arm].set(cross).at[:, arm].set(cross),
        )


class PairedState(NamedTuple):
    """`[arms]` moments, and those of pairs if the arms share their items.

    Under `bias_sd`, `others` has the same for each source after the first.
    """

    arms: RatingMoments
    pairs: PairStats | None
    others: tuple[Any, ...] | None = None

    def add(
        self, item: Array | None, arm: Array, rating: Array, counted: Array | bool = True
    ) -> "PairedState":
        """One that is not `counted` changes nothing, without the copy that a branch would take."""
        own = self.arms.at(arm)
        item = own.size.astype(jnp.int32) if item is None else item
        pairs = self.pairs and self.pairs.add(jnp.where(counted, item, _NO_ITEM), arm, rating)
        return self._replace(arms=self.arms.with_part(arm, own.plus(rating, counted)), pairs=pairs)


class ItemPrior(NamedTuple):
    """Pseudo-items on which every arm has the rating `mean`. A flat prior has a `size` of 0."""

    mean: Array | float
    size: Array | float

    def shrunk(self, moments: RatingMoments) -> Array:
        shrinkage = self.size / jnp.maximum(moments.size + self.size, 1e-30)
        return moments.mean + shrinkage * (self.mean - moments.mean)


class PairedGaps(NamedTuple):
    """One arm against each rival. All are `[arms]`.

    Attributes:
        own, rival: the two means, as that pair's ratings estimate them.
        behind, ahead: the factors of 1/n and of 1/n′ in the variance of their gap.
    """

    own: Array
    rival: Array
    behind: Array
    ahead: Array


def dispersions(policy: "PairedVoI", arms: RatingMoments, problem: Problem) -> tuple[Array, Array]:
    """Each arm's variance, and the pool's. For ratings within [0, 1] they are shares of m(1 − m).

    A poor arm's ratings hardly vary, but they would if it were as good as the leader.
    """
    exposure, unit = jnp.maximum(arms.size - 1, 0), 1.0
    if problem.rewards != "real":
        mean, unit = jnp.clip(arms.mean, 0, 1), 0.25
        # Unbiased for (n − 1)·m(1 − m), and equal to the scatter of 0/1 ratings.
        exposure = exposure * mean * (1 - mean) + arms.scatter / jnp.maximum(arms.size, 1)
    weight = policy.stated_variance_weight
    stated = weight * sources.label_variance(problem)
    pooled = (jnp.sum(arms.scatter) + stated) / (jnp.sum(exposure) + weight * unit)
    weight = policy.pooled_variance_weight * unit
    return (arms.scatter + weight * pooled) / (exposure + weight), pooled


def correlations(policy: "PairedVoI", shared: SharedItems) -> Array:
    """`[arms]`, each pair's, shrunk to the mean of them all, which is taken to be 0 or more."""
    scale = jnp.sqrt(shared.own.scatter) * jnp.sqrt(shared.other.scatter)
    weight = jnp.where(scale > 0, shared.own.size - 1, 0)
    evidence = weight * jnp.clip(shared.cross / jnp.where(scale > 0, scale, 1), -1, 1)
    pooled = jnp.maximum(jnp.sum(evidence), 0) / (jnp.sum(weight) + policy.zero_correlation_weight)
    shrinkage = policy.pooled_correlation_weight
    return (evidence + shrinkage * pooled) / (weight + shrinkage)


def paired_gaps(
    policy: "PairedVoI", ratings: PairedState, arm: Array, prior: ItemPrior, dispersion: Array
) -> PairedGaps:
    """`arm` against every arm, given each one's `[arms]` dispersion."""
    arm = arm.astype(jnp.uint32)
    sizes, means, spread = ratings.arms.size, prior.shrunk(ratings.arms), jnp.sqrt(dispersion)
    own, rival, is_ahead = jnp.broadcast_to(means[arm], means.shape), means, sizes[arm] >= sizes
    behind = jnp.where(is_ahead, spread, spread[arm])
    ahead = jnp.where(is_ahead, spread[arm], spread)
    if ratings.pairs is None:
        return PairedGaps(own, rival, behind**2, ahead**2)
    shared = ratings.pairs.shared_with(arm)
    # Below 1 where labels were lost or overtaken, and for the arm itself.
    overlap = shared.own.size + prior.size
    overlap /= jnp.maximum(jnp.minimum(sizes, sizes[arm]) + prior.size, 1e-30)
    is_rival = jnp.arange(len(sizes), dtype=jnp.uint32) != arm
    rho = jnp.where(is_rival, overlap * correlations(policy, shared), 0)
    slope = rho * behind / ahead
    return PairedGaps(
        own + jnp.where(is_ahead, 0, slope * (rival - prior.shrunk(shared.other))),
        rival + jnp.where(is_ahead, slope * (own - prior.shrunk(shared.own)), 0),
        behind**2 * (1 - rho**2),
        (ahead - rho * behind) ** 2,
    )


class LeaderGaps(NamedTuple):
    """The leader against each arm. `prior_weight` is in ratings."""

    leader: Array
    gaps: PairedGaps
    prior_weight: Array


class PairedVoI(LabelValuation, Policy[PairedState]):
    """`VoI` for a `Scores` table: it learns how far a hard item is hard for every candidate.

    It compares candidates on the items that they share, and learns the ratings' variance. It stops
    rating a candidate that has as many ratings as items, so only lost labels make it go round the
    items again. Ratings within [0, 1] start from Beta(`prior_a`, `prior_b`), by default the
    problem's, and others from a flat prior. A label must be worth `thrift` times its cost.
    It buys from the first source, unless one has a `bias_sd`: then it chooses among them all.

    Its fitted constants are these. A weight is a number of ratings or items.

        log_scale, z_decay, leader_weight: as in `VoI`. A larger `z_decay` than for two arms pays
            less to keep each of many outsiders in the race.
        stated_variance_weight: of the problem's `noise_var`, in the variance pooled over all arms.
        pooled_variance_weight: of that pool, in each arm's variance.
        zero_correlation_weight: of 0, in the correlation pooled over all pairs.
        pooled_correlation_weight: of that pool, in each pair's correlation.
        bias_weight: multiplies a bias's variance, since a real judge's errors have heavy tails.

    >>> PairedVoI().thrift
    1.0
    """

    prior_a: Positive | None = None
    prior_b: Positive | None = None
    z_decay: NonNegative = 0.75
    stated_variance_weight: Positive = 4.0
    pooled_variance_weight: Positive = 10.0
    zero_correlation_weight: Positive = 10.0
    pooled_correlation_weight: Positive = 20.0
    bias_weight: Positive = 2.0

    def check(self, problem: Problem) -> None:
        needs.fixed_arms(problem)
        needs.no_rounds(problem)
        if self.prior_a is not None or self.prior_b is not None:
            needs.bounded_rewards(problem, "prior_a and prior_b are for")
        if problem.items and problem.arms * (problem.items + 4 * problem.arms) > _MAX_NUMBERS:
            raise InputError(
                f"it remembers every rating and every pair, and {problem.arms:,} candidates on "
                f"{problem.items:,} items pass its limit of {_MAX_NUMBERS:,} numbers; keep fewer"
            )

    def init(self, problem: Problem) -> PairedState:
        pairs = PairStats.empty(problem.items, problem.arms) if problem.items else None
        empty, labels = PairedState(RatingMoments.empty(problem.arms), pairs), problem.label_model
        others = (empty,) * (len(labels.resolved) - 1) if labels.is_biased else None
        return empty._replace(others=others)

    def update(self, state: PairedState, action: Array, reward: Array) -> PairedState:
        arm, item = action.astype(jnp.uint32), self._feedback and self._feedback.item
        if not state.others:
            return state.add(item, arm, reward)
        source = self._feedback_with(action, reward).source
        first, *others = (
            ratings.add(item, arm, reward, counted=source == number)
            for number, ratings in enumerate(_by_source(state), 1)
        )
        return first._replace(others=tuple(others))

    def prior(self, ratings: PairedState, problem: Problem) -> tuple[ItemPrior, Array, Array]:
        """The prior, its weight in ratings, and each arm's dispersion."""
        dispersion, pooled = dispersions(self, ratings.arms, problem)
        if problem.rewards == "real":
            return ItemPrior(0.0, 0.0), jnp.zeros(()), dispersion
        # A rating is worth 1/dispersion Bernoulli labels.
        a, b = beta_prior(problem, self.prior_a, self.prior_b)
        return ItemPrior(a / (a + b), (a + b) * pooled), (a + b + 1) * pooled, dispersion

    def standing(self, state: PairedState, obs: Obs) -> LeaderGaps:
        prior, prior_weight, dispersion = self.prior(state, obs.problem)
        # The arm with the most ratings has seen every item, so all can be measured against it.
        first = paired_gaps(self, state, obs.argmax(state.arms.size), prior, dispersion)
        is_known = state.arms.size + prior_weight > 0
        leader = obs.argmax(jnp.where(is_known, first.rival - first.own, -jnp.inf))
        return LeaderGaps(leader, paired_gaps(self, state, leader, prior, dispersion), prior_weight)

    def step(self, state: PairedState, key: Array, obs: Obs) -> tuple[PairedState, Array, Array]:
        if state.others is not None:
            return state, *_choose_among_sources(self, state, obs)
        standing, arrived = self.standing(state, obs), state.arms.size
        bought = arrived + obs.outstanding.astype(float)
        doubts = _gap_doubts(standing, arrived, bought, obs.problem)
        slope, _ = _label_slope_and_finite_term(obs.problem, standing.prior_weight)
        value = _label_values(self, doubts, standing.leader, obs.remaining) / slope
        # A flat prior puts no bound on what an arm's first label could be worth.
        unseen = (bought + standing.prior_weight == 0) & (obs.remaining > 0) & (len(bought) > 1)
        value = jnp.where(unseen, jnp.inf, value)
        profit = value - self.thrift * sources.prices(obs)
        if obs.problem.items:
            profit = jnp.where(bought < obs.problem.items, profit, -jnp.inf)
        label = jnp.max(profit) > 0
        return state, jnp.where(label, obs.argmax(profit), standing.leader), label

    def greedy(self, state: PairedState, obs: Obs) -> Array:
        if state.others is not None:
            return _pooled_leader(self, state, obs)
        return self.standing(state, obs).leader

    def committed(self, state: PairedState, obs: Obs) -> bool:
        # A label that is not worth buying now is worth less on every later step.
        return True

    @property
    def greedy_when_unlabelled(self) -> bool:
        return True

    def regret_constant(self, obs: Obs, printed: bool) -> Array:
        return UCB().regret_constant(obs, printed)


class GapDoubts(NamedTuple):
    """The leader against each of the `[arms]`.

    Attributes:
        distance, variance: the gap and its variance, as an angle for ratings within [0, 1].
        noise: the factor that takes such a variance to the ratings' scale.
        moves: on that scale, what a label of the rival, and one of the leader, takes off it.
    """

    gap: Array
    distance: Array
    variance: Array
    noise: Array
    moves: tuple[Array, Array]
    is_open: Array


def _gap_doubts(standing: LeaderGaps, arrived: Array, bought: Array, problem: Problem) -> GapDoubts:
    (own, rival, behind, ahead), leader = standing.gaps, standing.leader.astype(jnp.uint32)
    gap, n = jnp.maximum(own - rival, 0), arrived + standing.prior_weight
    fewer, more = jnp.minimum(n, n[leader]), jnp.maximum(n, n[leader])
    _, finite = _label_slope_and_finite_term(problem, standing.prior_weight)
    variance = behind * (1 / fewer - finite) + ahead * (1 / more - finite)
    distance, own_noise, rival_noise = gap, jnp.ones_like(gap), jnp.ones_like(gap)
    if problem.rewards != "real":
        edge = 0.25 * standing.prior_weight / (fewer + standing.prior_weight)
        own, rival = (jnp.clip(mean, edge, 1 - edge) for mean in (own, rival))
        sine = gap / (jnp.sqrt(own * (1 - rival)) + jnp.sqrt(rival * (1 - own)))
        distance = twice_arcsin(sine)
        own_noise, rival_noise = rival * (1 - rival), own * (1 - own)

    def move(mine: Array, theirs: Array, noise: Array) -> Array:
        # A new item tells little until both have rated it, so arms with equal counts share it.
        factor = jnp.select([mine < theirs, mine > theirs], [behind, ahead], (behind + ahead) / 2)
        weight = mine + standing.prior_weight
        return noise * factor / (weight * (weight + 1))

    moves = move(bought, bought[leader], rival_noise), move(bought[leader], bought, own_noise)
    is_open = (jnp.arange(len(own), dtype=jnp.uint32) != leader) & (fewer > 0) & (variance > 0)
    return GapDoubts(gap, distance, variance, (own_noise + rival_noise) / 2, moves, is_open)


def _label_values(policy: PairedVoI, doubts: GapDoubts, leader: Array, steps: Array) -> Array:
    """`[arms]`, as `voi` values labels, with each pair's own variances."""
    gap, distance, variance, _, moves, is_open = doubts
    scale = steps * jnp.exp(policy.log_scale - policy.z_decay * distance**2 / variance)
    of_rival, of_leader = (
        jnp.where(is_open & (move > 0), scale * move / (4 * gap + jnp.sqrt(2 * math.pi * move)), 0)
        for move in moves
    )
    is_leader = jnp.arange(len(gap), dtype=leader.dtype) == leader
    return jnp.where(is_leader, policy.leader_weight * jnp.max(of_leader), of_rival - gap)


def _label_slope_and_finite_term(problem: Problem, prior_weight: Array) -> tuple[Number, Number]:
    """The share of a gap that labels show, and 1/N if rating all N items is exact, or else 0."""
    finite = 1 / (problem.items + prior_weight) if problem.items else 0.0
    first = problem.label_model.resolved[0]
    is_exact = first.noise.is_exact & (first.lost == 0)
    return first.noise.moments().slope, jnp.where(is_exact, finite, 0)


# Under `bias_sd`.


class SourceGaps(NamedTuple):
    """What one source says of an arm's lead over each of the `[arms]`, on the rewards' scale."""

    lead: Array
    variance: Array
    moves: tuple[Array, Array]


def _by_source(state: PairedState) -> list[PairedState]:
    return [state._replace(others=None), *(state.others or ())]


def _source_gaps(policy: PairedVoI, state: PairedState, arm: Array, obs: Obs) -> list[SourceGaps]:
    assert obs.outstanding_by_source is not None
    found, offered = list[SourceGaps](), obs.problem.label_model.sellers
    each = zip(_by_source(state), offered, obs.outstanding_by_source, strict=True)
    for ratings, source, outstanding in each:
        # Biased labels may leave [0, 1], and the prior must count only once.
        rewards = "real" if found or source.bias_sd is not None else obs.problem.rewards
        problem = with_fields(obs.problem, rewards=rewards, labels=Labels(sources={"": source}))
        prior, weight, dispersion = policy.prior(ratings, problem)
        arrived, means, _ = ratings.arms
        if rewards == "real":
            overall = arrived @ means / jnp.maximum(arrived.sum(), 1)
            prior, weight = ItemPrior(overall, _WEAK_PRIOR), jnp.asarray(_WEAK_PRIOR)
        gaps = paired_gaps(policy, ratings, arm, prior, dispersion)
        bought = arrived + outstanding.astype(float)
        doubts = _gap_doubts(LeaderGaps(arm, gaps, weight), arrived, bought, problem)
        slope, _ = _label_slope_and_finite_term(problem, weight)
        bias = 0 if source.bias_sd is None else 2 * policy.bias_weight * source.bias_sd**2
        variance = (
            jnp.maximum(doubts.variance, _LEAST * (gaps.behind + gaps.ahead)) * doubts.noise + bias
        )
        moves = (doubts.moves[0] / slope**2, doubts.moves[1] / slope**2)
        found.append(SourceGaps((gaps.own - gaps.rival) / slope, variance / slope**2, moves))
    return found


def _pooled(each: list[SourceGaps]) -> tuple[Array, Array]:
    """The lead and its variance."""
    leads, variances = jnp.array([x.lead for x in each]), jnp.array([x.variance for x in each])
    variance = 1 / jnp.sum(1 / variances, axis=0)
    return variance * jnp.sum(leads / variances, axis=0), variance


def _pooled_leader(policy: PairedVoI, state: PairedState, obs: Obs) -> Array:
    """All are measured against the arm that the first source, or else the others, rated most."""
    every = sum(ratings.arms.size for ratings in _by_source(state))
    most_rated = obs.argmax(state.arms.size + every / (1 + jnp.max(every)))
    return obs.argmax(-_pooled(_source_gaps(policy, state, most_rated, obs))[0])


def _choose_among_sources(policy: PairedVoI, state: PairedState, obs: Obs) -> tuple[Array, Array]:
    """The arm, and the source or 0. Of the labels that pay, it takes the best value for money."""
    assert obs.outstanding_by_source is not None
    leader = _pooled_leader(policy, state, obs)
    each = _source_gaps(policy, state, leader, obs)
    lead, variance = _pooled(each)
    gap, is_rival = jnp.maximum(lead, 0), jnp.arange(len(lead), dtype=leader.dtype) != leader
    bought = jnp.array([x.arms.size for x in _by_source(state)]) + obs.outstanding_by_source

    def value(source: SourceGaps, counts: Array) -> Array:
        def pooled_move(move: Array) -> Array:
            labels = 1 + (counts == counts[leader]).astype(float)  # arms that share an item
            after = jnp.maximum(source.variance - labels * move, source.variance * _LEAST)
            gained = (1 / after - 1 / source.variance) * variance
            return variance * gained / (1 + gained) / labels

        moves = pooled_move(source.moves[0]), pooled_move(source.moves[1])
        doubts = GapDoubts(gap, gap, variance, variance, moves, is_rival)
        return _label_values(policy, doubts, leader, obs.remaining)

    prices = policy.thrift * obs.cost * sources.terms(obs.problem).prices
    profit = jnp.array(list(map(value, each, bought))) - prices
    pays = (profit > 0) & (bought < (obs.problem.items or jnp.inf))
    # A step spent on a weak label also costs the regret that a better one would have ended sooner.
    regret = jnp.max(jnp.where(is_rival, expected_excess(gap, jnp.sqrt(variance)), 0))
    returns = jnp.where(pays, (profit - regret) / (prices + gap[None] + regret + TINIER), -jnp.inf)
    arm = obs.argmax(jnp.max(returns, axis=0))
    source = jnp.argmax(returns[:, arm]).astype(jnp.int32) + 1
    return jnp.where(pays.any(), arm, leader), jnp.where(pays.any(), source, 0)
