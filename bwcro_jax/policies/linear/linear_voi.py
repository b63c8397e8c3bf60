"""Value-of-information labelling for a linear model, derived in docs/design/value-of-a-label.md."""

from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Feedback, Obs, Problem
from bwcro_jax.policies import first_source
from bwcro_jax.policies.linear.posterior import PosteriorPolicy
from bwcro_jax.policies.linear.stakes import TINY, Stakes
from bwcro_jax.policies.numerics.ridge import Ridge

# Worth of the stated noise variance, in labels. Rare 0/1 rewards need more: see `_stated_labels`.
_STATED_LABELS = 32


class Noise(NamedTuple):
    """The estimate of σ², and how many labels it rests on."""

    variance: Array
    labels: Array

    def add(self, ridge: Ridge, reward: Array) -> "Noise":
        """A surprise has variance σ²·inflation. Where that is mostly prior, it counts little."""
        inflation = ridge.gain(ridge.played)[1]
        surprise = reward - ridge.baseline - ridge.played @ ridge.weights
        weight = 1 / jnp.square(inflation)
        labels = self.labels + weight
        error = jnp.square(surprise) / inflation - self.variance
        return Noise(self.variance + error * weight / labels, labels)


class VoIState(NamedTuple):
    """A label's value is divided by `discount` ≥ 1, because later labels could teach the same."""

    ridge: Ridge
    stakes: Stakes
    noise: Noise
    discount: Array


def _stated_labels(problem: Problem) -> Array:
    """For 0/1 rewards, enough labels to expect 8 of the rarer outcome, and 32 at σ² = 1/4."""
    scale = 0.25 / problem.noise_var if problem.rewards == "binary" else 1.0
    return jnp.asarray(_STATED_LABELS * scale, float)


class LinearVoI(PosteriorPolicy[VoIState]):
    """Label an arm when the expected fall in future regret exceeds the cost; otherwise be greedy.

    The cost counts the regret of playing that arm. `noise = "stated"` keeps σ² as it was given,
    where by default the labels correct it. `patient = false` buys every label that is worth its
    cost, even if a more telling context is likely to come soon.

    >>> LinearVoI(noise_var=0.1, noise="stated").patient
    True
    """

    noise: Literal["learned", "stated"] = "learned"
    patient: bool = True
    unlabelled: Literal["greedy"] = "greedy"

    def init(self, problem: Problem) -> VoIState:
        stakes = Stakes(jnp.zeros(()), jnp.zeros((problem.dim, problem.dim)))
        noise = Noise(self.assumed(problem)[0], _stated_labels(problem))
        return VoIState(self.prior(problem), stakes, noise, jnp.ones(()))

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

    def step(self, state: VoIState, key: Array, obs: Obs) -> tuple[VoIState, Array, Array]:
        ridge, noise_var, discount = state.ridge, state.noise.variance, state.discount
        means = obs.contexts @ ridge.weights
        gaps = jnp.max(means) - means
        whitened = obs.contexts @ ridge.root
        signals = jnp.sum(whitened * whitened, axis=1)
        variance = noise_var * _pair_spread(whitened)
        movement = variance * self._resolvable(obs, whitened, signals)
        stakes = state.stakes.averaged(Stakes.of(obs.contexts, gaps, variance, movement), obs.t)

        # A label on x takes σ²·Σ⁻¹x xᵀΣ⁻¹/(1 + xᵀΣ⁻¹x) off the covariance.
        directions = jnp.inner(whitened, ridge.root)
        shrinkage = noise_var / (1 + signals)
        falls = shrinkage * jnp.sum((directions @ stakes.sensitivity) * directions, axis=1) / 2
        prices = first_source.prices(obs) + gaps
        profits = obs.remaining * falls / discount - prices
        arm = obs.argmax(profits).astype(jnp.uint32)
        label = profits[arm] > 0
        if self.patient:
            discount = _revised(discount, stakes.regret, profits[arm], prices[arm], falls[arm])
        action = jnp.where(label, arm.astype(jnp.int32), obs.argmax(means))
        return VoIState(ridge.playing(obs, action), stakes, state.noise, discount), action, label

    def update(self, state: VoIState, action: Array, reward: Array) -> VoIState:
        noise = state.noise.add(state.ridge, reward) if self.noise == "learned" else state.noise
        return state._replace(ridge=state.ridge.add(reward), noise=noise)

    def learn(self, state: VoIState, feedback: Feedback) -> VoIState:
        credited = state._replace(ridge=state.ridge._replace(played=feedback.context))
        return self.update(credited, feedback.action, feedback.reward)

    def greedy(self, state: VoIState, obs: Obs) -> Array:
        return state.ridge.greedy(obs)


def _pair_spread(rows: Array) -> Array:
    """The mean squared distance between two different rows."""
    return 2 * jnp.sum(jnp.square(rows - jnp.mean(rows, 0, keepdims=True))) / max(len(rows) - 1, 1)


def _revised(discount: Array, regret: Array, profit: Array, price: Array, fall: Array) -> Array:
    """Move the discount towards where a step's mean profit equals the regret of waiting a step.

    A label's value goes as the square of the regret r, so labelling will end near r/√discount,
    and a step's delay costs the difference.
    """
    unit = price + regret + TINY
    waiting = regret * (1 - lax.rsqrt(discount))
    balance = (unit + jnp.maximum(profit, 0)) / (unit + waiting)
    progress = jnp.where(profit > 0, 1 + fall / (regret + TINY), 1)
    return jnp.maximum(discount * balance / jnp.square(progress), 1)
