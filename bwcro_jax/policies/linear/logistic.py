"""Logistic regression trained online, as a base learner for 0/1 rewards."""

from typing import TYPE_CHECKING, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from bwcro_jax.core import Feedback, NonNegative, Obs, Policy, Positive, Problem
from bwcro_jax.policies import needs
from bwcro_jax.policies.linear.base import LOG_ODDS_DEVIATION, sampling_constant

if TYPE_CHECKING:
    import optax


class LogisticState(NamedTuple):
    """All `[dim + 1]` but the optimiser's state, with the intercept last.

    `curvature` is the diagonal of the loss's Hessian, prior included. `played` is the context that
    awaits its reward, followed by B. Dividing it by B gives the features: of length at most 1, so
    that one learning rate suits contexts in any units, and a 1 for the intercept.
    """

    weights: Array
    curvature: Array
    played: Array
    optimiser: "optax.OptState"


class Logistic(Policy[LogisticState]):
    """Take one AdaGrad step on the log loss per label, and label every step. A step is O(k·d).

    It explores by drawing each weight with the variance 1/curvature. `exploration` multiplies
    the deviations, and `unlabelled = "greedy"` drops them when a wrapper withholds the label.

    >>> Logistic(learning_rate=0.5).exploration
    1.0
    """

    learning_rate: Positive = 1.0
    exploration: NonNegative = 1.0
    unlabelled: Literal["same", "greedy"] = "same"

    def check(self, problem: Problem) -> None:
        needs.contexts(problem)
        needs.unbiased(problem)
        needs.bounded_rewards(problem, "it needs")
        needs.no_rounds(problem)

    def _optimiser(self) -> "optax.GradientTransformation":
        import optax  # on first use: it would slow the start of every sweep

        return optax.adagrad(self.learning_rate)

    def init(self, problem: Problem) -> LogisticState:
        zeros = jnp.zeros(problem.dim + 1)
        # Starting at the rate of random play spares rare rewards a long first descent.
        rate = jnp.where((problem.baseline > 0) & (problem.baseline < 1), problem.baseline, 0.5)
        weights = zeros.at[-1].set(jnp.log(rate / (1 - rate)))
        curvature, played = zeros + LOG_ODDS_DEVIATION**-2, zeros.at[-1].set(problem.context_bound)
        return LogisticState(weights, curvature, played, self._optimiser().init(weights))

    def step(
        self, state: LogisticState, key: Array, obs: Obs
    ) -> tuple[LogisticState, Array, ArrayLike]:
        bound = obs.problem.context_bound
        noise = jax.random.normal(key, (obs.problem.dim,)) * lax.rsqrt(state.curvature[:-1])
        arm = obs.argmax(obs.contexts / bound @ (state.weights[:-1] + self.exploration * noise))
        return state._replace(played=jnp.append(obs.contexts[arm], bound)), arm, True

    def update(self, state: LogisticState, action: Array, reward: Array) -> LogisticState:
        import optax

        features = state.played / state.played[-1]
        probability = jax.nn.sigmoid(features @ state.weights)
        gradient = (probability - reward) * features
        change, optimiser = self._optimiser().update(gradient, state.optimiser)
        return state._replace(
            weights=optax.apply_updates(state.weights, change),
            curvature=state.curvature + probability * (1 - probability) * jnp.square(features),
            optimiser=optimiser,
        )

    def _restore_context(self, state: LogisticState, feedback: Feedback) -> LogisticState:
        return state._replace(played=jnp.append(feedback.context, state.played[-1]))

    def greedy(self, state: LogisticState, obs: Obs) -> Array:
        return obs.argmax(obs.contexts @ state.weights[:-1])

    def regret_constant(self, obs: Obs, printed: bool) -> Array:
        """That of linear Thompson sampling: an estimate for this learner, not a bound."""
        noise_var = jnp.asarray(obs.problem.noise_var, float)
        return sampling_constant(obs, noise_var, jnp.square(LOG_ODDS_DEVIATION * noise_var))

    @property
    def greedy_when_unlabelled(self) -> bool:
        return self.unlabelled == "greedy"
