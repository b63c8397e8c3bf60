"""Value-of-information labelling for a linear model, derived in docs/design/value-of-a-label.md.

With the posterior N(μ̂, P), a label on the context x has

    profit(x) = (T − t) · fall(x) / Λ − c − gap(x),    fall(x) = xᵀP H P x / 2(σ² + xᵀPx).

H is the sensitivity of a greedy step's regret to P, and Λ ≥ 1 a discount for what later labels
could teach as well. Under `[labels]`, P includes the labels that are on their way.
"""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Feedback, Obs, Problem
from bwcro_jax.core.component import with_fields
from bwcro_jax.core.delivery import Orders
from bwcro_jax.core.labels import NoiseMoments
from bwcro_jax.policies import needs, sources
from bwcro_jax.policies.linear.base import PosteriorPolicy, Ridge
from bwcro_jax.policies.numerics.scalars import (
    TINY,
    averaging_rate,
    running_mean,
    softmax_temperature,
)

_STATED_NOISE_WEIGHT = 32  # in labels
_ORDER_WINDOW = 32  # steps, for the running mean of a label's value


class RegretModel(NamedTuple):
    """The expected `regret` of a greedy step, and its `[d, d]` sensitivity H to the posterior.

    Taking g gᵀ off the posterior's covariance lowers the regret by gᵀHg/2.
    """

    regret: Array
    sensitivity: Array

    @classmethod
    def of(cls, contexts: Array, gaps: Array, variance: Array, resolvable: Array) -> "RegretModel":
        """Of one step. Only arms that could become the best count, and only where they differ.

        `gaps` are the estimates' distances from the best. For the difference of two arms,
        `variance` is the posterior's, and `resolvable` is the part that further labels may resolve.
        """
        temperature = softmax_temperature(resolvable)
        odds = jnp.exp(-gaps / temperature)
        probabilities = odds / jnp.sum(odds)
        centred = contexts - (probabilities @ contexts)[None]
        weighted = centred * (probabilities / temperature)[:, None]
        return cls(_expected_gain(gaps, variance), jnp.tensordot(weighted, centred, (0, 0)))


def _expected_gain(gaps: Array, variance: Array) -> Array:
    """By how much the best estimate is expected to rise, if differences move with `variance`."""
    temperature = softmax_temperature(variance)
    return temperature * jnp.log(jnp.sum(jnp.exp(-gaps / temperature)))


class NoiseEstimate(NamedTuple):
    """The running estimate of σ², and how many labels it rests on."""

    variance: Array
    labels: Array

    def add(self, ridge: Ridge, reward: Array) -> "NoiseEstimate":
        """A residual has variance σ²·inflation. Where that is mostly prior, it counts little."""
        inflation = ridge.gain(ridge.played)[1]
        weight = 1 / jnp.square(inflation)
        labels = self.labels + weight
        error = jnp.square(ridge.prediction_error(reward)) / inflation - self.variance
        return NoiseEstimate(self.variance + error * weight / labels, labels)


class OrderState(NamedTuple):
    """An order takes every context that comes, so it is judged by `[sources]` running means.

    `fall` and `price` are those of a step's best label. `opening` is the logarithm of their
    ratio, times the useful steps, when the order was opened with `source` (from 0).
    """

    fall: Array
    price: Array
    opening: Array
    source: Array

    def best_source(self, useful: Array, regret: Array) -> Array:
        """That of the order with the most profit, of which this ranks the root.

        Each step of an order also puts off the end of the present `regret`.
        """
        labels = jnp.max(self.fall) / (self.fall + TINY)
        root = jnp.sqrt(useful * jnp.max(self.fall)) - jnp.sqrt(labels * (self.price + regret))
        return jnp.argmax(jnp.where(useful > 0, root, -jnp.inf)).astype(jnp.uint32)

    def revised(
        self, orders: Orders, useful: Array, regret: Array, gain: Array
    ) -> tuple["OrderState", Array]:
        """Also whether an open order should go on, though that puts off its `gain` by a step.

        With r orders left, each takes the ratio of value to price 1/r of the way down to 1, in
        logarithms. So orders grow geometrically, and the first, which is played blind, is short.
        """
        is_open = orders.size > 0
        source = jnp.where(is_open, self.source, self.best_source(useful, regret))
        price = self.price[source] + jnp.where(is_open, gain, 0)
        ratio = jnp.log(useful[source] * self.fall[source] + TINY) - jnp.log(price + TINY)
        opening = jnp.where(is_open, self.opening, jnp.maximum(ratio, 0))
        goes_on = ratio > opening * (1 - 1 / jnp.maximum(orders.left, 1).astype(float))
        return self._replace(opening=opening, source=source), goes_on


