"""What a label is worth under `[labels]`, derived in docs/design/value-of-a-label.md.

Arrays are `[sources, arms]`, or broadcast to that.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Obs
from bwcro_jax.policies import sellers
from bwcro_jax.policies.k_armed.label_value import Contest, label_gain
from bwcro_jax.policies.numerics.normal import Normal, expected_excess

TINY = 1e-30


class Haste(NamedTuple):
    """How much lateness counts towards urgency, and the power that mixes the two valuations."""

    lateness: float
    mixing: float


# From `python -m benchmarks.fit_orders`.
CHOSEN = Haste(lateness=2.0, mixing=0.125)


class Standing(NamedTuple):
    """The arms, on a scale where an exact label has variance 1. All `[arms]`.

    `behind` is the distance from the leader, and `noise` a label's variance in rewards where an
    arm meets its `opponent`: the leader, or for the leader the closest rival.
    """

    behind: Array
    variance: Array
    weight: Array
    noise: Array
    opponent: Array

    def moved(self, labels: Array) -> Array:
        """The variance by which so many exact labels move each mean."""
        return self.variance * labels / (self.weight + labels)

    def shortfall(self) -> Array:
        """The regret of a step that would be saved by knowing both an arm and its opponent."""
        distance = jnp.abs(self.behind - self.behind[self.opponent])
        deviation = jnp.sqrt(self.variance + self.variance[self.opponent])
        return jnp.sqrt(self.noise) * expected_excess(distance, deviation)

    def gain(self, labels: Array) -> Array:
        """By how much `[arms]` exact labels are expected to raise the reward of a step."""
        own = Normal(-self.behind, self.moved(labels))
        best = own.larger(own.best_of_the_others())
        return jnp.sqrt(jnp.mean(self.noise)) * best.mean[0]

    def last_gain(self, quality: Array, labels: Array, bar: Normal) -> Array:
        """What one label of this `quality` adds to `gain` after `labels`, if no more may follow.

        An arm must cross `bar` to change the decision. A few labels seldom get it there, so the
        order is taken to be at least the one that gains most per label.
        """
        distance, rival = jnp.abs(bar.mean + self.behind), self.variance[self.opponent]
        z = distance * lax.rsqrt(self.variance + rival)
        growth = z * (z + 1) / 2
        labels = jnp.maximum(labels, growth * self.weight)
        moved = self.moved(labels) + jnp.maximum(bar.variance, rival * growth / (1 + growth))
        after = (self.weight + labels)[None]
        own = (self.variance * self.weight)[None] / after * quality / (after + quality)
        # A quarter of its own variance makes this exact for a single label at a tie.
        moved = moved[None] + own / 4 + TINY
        density = jnp.exp(-jnp.square(distance)[None] / (2 * moved)) * lax.rsqrt(
            2 * math.pi * moved
        )
        return jnp.sqrt(self.noise)[None] * own / 2 * density


class Market(NamedTuple):
    """A label's `price`, its `quality` in exact labels, and the chance that it `arrives`.

    It helps on `useful` steps. `urgency` runs from 0, where waiting for labels costs nothing, to
    1, where nothing can be ordered after them.
    """

    price: Array
    quality: Array
    arrives: Array
    useful: Array
    urgency: Array
    outstanding: Array

    @classmethod
    def of(cls, obs: Obs, standing: Standing, thrift: float, haste: Haste) -> "Market":
        assert obs.outstanding_by_source is not None
        terms, useful = sellers.terms(obs.problem), sellers.useful_steps(obs)
        # Under a Beta belief, the mean of θ(1 − θ) is below its value at the mean.
        noise = (standing.noise * standing.variance * standing.weight)[None] + TINY
        urgency = haste.lateness * sellers.lateness(obs) / (useful + TINY)
        if obs.orders_left is not None:
            urgency += 1 / jnp.square(obs.orders_left.astype(float))
        return cls(
            price=thrift * obs.cost * terms.prices,
            quality=noise / (noise + sellers.Errors.of(obs.problem).added[:, None]),
            arrives=1 - terms.lost[:, None],
            useful=useful[:, None],
            urgency=jnp.minimum(urgency, 1)[:, None],
            outstanding=obs.outstanding_by_source.astype(float),
        )

    def coming(self, stretched: bool = False) -> Array:
        """`[arms]`, the exact labels' worth that is on its way.

        Stretched by 1/√urgency, it is the last order to which this one is in proportion.
        """
        labels = self.outstanding * self.quality * self.arrives
        return jnp.sum(labels * lax.rsqrt(self.urgency + 1e-12) if stretched else labels, axis=0)


def profits(
    contest: Contest, leader: Array, standing: Standing, market: Market, haste: Haste
) -> Array:
    """What each source's next label of each arm is worth, less its price and the reward forgone."""

    def with_more_to_follow(quality: Array) -> Array:
        share = quality * (standing.weight + 1) / (standing.weight + quality)
        weaker = contest._replace(
            own_variance=contest.own_variance * share,
            leader_variance=contest.leader_variance * share[leader],
            stride=contest.stride * jnp.sqrt(share),
        )
        return label_gain(weaker, leader, jnp.ones(()))

    nothing = jnp.zeros_like(standing.weight)
    opponent = Normal(-standing.behind[standing.opponent], nothing)
    as_the_last = standing.last_gain(market.quality, nothing, opponent)
    mix = jnp.where(market.urgency > 0, market.urgency**haste.mixing, 0)
    gain = mix * as_the_last + (1 - mix) * jax.vmap(with_more_to_follow)(market.quality)

    coming = market.coming(stretched=True)
    bar = Normal(-standing.behind, standing.moved(coming)).best_of_the_others()
    left = jnp.minimum(standing.last_gain(market.quality, coming, bar) / (as_the_last + TINY), 1)
    gain *= jnp.where(jnp.any(coming > 0), left, 1)
    return market.useful * market.arrives * gain - contest.gap[None] - market.price


def appeal(gap: Array, standing: Standing, market: Market, in_orders: bool) -> Array:
    """Higher for the source that is better to learn about an arm from. It ranks, and is no worth.

    A step spent on a weak label also costs the regret that a better one would have ended sooner.
    """
    weight, shortfall = standing.weight[None], standing.shortfall()[None]
    labels = market.arrives * market.quality
    outlay = 2 * weight * (market.price + gap[None] + shortfall) / (labels + TINY)
    stake = market.useful * shortfall / 2
    if in_orders:  # the root of a whole order's profit, as it is as slow as its slowest label
        return jnp.sqrt(stake) - jnp.sqrt(outlay)
    return stake - outlay * jnp.square(1 + market.coming()[None] / weight)


def first_labels(standing: Standing, market: Market) -> Array:
    """How many exact labels' worth a last order should hold of an arm under a flat prior.

    Against the worst gap, n of each of two arms leave a regret of 0.24σ/√n a step. The price is
    raised so that free labels do not fill the horizon.
    """
    deviation = jnp.sqrt(standing.noise)[None]
    time = deviation * len(standing.noise) ** 1.5 * lax.rsqrt(market.useful + 1)
    price = (market.price + time) / (market.quality * market.arrives)
    return jnp.asarray((0.06 * market.useful * deviation / price) ** (2 / 3))
