"""Value-of-information labelling for a linear model, derived in docs/design/value-of-a-label.md."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Feedback, Obs, Problem
from bwcro_jax.core.component import with_fields
from bwcro_jax.policies import needs, sellers
from bwcro_jax.policies.linear.choice import Appraisal, instant_choice, planned_choice
from bwcro_jax.policies.linear.noise import Noise, stated_labels
from bwcro_jax.policies.linear.pipeline import Pipeline
from bwcro_jax.policies.linear.posterior import PosteriorPolicy
from bwcro_jax.policies.linear.stakes import TINY, Stakes, soft_gain
from bwcro_jax.policies.numerics.ridge import Ridge


class VoIState(NamedTuple):
    """A label's value is divided by `discount` ≥ 1, because later labels could teach the same."""

    ridge: Ridge
    stakes: Stakes
    noise: Noise
    discount: Array
    pipeline: Pipeline | None = None


class LinearVoI(PosteriorPolicy[VoIState]):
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

    def assumed(self, problem: Problem) -> tuple[Array, Array, Array]:
        noise_var, *bounds = super().assumed(with_fields(problem, labels=None))
        if problem.labels is not None:
            noise_var += sellers.Errors.of(problem).added[0]
        return noise_var, bounds[0], bounds[1]

    def init(self, problem: Problem) -> VoIState:
        stakes = Stakes(jnp.zeros(()), jnp.zeros((problem.dim, problem.dim)))
        noise = Noise(self.assumed(problem)[0], stated_labels(problem))
        ridge, pipeline = self.prior(problem), None
        if problem.labels is not None:
            ridge = ridge._replace(baseline=jnp.asarray(problem.baseline, float))
            pipeline = Pipeline.start(problem, noise.variance, ridge)
        return VoIState(ridge, stakes, noise, jnp.ones(()), pipeline)

    def _resolvable(self, obs: Obs, whitened: Array, signals: Array) -> Array:
        """The share of the posterior's variance that as much information again would resolve.

        It is e/(1 + e), where e is the share of the prior's variance that is resolved, counting
        one more label. Judging by the whole variance would give up early on a weak signal.
        """
        prior_root = self.prior_root(obs.problem)
        left = _pair_spread(whitened) / (_pair_spread(obs.contexts * prior_root) + TINY)
        by_one_label = jnp.mean(signals / (1 + signals)) / obs.problem.dim
        resolved = jnp.minimum(jnp.maximum(1 - left, 0) + by_one_label, 1)
        return resolved / (1 + resolved)

    def _appraised(self, state: VoIState, obs: Obs, root: Array, gaps: Array) -> Appraisal:
        """`root` is that of the covariance once the labels on their way are in."""
        whitened = obs.contexts @ root
        signals = jnp.sum(whitened * whitened, axis=1)
        variance = state.noise.variance * _pair_spread(whitened)
        movement, gain = variance * self._resolvable(obs, whitened, signals), jnp.zeros(())
        if state.pipeline is None:
            now = Stakes.of(obs.contexts, gaps, variance, movement)
        else:
            present = state.noise.variance * _pair_spread(obs.contexts @ state.ridge.root)
            coming = jnp.maximum(present - variance, 0)
            now = Stakes.of(obs.contexts, gaps, variance + coming, movement + coming)
            gain = soft_gain(gaps, coming)
            now = now._replace(regret=jnp.maximum(now.regret - gain, 0))
        stakes, directions = state.stakes.averaged(now, obs.t), jnp.inner(whitened, root)
        leverage = jnp.sum((directions @ stakes.sensitivity) * directions, axis=1)
        return Appraisal(stakes, signals, leverage, gain)

    def step(self, state: VoIState, key: Array, obs: Obs) -> tuple[VoIState, Array, Array]:
        ridge, discount, pipeline = state.ridge, state.discount, state.pipeline
        means = obs.contexts @ ridge.weights
        gaps = jnp.max(means) - means
        if pipeline is None:
            appraisal = self._appraised(state, obs, ridge.root, gaps)
            choice = instant_choice(appraisal, obs, gaps, state.noise.variance, discount)
        else:
            pipeline = pipeline._replace(root=pipeline.ahead(ridge, obs))
            appraisal = self._appraised(state, obs, pipeline.root, gaps)
            choice, pipeline = planned_choice(
                appraisal, obs, gaps, state.noise.variance, discount, pipeline
            )
            pipeline = pipeline.expecting(ridge, obs, choice.arm, choice.buys)
        if self.patient:
            regret = appraisal.stakes.regret
            discount = _revised_discount(discount, regret, choice.profit, choice.price, choice.fall)
        action, label = jnp.where(choice.buys, choice.arm, obs.argmax(means)), choice.buys
        if pipeline is not None and len(pipeline.quality) > 1:
            label = jnp.where(label, pipeline.credited.astype(jnp.int32) + 1, 0)
        stepped = VoIState(
            ridge.playing(obs, action), appraisal.stakes, state.noise, discount, pipeline
        )
        return stepped, action, label

    def update(self, state: VoIState, action: Array, reward: Array) -> VoIState:
        ridge = state.ridge
        if state.pipeline is not None:
            ridge, reward = state.pipeline.weighed(ridge, reward)
        noise = state.noise.add(ridge, reward) if self.noise == "learned" else state.noise
        return state._replace(ridge=ridge.add(reward), noise=noise)

    def _as_if_just_paid(self, state: VoIState, feedback: Feedback) -> VoIState:
        credited = state._replace(ridge=state.ridge._replace(played=feedback.context))
        if state.pipeline is not None:
            source = (feedback.source - 1).astype(jnp.uint32)
            credited = credited._replace(pipeline=state.pipeline._replace(credited=source))
        return credited

    def greedy(self, state: VoIState, obs: Obs) -> Array:
        return state.ridge.greedy(obs)


def _pair_spread(rows: Array) -> Array:
    """The mean squared distance between two different rows."""
    return 2 * jnp.sum(jnp.square(rows - jnp.mean(rows, 0, keepdims=True))) / max(len(rows) - 1, 1)


def _revised_discount(
    discount: Array, regret: Array, profit: Array, price: Array, fall: Array
) -> Array:
    """Move the discount towards where a step's mean profit equals the regret of waiting a step.

    A label's value goes as the square of the regret r, so labelling will end near r/√discount,
    and a step's delay costs the difference.
    """
    unit = price + regret + TINY
    waiting = regret * (1 - lax.rsqrt(discount))
    balance = (unit + jnp.maximum(profit, 0)) / (unit + waiting)
    progress = jnp.where(profit > 0, 1 + fall / (regret + TINY), 1)
    return jnp.maximum(discount * balance / jnp.square(progress), 1)