class Pipeline(NamedTuple):
    """A label's effect on the covariance is known when it is bought, so `root` has it already.

    Attributes:
        errors: of each source.
        quality: `[sources]`, a label's worth in labels of the first source.
        credited: the source, from 0, of the context that awaits its reward.
        root: `[d, d]`, that of the ridge once the outstanding labels are in.
        order: under `rounds`.
    """

    errors: NoiseMoments
    quality: Array
    credited: Array
    root: Array
    order: OrderState | None

    @classmethod
    def start(cls, problem: Problem, first_variance: Array, ridge: Ridge) -> "Pipeline":
        errors, first = sources.noise_moments(problem), jnp.uint32(0)
        quality = first_variance / (first_variance + errors.added - errors.added[0])
        zeros, in_orders = jnp.zeros_like(quality), problem.label_model.rounds is not None
        order = OrderState(zeros, zeros, zeros[0], first) if in_orders else None
        return cls(errors, quality, first, ridge.root, order)

    def expecting(self, ridge: Ridge, obs: Obs, arm: Array, buys: Array) -> "Pipeline":
        """With a label of `arm` on its way from the credited source, if it `buys` one."""
        labels = (self.quality * (1 - sources.terms(obs.problem).lost))[self.credited]
        context = jnp.sqrt(labels) * ridge.playing(obs, arm).played
        ahead = ridge._replace(root=self.root, residual=jnp.zeros_like(self.root), played=context)
        root = lax.cond(buys, lambda: ahead.add(ridge.baseline).root, lambda: self.root)
        return self._replace(root=root)

    def weighted(self, ridge: Ridge, reward: Array) -> tuple[Ridge, Array]:
        """The played context and its label, as unbiased and as noisy as the first source's."""
        errors = NoiseMoments(*(row[self.credited] for row in self.errors))
        scale = jnp.sqrt(self.quality[self.credited])
        surplus = errors.debias(reward) - ridge.baseline
        return ridge._replace(played=scale * ridge.played), ridge.baseline + scale * surplus


class LinearVoIState(NamedTuple):
    """`stakes` is a running mean over steps, `discount` is Λ, and `pipeline` serves `[labels]`."""

    ridge: Ridge
    stakes: RegretModel
    noise: NoiseEstimate
    discount: Array
    pipeline: Pipeline | None = None


class ContextStats(NamedTuple):
    """One step's contexts, under the posterior that the outstanding labels will leave.

    Attributes:
        gaps: `[arms]`, the estimated regret of each.
        variances: `[arms]`, xᵀΣ⁻¹x.
        leverage: `[arms]`, xᵀΣ⁻¹HΣ⁻¹x.
        gain: what the outstanding labels will add to the reward of a step.
    """

    model: RegretModel
    gaps: Array
    variances: Array
    leverage: Array
    gain: Array

    def falls(self, noise_var: Array, quality: Array | float = 1.0) -> Array:
        """`[arms]`. A label on x takes σ²·Σ⁻¹x xᵀΣ⁻¹/(1/quality + xᵀΣ⁻¹x) off the covariance."""
        return noise_var / (1 / quality + self.variances) * self.leverage / 2


class BestLabel(NamedTuple):
    """The most profitable label of a step, and whether it is bought. All scalars."""

    arm: Array
    buys: Array
    profit: Array
    price: Array
    fall: Array

    @classmethod
    def of(cls, obs: Obs, profits: Array, prices: Array, falls: Array) -> "BestLabel":
        arm = obs.argmax(profits)
        profit, price, fall = (row[arm.astype(jnp.uint32)] for row in (profits, prices, falls))
        return cls(arm, profit > 0, profit, price, fall)


