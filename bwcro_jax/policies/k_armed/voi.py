"""Labelling by the value of information. docs/design/value-of-a-label.md derives the rule.

Let the leader be Δ ahead of a rival, which is z standard deviations, and let a label move one of
their means with variance v. With R steps left, the label is worth

    R · v / (4Δ + s) · exp(log_scale − z_decay·z²).

R·v/4Δ is the price at which it just pays to watch a Brownian motion that is Δ from changing the
decision. The step size s makes that exact for a single label at Δ = 0. The last factor is fitted:
it allows for v shrinking as labels arrive. So this is the online knowledge gradient (Ryzhov, Powell
and Frazier 2012), with a price and a longer view. The second half extends it to `[labels]`.
"""

import math
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from annotated_types import Interval
from jax import Array, lax

from bwcro_jax.core import (
    Component,
    Finite,
    InputError,
    NonNegative,
    Obs,
    Positive,
    Problem,
    static,
)
from bwcro_jax.core.component import with_fields
from bwcro_jax.policies import sources
from bwcro_jax.policies.k_armed.base import ArmStats
from bwcro_jax.policies.k_armed.bayesian import BayesianPolicy, Beliefs
from bwcro_jax.policies.k_armed.ucb import UCB
from bwcro_jax.policies.numerics.normal import Normal, expected_excess
from bwcro_jax.policies.numerics.scalars import TINIER


class GapStats(NamedTuple):
    """Each arm against the leader, all `[arms]`: Δ, z, v for a label of either, and s."""

    gap: Array
    z: Array
    own_variance: Array
    leader_variance: Array
    step_size: Array

    @classmethod
    def beta(cls, beliefs: Beliefs, leader: Array) -> "GapStats":
        mean = jnp.clip(beliefs.mean, 0, 1)
        step = 1 / (beliefs.weight + 1)
        # A Beta belief near 0 or 1 is skewed, but the angle arcsin √θ is nearly normal everywhere.
        up, down = jnp.sqrt(mean), jnp.sqrt(1 - mean)
        z = twice_arcsin(up[leader] * down - down[leader] * up) * lax.rsqrt(step + step[leader])
        # An arm changes the decision where it meets the other's mean, so the noise there counts.
        noise = mean * (1 - mean)
        return cls(mean[leader] - mean, z, noise[leader] * step**2, noise * step[leader] ** 2, step)

    @classmethod
    def normal(cls, beliefs: Beliefs, leader: Array, noise_var: float | Array) -> "GapStats":
        uncertainty = noise_var / beliefs.weight
        variance = uncertainty / (beliefs.weight + 1)
        gap = beliefs.mean[leader] - beliefs.mean
        z = gap * lax.rsqrt(uncertainty + uncertainty[leader])
        return cls(gap, z, variance, variance[leader], jnp.sqrt(2 * math.pi * variance))


def twice_arcsin(sine: Array) -> Array:
    """From two terms of its series."""
    return 2 * sine * (1 + sine * sine / 6)


class LabelValuation(Component):
    """The constants of the formula above. `python -m benchmarks.refit` fits the last three."""

    thrift: NonNegative = 1.0
    log_scale: Finite = -0.12
    z_decay: NonNegative = 0.51
    leader_weight: NonNegative = 0.89


def label_gain(valuation: LabelValuation, stats: GapStats, leader: Array, steps: Array) -> Array:
    """`[arms]`, what each arm's next label is expected to add to the reward of so many steps."""
    gap, z, own_variance, leader_variance, step_size = stats
    is_leader = jnp.arange(len(gap), dtype=leader.dtype) == leader
    scale = steps * jnp.exp(valuation.log_scale - valuation.z_decay * z * z)
    of_rival = scale * own_variance / (4 * gap + step_size)
    # The leader's label is valued against the rival that makes it worth most.
    of_leader = jnp.where(is_leader, 0, scale * leader_variance / (4 * gap + step_size[leader]))
    return jnp.where(is_leader, valuation.leader_weight * jnp.max(of_leader), of_rival)


