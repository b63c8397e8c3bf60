"""What a label says about a row's class, given what it reveals and how its seller errs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Feedback, Labels, Problem
from bwcro_jax.core.labels import Terms

_IMPOSSIBLE = -1e4  # a log chance that rules a class out, and still leaves sums finite
_RESOLUTION = 1e-6  # an exact reward is taken to have noise of this share of the payoffs' range


def terms_of(problem: Problem) -> Terms:
    return (problem.labels or Labels()).terms(problem.arms)


def _log(chance: Array) -> Array:
    return jnp.maximum(jnp.log(chance), _IMPOSSIBLE)


def _class_reports(payoffs: Array, flip: Array) -> Array:
    """`[reported, true]` chances. A report stands for every class that has the same payoffs."""
    alike = jnp.all(payoffs[:, None] == payoffs[None], axis=2).astype(float)
    twins = jnp.sum(alike, axis=1, keepdims=True)
    return (1 - flip) * alike / twins + flip * (1 - alike / twins) / (len(payoffs) - 1)


def _reward_evidence(reward: Array, payoffs: Array, flip: Array, noise_var: Array) -> Array:
    """For `[..., 1]` rewards, and `[..., classes]` payoffs of the arms that earned them."""
    variance = noise_var + jnp.square(_RESOLUTION * jnp.ptp(payoffs)) + 1e-30
    kept, inverted = (-jnp.square(r - payoffs) / (2 * variance) for r in (reward, 1 - reward))
    either = jnp.logaddexp(jnp.log1p(-flip) + kept, jnp.log(flip) + inverted)
    return jnp.maximum(either - jnp.max(either, axis=-1, keepdims=True), _IMPOSSIBLE)


class Reader(NamedTuple):
    """What `learn` must know of a problem. `flip` and `noise_var` are `[sources]`."""

    payoffs: Array
    decoders: Array
    flip: Array
    noise_var: Array

    @classmethod
    def of(cls, problem: Problem) -> "Reader":
        codes, terms = jnp.asarray(problem.codes, float), terms_of(problem)
        decoders = codes / (jnp.sum(codes * codes, 1, keepdims=True) * problem.context_bound)
        return cls(jnp.asarray(problem.payoffs, float), decoders, terms.flip, terms.noise_var)

    def row(self, context: Array, arm: Array | int) -> Array:
        """The features x of an arm's context, code ⊗ x, scaled to a length of at most 1."""
        return self.decoders[arm] @ context.reshape(self.decoders.shape[1], -1)

    def evidence(self, feedback: Feedback) -> Array:
        """`[classes]`, the log chance of this label under each true class, up to a constant."""
        flip, noise_var = self.flip[feedback.source - 1], self.noise_var[feedback.source - 1]
        if feedback.rewards is None:
            reward = jnp.asarray(feedback.reward, float)[None]
            return _reward_evidence(reward, self.payoffs[:, feedback.action], flip, noise_var)
        reported = Problem(arms=len(self.decoders), payoffs=self.payoffs).class_of(feedback.rewards)
        return _log(_class_reports(self.payoffs, flip)[reported])


class Forecast(NamedTuple):
    """What a label may report: `[sources, arms, reports]` odds, and the `[..., classes]` change
    that each report makes to the chances. A class is the same for any arm, so that axis is then 1.
    """

    odds: Array
    changes: Array

    @property
    def information(self) -> Array:
        """`[sources, arms, classes]`, the variance of the change to each chance."""
        return jnp.vecmat(self.odds, jnp.square(self.changes))


def forecast(problem: Problem, log_chances: Array) -> Forecast:
    terms, payoffs = terms_of(problem), jnp.asarray(problem.payoffs, float)
    chances = jnp.exp(log_chances)

    def changes(evidence: Array) -> Array:
        return jax.nn.softmax(log_chances[None] + evidence) - chances[None]

    def of_class(flip: Array, noise_var: Array) -> Forecast:
        reports = _class_reports(payoffs, flip)
        return Forecast((reports @ chances)[None], changes(_log(reports))[None])

    def of_reward(flip: Array, noise_var: Array) -> Forecast:
        # Each true reward is reported in two ways: kept or inverted, or a deviation up or down.
        noisy, deviation = noise_var > 0, jnp.sqrt(noise_var)
        second = jnp.where(noisy, 0.5, flip)
        odds = jnp.concatenate([(1 - second) * chances, second * chances])

        def of_arm(own: Array) -> Forecast:
            other = jnp.where(noisy, own - deviation, jnp.where(flip > 0, 1 - own, own))
            rewards = jnp.concatenate([own + deviation, other])[:, None]
            return Forecast(odds, changes(_reward_evidence(rewards, own[None], flip, noise_var)))

        return jax.vmap(of_arm)(payoffs.T)

    of_source = of_class if problem.reveals == "class" else of_reward
    return jax.vmap(of_source)(terms.flip, terms.noise_var)