class LinearVoI(PosteriorPolicy[LinearVoIState]):
    """Label an arm when the expected fall in future regret exceeds the cost; otherwise be greedy.

    The cost counts the regret of playing that arm. `noise = "stated"` keeps σ² as it was given,
    where by default the labels correct it. `patient = false` buys every label that is worth its
    cost, even if a more telling context is likely to come soon. Under `[labels]` it also chooses
    the source and the size of each order.

    >>> LinearVoI(noise_var=0.1, noise="stated").patient
    True
    """

    noise: Literal["learned", "stated"] = "learned"
    patient: bool = True
    unlabelled: Literal["greedy"] = "greedy"

    def check(self, problem: Problem) -> None:
        super().check(needs.without_rounds(problem))
        needs.unbiased(problem, chooses_source=True)

    def assumed(self, problem: Problem) -> tuple[Array, Array, Array]:
        noise_var, *bounds = super().assumed(with_fields(problem, labels=None))
        if problem.labels is not None:
            noise_var += sources.noise_moments(problem).added[0]
        return noise_var, bounds[0], bounds[1]

    def init(self, problem: Problem) -> LinearVoIState:
        model = RegretModel(jnp.zeros(()), jnp.zeros((problem.dim, problem.dim)))
        # Rare 0/1 rewards need more labels: enough to expect 8 of the rarer outcome.
        rarity = 0.25 / problem.noise_var if problem.rewards == "binary" else 1.0
        weight = jnp.asarray(_STATED_NOISE_WEIGHT * rarity, float)
        noise = NoiseEstimate(self.assumed(problem)[0], weight)
        ridge, pipeline = self.prior(problem), None
        if problem.labels is not None:
            ridge = ridge._replace(baseline=jnp.asarray(problem.baseline, float))
            pipeline = Pipeline.start(problem, noise.variance, ridge)
        return LinearVoIState(ridge, model, noise, jnp.ones(()), pipeline)

    def step(
        self, state: LinearVoIState, key: Array, obs: Obs
    ) -> tuple[LinearVoIState, Array, Array]:
        ridge, discount, pipeline = state.ridge, state.discount, state.pipeline
        means = obs.contexts @ ridge.weights
        gaps = jnp.max(means) - means
        if pipeline is None:
            stats = self._context_stats(state, obs, ridge.root, gaps)
            falls, prices = stats.falls(state.noise.variance), obs.cost + gaps
            best = BestLabel.of(obs, obs.remaining * falls / discount - prices, prices, falls)
        else:
            # A label may be lost or denied, so the root is put right whenever none is outstanding.
            root = jnp.where(jnp.any(obs.outstanding > 0), pipeline.root, ridge.root)
            stats = self._context_stats(state, obs, root, gaps)
            best, pipeline = _choose_label(state, stats, obs, pipeline._replace(root=root))
            pipeline = pipeline.expecting(ridge, obs, best.arm, best.buys)
        if self.patient:
            discount = _revised_discount(discount, stats.model.regret, best)
        action, label = jnp.where(best.buys, best.arm, obs.argmax(means)), best.buys
        if pipeline is not None and len(pipeline.quality) > 1:
            label = jnp.where(label, pipeline.credited.astype(jnp.int32) + 1, 0)
        ridge = ridge.playing(obs, action)
        return LinearVoIState(ridge, stats.model, state.noise, discount, pipeline), action, label

    def _context_stats(
        self, state: LinearVoIState, obs: Obs, root: Array, gaps: Array
    ) -> ContextStats:
        """`root` is that of the covariance once the labels on their way are in."""
        whitened = obs.contexts @ root
        variances = jnp.sum(whitened * whitened, axis=1)
        variance = state.noise.variance * _pair_spread(whitened)
        resolvable, gain = variance * self._resolvable(obs, whitened, variances), jnp.zeros(())
        if state.pipeline is None:
            now = RegretModel.of(obs.contexts, gaps, variance, resolvable)
        else:
            present = state.noise.variance * _pair_spread(obs.contexts @ state.ridge.root)
            coming = jnp.maximum(present - variance, 0)
            now = RegretModel.of(obs.contexts, gaps, variance + coming, resolvable + coming)
            gain = _expected_gain(gaps, coming)
            now = now._replace(regret=jnp.maximum(now.regret - gain, 0))
        rate, directions = averaging_rate(obs.t), jnp.inner(whitened, root)
        model = RegretModel(*map(running_mean, state.stakes, now, (rate, rate)))
        leverage = jnp.sum((directions @ model.sensitivity) * directions, axis=1)
        return ContextStats(model, gaps, variances, leverage, gain)

    def _resolvable(self, obs: Obs, whitened: Array, variances: Array) -> Array:
        """The share of the posterior's variance that as much information again would resolve.

        It is e/(1 + e), where e is the share of the prior's variance that is resolved, counting
        one more label. Judging by the whole variance would give up early on a weak signal.
        """
        prior_root = self.prior_root(obs.problem)
        left = _pair_spread(whitened) / (_pair_spread(obs.contexts * prior_root) + TINY)
        by_one_label = jnp.mean(variances / (1 + variances)) / obs.problem.dim
        resolved = jnp.minimum(jnp.maximum(1 - left, 0) + by_one_label, 1)
        return resolved / (1 + resolved)

    def update(self, state: LinearVoIState, action: Array, reward: Array) -> LinearVoIState:
        ridge = state.ridge
        if state.pipeline is not None:
            ridge, reward = state.pipeline.weighted(ridge, reward)
        noise = state.noise.add(ridge, reward) if self.noise == "learned" else state.noise
        return state._replace(ridge=ridge.add(reward), noise=noise)

    def _restore_context(self, state: LinearVoIState, feedback: Feedback) -> LinearVoIState:
        source = (feedback.source - 1).astype(jnp.uint32)
        return state._replace(
            ridge=state.ridge._replace(played=feedback.context),
            pipeline=state.pipeline and state.pipeline._replace(credited=source),
        )

    def greedy(self, state: LinearVoIState, obs: Obs) -> Array:
        return state.ridge.greedy(obs)


