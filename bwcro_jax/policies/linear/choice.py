"""Which label `linear_voi` buys on a step, once it knows what each would teach."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Obs
from bwcro_jax.policies import sellers
from bwcro_jax.policies.linear.pipeline import Pipeline
from bwcro_jax.policies.linear.stakes import TINY, Stakes


class Appraisal(NamedTuple):
    """One step's contexts, seen by the posterior that the outstanding labels will leave.

    Attributes:
        signals: `[arms]`, xᵀΣ⁻¹x.
        leverage: `[arms]`, xᵀΣ⁻¹HΣ⁻¹x.
        gain: what the outstanding labels will add to the reward of a step.
    """

    stakes: Stakes
    signals: Array
    leverage: Array
    gain: Array

    def falls(self, noise_var: Array, quality: Array | float = 1.0) -> Array:
        """`[arms]`. A label on x takes σ²·Σ⁻¹x xᵀΣ⁻¹/(1/quality + xᵀΣ⁻¹x) off the covariance."""
        return noise_var / (1 / quality + self.signals) * self.leverage / 2


class Choice(NamedTuple):
    """The most profitable label of a step, and whether it is bought. All scalars."""

    arm: Array
    buys: Array
    profit: Array
    price: Array
    fall: Array


def _best(obs: Obs, profits: Array, prices: Array, falls: Array) -> Choice:
    arm = obs.argmax(profits)
    profit, price, fall = (row[arm.astype(jnp.uint32)] for row in (profits, prices, falls))
    return Choice(arm, profit > 0, profit, price, fall)


def instant_choice(
    appraisal: Appraisal, obs: Obs, gaps: Array, noise_var: Array, discount: Array
) -> Choice:
    falls, prices = appraisal.falls(noise_var), obs.cost + gaps
    return _best(obs, obs.remaining * falls / discount - prices, prices, falls)


def planned_choice(
    appraisal: Appraisal,
    obs: Obs,
    gaps: Array,
    noise_var: Array,
    discount: Array,
    pipeline: Pipeline,
) -> tuple[Choice, Pipeline]:
    """Under `[labels]`. The pipeline comes back with the chosen source as the credited one."""
    terms, useful, order = sellers.terms(obs.problem), sellers.useful_steps(obs), pipeline.order
    falls = jnp.stack([appraisal.falls(noise_var, quality) for quality in pipeline.quality])
    falls, prices = falls * (1 - terms.lost[:, None]), obs.cost * terms.prices + gaps[None]
    # No later label makes up for the steps that a slow source loses, so they are not discounted.
    lost_steps = jnp.max(useful) - useful if order is None else jnp.zeros_like(useful)
    profits = (
        (useful + lost_steps)[:, None] * falls / discount - lost_steps[:, None] * falls - prices
    )
    if order is None:
        source = jnp.argmax(jnp.max(profits, axis=1)).astype(jnp.uint32)
        choice = _best(obs, profits[source], prices[source], falls[source])
        return choice, pipeline._replace(credited=source)

    assert obs.orders_left is not None and obs.order_size is not None
    each = [_best(obs, *rows) for rows in zip(profits, prices, falls, strict=True)]
    best = Choice(*map(jnp.stack, zip(*each, strict=True)))
    order = order.averaged(best.fall, best.price, obs.t)
    order, goes_on = order.revised(obs, useful, appraisal.stakes.regret, appraisal.gain)
    choice = Choice(*(row[order.source] for row in best))
    buys = jnp.where(obs.order_size > 0, goes_on, choice.buys) & (obs.orders_left > 0)
    # A running mean lags, so it is told how this label narrows the posterior: a fall goes as P².
    signal = pipeline.quality[order.source] * appraisal.signals[choice.arm.astype(jnp.uint32)]
    narrowing = jnp.where(buys, 1 - signal / (1 + signal) / obs.problem.dim, 1)
    order = order._replace(fall=order.fall * jnp.square(narrowing))
    # The discount reads a profit as a purchase.
    profit = jnp.where(buys, jnp.maximum(choice.profit, TINY), 0)
    return choice._replace(buys=buys, profit=profit), pipeline._replace(
        credited=order.source, order=order
    )
