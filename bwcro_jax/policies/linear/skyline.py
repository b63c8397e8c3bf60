"""The regression skyline (§5.3): what a linear model earns if all the data is free."""

from typing import Literal

import numpy as np
from jax import Array

from bwcro_jax.core import Examples, InputError, Obs, Policy, Positive, Problem
from bwcro_jax.policies import needs

NoState = tuple[()]


class Fitted(Policy[NoState]):
    """Play the context that `weights` score highest, and buy nothing."""

    weights: np.ndarray

    def init(self, problem: Problem) -> NoState:
        return ()

    def step(self, state: NoState, key: Array, obs: Obs) -> tuple[NoState, Array, bool]:
        return state, self.greedy(state, obs), False

    def update(self, state: NoState, action: Array, reward: Array) -> NoState:
        return state

    def greedy(self, state: NoState, obs: Obs) -> Array:
        return obs.argmax(obs.contexts @ self.weights)


class Skyline(Policy[NoState]):
    """Fit a regression to every example of the data set, then play its best arm and buy no label.

    It is scored on the data that it was fitted to, so it is a yardstick and not a contender.
    `ridge` penalises the squared weights, once for the whole data set.

    >>> Skyline(model="logistic").ridge
    0.001
    """

    model: Literal["least_squares", "logistic"] = "least_squares"
    ridge: Positive = 1e-3

    def check(self, problem: Problem) -> None:
        needs.contexts(problem)
        if self.model == "logistic":
            needs.bounded_rewards(problem, 'model = "logistic" needs')

    def study(self, examples: Examples) -> Fitted:
        from bwcro_jax.policies.numerics import regression  # SciPy is slow to import

        fit = regression.logistic if self.model == "logistic" else regression.least_squares
        # The intercept is the same for every arm.
        return Fitted(weights=fit(examples, self.ridge)[:-1])

    def init(self, problem: Problem) -> NoState:
        raise InputError("it runs only in a sweep over a data set, to which it is fitted first")