def _pair_spread(rows: Array) -> Array:
    """The mean squared distance between two different rows."""
    return 2 * jnp.sum(jnp.square(rows - jnp.mean(rows, 0, keepdims=True))) / max(len(rows) - 1, 1)


def _revised_discount(discount: Array, regret: Array, best: BestLabel) -> Array:
    """Move the discount towards where a step's mean profit equals the regret of waiting a step.

    A label's value goes as the square of the regret r, so labelling will end near r/√discount,
    and a step's delay costs the difference.
    """
    unit = best.price + regret + TINY
    waiting = regret * (1 - lax.rsqrt(discount))
    balance = (unit + jnp.maximum(best.profit, 0)) / (unit + waiting)
    progress = jnp.where(best.profit > 0, 1 + best.fall / (regret + TINY), 1)
    return jnp.maximum(discount * balance / jnp.square(progress), 1)


def _choose_label(
    state: LinearVoIState, stats: ContextStats, obs: Obs, pipeline: Pipeline
) -> tuple[BestLabel, Pipeline]:
    """Under `[labels]`. The pipeline comes back with the chosen source as the credited one."""
    terms, useful = sources.terms(obs.problem), sources.useful_steps(obs)
    order, orders = pipeline.order, sources.orders(obs)
    falls = jnp.stack([stats.falls(state.noise.variance, quality) for quality in pipeline.quality])
    falls, prices = falls * (1 - terms.lost[:, None]), obs.cost * terms.prices + stats.gaps[None]
    # No later label makes up for the steps that a slow source loses, so they are not discounted.
    lost_steps = (jnp.zeros_like(useful) if orders else jnp.max(useful) - useful)[:, None]
    profits = (useful[:, None] + lost_steps) * falls / state.discount - lost_steps * falls - prices
    if not (order and orders):
        source = jnp.argmax(jnp.max(profits, axis=1)).astype(jnp.uint32)
        best = BestLabel.of(obs, profits[source], prices[source], falls[source])
        return best, pipeline._replace(credited=source)

    each = [BestLabel.of(obs, *rows) for rows in zip(profits, prices, falls, strict=True)]
    by_source = BestLabel(*map(jnp.stack, zip(*each, strict=True)))
    rate = jnp.maximum(averaging_rate(obs.t), 1 / _ORDER_WINDOW)
    order = order._replace(
        fall=running_mean(order.fall, by_source.fall, rate),
        price=running_mean(order.price, by_source.price, rate),
    )
    order, goes_on = order.revised(orders, useful, stats.model.regret, stats.gain)
    best = BestLabel(*(row[order.source] for row in by_source))
    buys = jnp.where(orders.size > 0, goes_on, best.buys) & (orders.left > 0)
    # A running mean lags, so it is told how this label narrows the posterior: a fall goes as P².
    signal = pipeline.quality[order.source] * stats.variances[best.arm.astype(jnp.uint32)]
    narrowing = jnp.where(buys, 1 - signal / (1 + signal) / obs.problem.dim, 1)
    order = order._replace(fall=order.fall * jnp.square(narrowing))
    # The discount reads a profit as a purchase.
    best = best._replace(buys=buys, profit=jnp.where(buys, jnp.maximum(best.profit, TINY), 0))
    return best, pipeline._replace(credited=order.source, order=order)
