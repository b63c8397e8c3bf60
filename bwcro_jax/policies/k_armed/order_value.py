"""What a label is worth under `[labels]`, derived in docs/design/value-of-a-label.md.

Arrays are `[sources, arms]`, or broadcast to that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Obs
from bwcro_jax.policies import sellers
from bwcro_jax.policies.k_armed.label_value import Contest, label_gain
from bwcro_jax.policies.k_armed.standing import TINY, Standing
from bwcro_jax.policies.numerics.normal import Normal


class Haste(NamedTuple):
    """How much lateness counts towards urgency, and the power that mixes the two valuations."""

    lateness: float
    mixing: float


# From `python -m benchmarks.fit_orders`.
CHOSEN = Haste(lateness=4.0, mixing=0.125)


class Buyer(NamedTuple):
    """`voi`'s settings, and the steps for which it has waited since it last bought a label."""

    thrift: float
    haste: Haste
    idle: Array


class Market(NamedTuple):
    """A label's `price`, its `quality` in exact labels, and the chance that it `arrives`.

    It helps on `useful` steps. `urgency` runs from 0, where waiting for labels costs nothing, to
    1, where nothing can be ordered after them. `stretch` times the `outstanding` labels is the
    last order to which they are in proportion.
    """

    price: Array
    quality: Array
    arrives: Array
    useful: Array
    urgency: Array
    stretch: Array
    outstanding: Array

    @classmethod
    def of(cls, obs: Obs, standing: Standing, buyer: Buyer) -> "Market":
        assert obs.outstanding_by_source is not None
        terms, useful = sellers.terms(obs.problem), sellers.useful_steps(obs)
        # Under a Beta belief, the mean of θ(1 − θ) is below its value at the mean.
        noise = (standing.noise * standing.variance * standing.weight)[None] + TINY
        few = 0.0 if obs.orders_left is None else 1 / jnp.square(obs.orders_left.astype(float))

        def urgency(wait: Array) -> Array:
            return jnp.minimum(few + buyer.haste.lateness * wait / (useful + TINY), 1)[:, None]

        return cls(
            price=buyer.thrift * obs.cost * terms.prices,
            quality=noise / (noise + sellers.Errors.of(obs.problem).added[:, None]),
            arrives=1 - terms.lost[:, None],
            useful=useful[:, None],
            urgency=urgency(sellers.lateness(obs)),
            stretch=lax.rsqrt(urgency(sellers.wait(obs, buyer.idle)) + 1e-12),
            outstanding=obs.outstanding_by_source.astype(float),
        )

    def coming(self, stretched: bool = False) -> Array:
        """`[arms]`, the exact labels' worth that is on its way."""
        labels = self.outstanding * self.quality * self.arrives
        return jnp.sum(labels * self.stretch if stretched else labels, axis=0)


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