def label_value(valuation: LabelValuation, stats: GapStats, leader: Array, steps: Array) -> Array:
    """`label_gain`, less the reward given up by playing that arm."""
    return label_gain(valuation, stats, leader, steps) - stats.gap


def check_prior_keys(policy: Component, problem: Problem) -> None:
    """Refuse a Beta prior for real rewards, and a normal one for the others."""
    beta, normal = ("prior_a", "prior_b"), ("prior_mean", "prior_var", "noise_var")
    used, unused = (normal, beta) if problem.rewards == "real" else (beta, normal)
    for name in unused:
        if getattr(policy, name) is not None:
            raise InputError(
                f"{name} does not apply to {problem.rewards} rewards; they take {', '.join(used)}"
            )


class DelayParameters(NamedTuple):
    """`delay_weight` and `urgency_power`, which a subclass may replace by overriding `haste`."""

    lateness: float
    mixing: float


class VoI(LabelValuation, BayesianPolicy):
    """Buy the label that is worth most while it is worth its cost; then play the best arm.

    Rewards within [0, 1] get Beta(`prior_a`, `prior_b`) beliefs, by default the problem's. Real
    rewards get Normal(`prior_mean`, `prior_var`) beliefs, by default flat, and the problem's
    `noise_var`. `pilot_labels` and `pilot_rewards` add each arm's earlier labels and their total.
    A label must be worth `thrift` times its cost. Under `[labels]` it also chooses the source,
    and how many labels to order before it waits for them.

    Its fitted constants are:

        log_scale, z_decay: a label's value has the factor exp(log_scale − z_decay·z²), where the
            arm is z standard deviations behind the leader.
        leader_weight: multiplies the value of a label of the leader.
        delay_weight, rounds_power: with r orders left and U steps after a label arrives, the
            urgency is u = min(1, 1/r^rounds_power + delay_weight·delay/U).
        urgency_power: the share u^urgency_power of a label is valued as if none could follow it.

    >>> VoI(prior_a=2.0, prior_b=78.0, pilot_labels=[400, 400], pilot_rewards=[9, 13]).thrift
    1.0
    """

    prior_mean: Finite | None = None
    prior_var: Positive | None = None
    noise_var: Positive | None = None
    delay_weight: NonNegative = 4.0
    urgency_power: Positive = 0.125
    rounds_power: Annotated[int, Interval(ge=1, le=4)] = static(2)

    def check(self, problem: Problem) -> None:
        super().check(with_fields(problem, labels=None))  # it allows for every key
        check_prior_keys(self, problem)
        if (self.prior_mean is None) != (self.prior_var is None):
            raise InputError("give prior_mean and prior_var together")

    def prior(self, problem: Problem) -> tuple[float, float]:
        if problem.rewards != "real":
            return super().prior(problem)
        if self.prior_mean is None or self.prior_var is None:
            return 0.0, 0.0
        weight = self.reward_variance(problem) / self.prior_var
        return weight * self.prior_mean, weight

    def reward_variance(self, problem: Problem) -> float:
        return problem.noise_var if self.noise_var is None else self.noise_var

    @property
    def haste(self) -> DelayParameters:
        return DelayParameters(self.delay_weight, self.urgency_power)

    def init(self, problem: Problem) -> ArmStats:
        return super().init(problem)._replace(idle=None if problem.labels is None else jnp.int32(0))

    def step(self, state: ArmStats, key: Array, obs: Obs) -> tuple[ArmStats, Array, Array]:
        beliefs = self.beliefs(state, obs.problem)
        leader = obs.argmax(beliefs.mean).astype(jnp.uint32)
        if state.idle is not None:
            action, source = _choose_label(self, state, beliefs, leader, obs)
            waits = jnp.any(obs.outstanding > 0) & ~source.astype(bool)
            return state._replace(idle=jnp.where(waits, state.idle + 1, 0)), action, source
        value = label_value(self, self._gap_stats(beliefs, leader, obs), leader, obs.remaining)
        if obs.problem.rewards == "real":
            # A flat prior puts no bound on what an arm's first label could be worth.
            unseen = beliefs.weight == 0
            value = jnp.where(unseen.any(), -jnp.inf, value)
            value = jnp.where(unseen & (obs.remaining > 0), jnp.inf, value)
        label = jnp.max(value) > self.thrift * obs.cost
        return state, jnp.where(label, obs.argmax(value), leader.astype(jnp.int32)), label

    def _gap_stats(self, beliefs: Beliefs, leader: Array, obs: Obs) -> GapStats:
        if obs.problem.rewards == "real":
            return GapStats.normal(beliefs, leader, self.reward_variance(obs.problem))
        return GapStats.beta(beliefs, leader)

    def regret_constant(self, obs: Obs, printed: bool) -> Array:
        # It has no bound of its own, so Fixed-N buys as many labels as it would over UCB.
        return UCB().regret_constant(obs, printed)


