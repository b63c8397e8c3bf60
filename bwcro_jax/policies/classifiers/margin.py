"""Uncertainty sampling: the rule that practitioners use."""

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Feedback, Obs, Probability, Problem
from bwcro_jax.policies import needs
from bwcro_jax.policies.classifiers.classifier import Classifier, Model
from bwcro_jax.policies.classifiers.softmax import TINY

_SEED_LABELS_PER_CLASS = 3


def margin_of(chances: Array, payoffs: Array, answer: Array) -> Array:
    """How clearly `answer` beats the next best, from 0 to 1. With 0/1 payoffs it is p₁ − p₂.

    The lead in expected payoff is divided by the mean stake, over the classes where there is one.
    """
    others = jnp.where(jnp.arange(payoffs.shape[1]) == answer, -jnp.inf, chances @ payoffs)
    stakes = payoffs[:, answer] - payoffs[:, jnp.argmax(others)]
    at_stake = jnp.sum(jnp.where(stakes != 0, chances, 0))
    lead = at_stake * (chances @ stakes) / (chances @ jnp.abs(stakes) + TINY)
    return jnp.where(at_stake > 0, lead, 1)


class Margin(Classifier[Model]):
    """Answer by expected payoff, and buy the label if the next best answer is within `threshold`.

    It starts with three labels for each class. It ignores the cost and the horizon, and buys from
    the first source.

    >>> Margin(threshold=0.1).memory
    1024
    """

    threshold: Probability = 0.3

    def check(self, problem: Problem) -> None:
        super().check(problem)
        needs.no_rounds(problem)

    def init(self, problem: Problem) -> Model:
        return self.first_model(problem)

    def step(self, state: Model, key: Array, obs: Obs) -> tuple[Model, Array, Array]:
        state, payoffs = self.maintained(state, obs.t), jnp.asarray(obs.problem.payoffs, float)
        chances, answer = state.chances(obs), self.greedy(state, obs)
        bought = state.fit.memory.added + jnp.sum(obs.outstanding, dtype=jnp.int32)
        seeding = bought < _SEED_LABELS_PER_CLASS * len(payoffs)
        return state, answer, seeding | (margin_of(chances, payoffs, answer) < self.threshold)

    def learn(self, state: Model, feedback: Feedback) -> Model:
        return state.learn(feedback)

    def greedy(self, state: Model, obs: Obs) -> Array:
        return obs.argmax(state.values(obs))
