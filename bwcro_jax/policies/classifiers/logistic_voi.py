"""Value-of-information labelling for a classifier. docs/design/classifiers.md derives the rule."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Obs, Problem
from bwcro_jax.policies.classifiers.classifier import Classifier, Model, features
from bwcro_jax.policies.classifiers.evidence import Forecast, forecast, terms_of
from bwcro_jax.policies.classifiers.fit import Belief
from bwcro_jax.policies.classifiers.margin import margin_of
from bwcro_jax.policies.classifiers.repeats import Repeats
from bwcro_jax.policies.classifiers.softmax import TINY
from bwcro_jax.policies.classifiers.stakes import Stakes, averaging_rate

_OPTIMISM = 3.0  # looking one label ahead undervalues it
_ROWS_BEFORE_AN_ORDER = 32  # an order's size rests on the stakes, so they are measured first


class Pace(NamedTuple):
    """How fast labels teach, as shares of the regret that one of them removes.

    Attributes:
        bought: the share of a label that was lately bought.
        offered: `[sources]`, the share of a label on an average row.
    """

    bought: Array
    offered: Array


class VoIState(NamedTuple):
    model: Model
    stakes: Stakes
    repeats: Repeats
    pace: Pace


class LogisticVoI(Classifier[VoIState]):
    """Answer by expected payoff, and buy a label when its expected future gain exceeds its price.

    It chooses among sources, and allows for late, wrong, lost and outstanding labels. Where a label
    tells only the reward, it may give another answer than the best, to learn more.

    >>> LogisticVoI().prior_var is None
    True
    """

    def init(self, problem: Problem) -> VoIState:
        model, zero = self.first_model(problem), jnp.zeros(())
        pace = Pace(zero, jnp.zeros_like(terms_of(problem).lost))
        return VoIState(model, Stakes.empty(*model.fit.weights.shape), Repeats.empty(), pace)

    def step(self, state: VoIState, key: Array, obs: Obs) -> tuple[VoIState, Array, Array]:
        model, pace, row = self.maintained(state.model, obs.t), state.pace, features(obs)
        terms, payoffs = terms_of(obs.problem), jnp.asarray(obs.problem.payoffs, float)
        belief = model.fit.belief(row)
        log_chances, values = belief.log_chances, model.values(obs)

        # All `[sources, arms]`. The stakes are those of earlier rows, and stand for later ones.
        reports = forecast(obs.problem, log_chances)
        on_others = reports.information @ state.stakes.falls(belief)
        falls = _relevance(jnp.exp(log_chances), payoffs) * on_others
        falls += state.repeats.rate * gain_on_return(belief, reports, payoffs)
        shares = _OPTIMISM * (1 - terms.lost)[:, None] * falls / (state.stakes.regret + TINY)
        shares = jnp.broadcast_to(shares, terms.prices.shape)
        prices = obs.cost * terms.prices + (jnp.max(values) - values)[None]
        # Regret goes as 1/information, and a label's share of it likewise.
        waiting = jnp.sum(obs.outstanding).astype(float)
        promised, crowded = 1 + pace.bought * waiting, 1 + pace.bought * _alike_outstanding(obs)
        regret = state.stakes.regret / promised
        at_stake = regret * jnp.maximum(obs.remaining - terms.delay, 0)
        profits = at_stake[:, None] * shares / crowded[None] - prices

        arm = obs.argmax(jnp.max(profits, axis=0)).astype(jnp.uint32)
        source = jnp.argmax(profits[:, arm])
        buy, share = profits[source, arm] > 0, shares[source, arm]
        if obs.orders_left is not None and obs.order_size is not None:
            typical = obs.cost * jnp.mean(terms.prices, axis=1)
            wanted, seller = _labels_wanted(pace.offered / promised, at_stake, typical)
            batched = wanted + obs.order_size.astype(float) > obs.orders_left.astype(float)
            buy = (obs.orders_left > 0) & jnp.where(batched, _fills_order(obs, wanted), buy)
            source = jnp.where(batched, seller, source)
            arm = obs.argmax(profits[source]).astype(jnp.uint32)
            share = shares[source, arm]

        rate = averaging_rate(obs.t)
        pace = Pace(
            jnp.where(buy, _towards(pace.bought, share, 1 / (waiting + 1)), pace.bought),
            _towards(pace.offered, shares[:, arm], rate),
        )
        stakes = state.stakes.add(row, belief, payoffs)
        action = jnp.where(buy, arm.astype(jnp.int32), obs.argmax(values))
        label = buy if len(terms.lost) == 1 else jnp.where(buy, source + 1, 0)
        return VoIState(model, stakes, state.repeats.add(row), pace), action, label

    def update(self, state: VoIState, action: Array, reward: Array) -> VoIState:
        return state._replace(model=state.model.learn(self._feedback_with(action, reward)))

    def greedy(self, state: VoIState, obs: Obs) -> Array:
        return obs.argmax(state.model.values(obs))


def _relevance(chances: Array, payoffs: Array) -> Array:
    """No real table is quite logistic, so a label far from a boundary says less about it."""
    return jnp.square(1 - margin_of(chances, payoffs, jnp.argmax(chances @ payoffs)))


def gain_on_return(belief: Belief, reports: Forecast, payoffs: Array) -> Array:
    """`[sources, arms]`: the expected gain on this very row, from answering it after its label."""
    log_chances, reach = belief.log_chances, jnp.square(belief.sharpness) * belief.variances
    moved = log_chances[None, None, None] + reach[None, None, None] * reports.changes
    values = jax.nn.softmax(moved) @ payoffs
    answer = jnp.arange(payoffs.shape[1]) == jnp.argmax(jnp.exp(log_chances) @ payoffs)
    return jnp.vecdot(reports.odds, jnp.max(values, axis=-1) - values @ answer.astype(float))


def _alike_outstanding(obs: Obs) -> Array:
    """`[arms]`, the labels on their way that teach what one of this arm would.

    A reward tells mostly of its own arm, so a batch of them is spread over the arms.
    """
    arms, own = obs.problem.arms, obs.outstanding.astype(float)
    return arms * own if obs.problem.reveals == "reward" else jnp.full(arms, jnp.sum(own))


def _towards(old: Array, new: Array, rate: Array) -> Array:
    return old + rate * (new - old)


def _labels_wanted(shares: Array, at_stake: Array, prices: Array) -> tuple[Array, Array]:
    """The n that minimises at_stake/(1 + n·share) + n·price, at the source where that is least."""
    growth = jnp.maximum(jnp.sqrt(at_stake * shares / (prices + TINY)), 1)
    counts = (growth - 1) / (shares + TINY)
    best = jnp.argmax(at_stake * (1 - 1 / growth) - counts * prices)
    return counts[best], best


def _fills_order(obs: Obs, wanted: Array) -> Array:
    """Skipping a row would send the order, so take every row until it has its part of `wanted`."""
    assert obs.order_size is not None
    assert obs.orders_left is not None
    size, later = obs.order_size.astype(float), obs.orders_left.astype(float) - 1
    measured = obs.t > jnp.minimum(_ROWS_BEFORE_AN_ORDER, obs.horizon // _ROWS_BEFORE_AN_ORDER)
    may_open = measured & (jnp.sum(obs.outstanding) == 0)
    return (wanted > size * later) & ((size > 0) | may_open)