# Under `[labels]`. Arrays are `[sources, arms]`, or broadcast to that, unless they say otherwise.


class StandardisedArms(NamedTuple):
    """The `[arms]` beliefs, on a scale where an exact label has variance 1.

    `behind` is the distance from the leader, and `noise` a label's variance in rewards where an
    arm meets its `opponent`: the leader, or for the leader the closest rival.
    """

    behind: Array
    variance: Array
    weight: Array
    noise: Array
    opponent: Array

    @classmethod
    def of(
        cls, policy: VoI, beliefs: Beliefs, z: Array, leader: Array, obs: Obs
    ) -> "StandardisedArms":
        if obs.problem.rewards == "real":
            variance = 1 / beliefs.weight
            noise = jnp.full_like(variance, policy.reward_variance(obs.problem))
        else:
            variance = 1 / (beliefs.weight + 1)
            noise = jnp.maximum(beliefs.mean * (1 - beliefs.mean), 0)
        is_leader = jnp.arange(obs.problem.arms, dtype=leader.dtype) == leader
        closest = obs.argmax(jnp.where(is_leader, -jnp.inf, -z)).astype(leader.dtype)
        opponent = jnp.where(is_leader, closest, leader)
        behind = z * jnp.sqrt(variance + variance[leader])
        return cls(behind, variance, beliefs.weight, noise[opponent], opponent)

    def preposterior_variance(self, labels: Array) -> Array:
        """The variance by which so many exact labels move each mean."""
        return self.variance * labels / (self.weight + labels)

    def value_of_perfect_information(self) -> Array:
        """The regret of a step that would be saved by knowing both an arm and its opponent."""
        distance = jnp.abs(self.behind - self.behind[self.opponent])
        deviation = jnp.sqrt(self.variance + self.variance[self.opponent])
        return jnp.sqrt(self.noise) * expected_excess(distance, deviation)

    def gain(self, labels: Array) -> Array:
        """By how much `[arms]` exact labels are expected to raise the reward of a step."""
        own = Normal(-self.behind, self.preposterior_variance(labels))
        best = own.larger(own.best_of_the_others())
        return jnp.sqrt(jnp.mean(self.noise)) * best.mean[0]

    def last_gain(self, quality: Array, labels: Array, threshold: Normal) -> Array:
        """What one label of this `quality` adds to `gain` after `labels`, if no more may follow.

        An arm must cross `threshold` to change the decision. A few labels seldom get it there, so
        the order is taken to be at least the one that gains most per label.
        """
        distance, rival = jnp.abs(threshold.mean + self.behind), self.variance[self.opponent]
        z = distance * lax.rsqrt(self.variance + rival)
        growth = z * (z + 1) / 2
        labels = jnp.maximum(labels, growth * self.weight)
        variance = self.preposterior_variance(labels)
        variance += jnp.maximum(threshold.variance, rival * growth / (1 + growth))
        after = (self.weight + labels)[None]
        own = (self.variance * self.weight)[None] / after * quality / (after + quality)
        # A quarter of its own variance makes this exact for a single label at a tie.
        variance = variance[None] + own / 4 + TINIER
        density = jnp.exp(-jnp.square(distance)[None] / (2 * variance))
        density *= lax.rsqrt(2 * math.pi * variance)
        return jnp.sqrt(self.noise)[None] * own / 2 * density


class Offers(NamedTuple):
    """The next label of each arm from each source.

    Attributes:
        quality: its worth in exact labels.
        arrives: the probability that it is not lost.
        useful: the expected number of steps after it arrives.
        urgency: from 0, where waiting for labels costs nothing, to 1, where nothing can be
            ordered after them.
        stretch: the size of a last order, as a multiple of the labels that are `outstanding`.
    """

    price: Array
    quality: Array
    arrives: Array
    useful: Array
    urgency: Array
    stretch: Array
    outstanding: Array

    @classmethod
    def of(cls, policy: VoI, state: ArmStats, arms: StandardisedArms, obs: Obs) -> "Offers":
        terms, useful = sources.terms(obs.problem), sources.useful_steps(obs)
        # Under a Beta belief, the mean of θ(1 − θ) is below its value at the mean.
        noise = (arms.noise * arms.variance * arms.weight)[None] + TINIER
        orders = sources.orders(obs)
        scarcity = 1 / orders.left.astype(float) ** policy.rounds_power if orders else 0.0

        def urgency(delay: Array) -> Array:
            lateness = policy.haste.lateness * delay / (useful + TINIER)
            return jnp.minimum(scarcity + lateness, 1)[:, None]

        quality = noise / (noise + sources.noise_moments(obs.problem).added[:, None])
        outstanding = jnp.asarray(obs.outstanding_by_source, float)
        if terms.bias_sd is not None:  # what n·trust(n) gains by one more label
            now, then = (policy.trust(state, obs.problem, outstanding + n) for n in (0, 1))
            quality *= now * then
        return cls(
            price=policy.thrift * obs.cost * terms.prices,
            quality=quality,
            arrives=1 - terms.lost[:, None],
            useful=useful[:, None],
            urgency=urgency(sources.mean_delay(obs)),
            stretch=lax.rsqrt(
                urgency(sources.remaining_delay(obs, jnp.asarray(state.idle))) + 1e-12
            ),
            outstanding=outstanding,
        )

    def expected_labels(self, stretched: bool = False) -> Array:
        """`[arms]`, the outstanding labels' worth in exact labels."""
        labels = self.outstanding * self.quality * self.arrives
        return jnp.sum(labels * self.stretch if stretched else labels, axis=0)


def _profits(
    policy: VoI, stats: GapStats, leader: Array, arms: StandardisedArms, offers: Offers
) -> Array:
    """What each source's next label of each arm is worth, less its price and the reward forgone."""

    def sequential_gain(quality: Array) -> Array:
        share = quality * (arms.weight + 1) / (arms.weight + quality)
        weaker = stats._replace(
            own_variance=stats.own_variance * share,
            leader_variance=stats.leader_variance * share[leader],
            step_size=stats.step_size * jnp.sqrt(share),
        )
        return label_gain(policy, weaker, leader, jnp.ones(()))

    zeros = jnp.zeros_like(arms.weight)
    as_last = arms.last_gain(offers.quality, zeros, Normal(-arms.behind[arms.opponent], zeros))
    mix = jnp.where(offers.urgency > 0, offers.urgency**policy.haste.mixing, 0)
    gain = mix * as_last + (1 - mix) * jax.vmap(sequential_gain)(offers.quality)

    expected = offers.expected_labels(stretched=True)
    threshold = Normal(-arms.behind, arms.preposterior_variance(expected)).best_of_the_others()
    left = jnp.minimum(arms.last_gain(offers.quality, expected, threshold) / (as_last + TINIER), 1)
    gain *= jnp.where(jnp.any(expected > 0), left, 1)
    return offers.useful * offers.arrives * gain - stats.gap[None] - offers.price


def _source_scores(gap: Array, arms: StandardisedArms, offers: Offers, in_orders: bool) -> Array:
    """Higher for the source that is better to learn about an arm from. Only their order matters.

    A step spent on a weak label also costs the regret that a better one would have ended sooner.
    """
    weight, regret = arms.weight[None], arms.value_of_perfect_information()[None]
    labels = offers.arrives * offers.quality
    cost = 2 * weight * (offers.price + gap[None] + regret) / (labels + TINIER)
    benefit = offers.useful * regret / 2
    if in_orders:  # the root of a whole order's profit, as it is as slow as its slowest label
        return jnp.sqrt(benefit) - jnp.sqrt(cost)
    return benefit - cost * jnp.square(1 + offers.expected_labels()[None] / weight)


def _minimax_order(arms: StandardisedArms, offers: Offers) -> Array:
    """How many exact labels' worth a last order should hold of an arm under a flat prior.

    Against the worst gap, n of each of two arms leave a regret of 0.24σ/√n a step. The price is
    raised so that free labels do not fill the horizon.
    """
    deviation = jnp.sqrt(arms.noise)[None]
    time = deviation * len(arms.noise) ** 1.5 * lax.rsqrt(offers.useful + 1)
    price = (offers.price + time) / (offers.quality * offers.arrives)
    return jnp.asarray((0.06 * offers.useful * deviation / price) ** (2 / 3))


def _choose_label(
    policy: VoI, state: ArmStats, beliefs: Beliefs, leader: Array, obs: Obs
) -> tuple[Array, Array]:
    """The arm to play, and the label: 0 or a source if there are several, else whether to buy."""
    # Under a flat prior, an arm with no label yet counts as tied with the leader on one label.
    unseen = beliefs.weight == 0
    tie = jnp.where(unseen[leader], 0, beliefs.mean[leader])
    beliefs = Beliefs(jnp.where(unseen, tie, beliefs.mean), jnp.where(unseen, 1, beliefs.weight))
    stats = policy._gap_stats(beliefs, leader, obs)
    arms = StandardisedArms.of(policy, beliefs, stats.z, leader, obs)
    offers = Offers.of(policy, state, arms, obs)

    orders, delay_cost = sources.orders(obs), jnp.zeros((1, 1))
    if orders:  # the open order leaves one step later, and arrives with its slowest label
        in_order = jnp.any(offers.outstanding > 0, axis=1, keepdims=True)
        slowest = jnp.min(jnp.where(in_order, offers.useful, obs.remaining))
        offers = offers._replace(useful=jnp.minimum(offers.useful, slowest))
        delay_cost = arms.gain(offers.expected_labels()) * (1 + slowest - offers.useful)
        delay_cost = jnp.where(in_order.any(), delay_cost, 0)
    profits = _profits(policy, stats, leader, arms, offers) - delay_cost
    pays = (profits > 0) & (obs.problem.arms > 1)
    if obs.problem.rewards == "real":
        expected = offers.expected_labels(stretched=True)[None]
        too_few = (expected == 0) | (expected < _minimax_order(arms, offers))
        first = unseen[None] & too_few & (offers.useful > 0)
        pays = jnp.where(first.any(), first, pays & ~unseen[None])
        profits = jnp.where(first.any(), -expected, profits)

    profits, label = jnp.where(pays, profits, -jnp.inf), pays.any()
    if orders:  # a new order waits until the last is in
        label &= (orders.left > 0) & (orders.size == jnp.sum(obs.outstanding, dtype=jnp.int32))
    if len(profits) == 1:
        return jnp.where(label, obs.argmax(profits[0]), leader.astype(jnp.int32)), label
    scores = _source_scores(stats.gap, arms, offers, bool(orders))
    source = jnp.argmax(jnp.where(pays, scores, -jnp.inf), axis=0).astype(jnp.int32)
    arm = obs.argmax(jnp.max(profits, axis=0))
    return jnp.where(label, arm, leader.astype(jnp.int32)), jnp.where(label, source[arm] + 1, 0)
