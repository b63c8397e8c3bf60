"""What uncertainty about the weights costs a classifier, measured on the rows that it meets."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bwcro_jax.policies.classifiers.fit import Belief
from bwcro_jax.policies.classifiers.softmax import TINY, coupling

# The scale of the logistic distribution that has variance 1.
_LOGISTIC_SCALE = math.sqrt(3) / math.pi


def averaging_rate(count: Array) -> Array:
    """The n-th value weighs about n² in a running mean: older ones were judged knowing less."""
    return 3 / (count.astype(float) + 2)


def _doubts(belief: Belief, payoffs: Array) -> Array:
    """`[classes]`: twice what a unit of variance in each score costs on this row.

    A row counts as far as labels could change its answer.
    """
    chances = jnp.exp(belief.log_chances)
    values = chances @ payoffs
    best = jnp.argmax(values)
    leads = payoffs[:, best][:, None] - payoffs
    gaps = values[best] - values
    # `[classes, arms]`: how each score moves the best answer's lead over each other answer.
    slopes = (belief.sharpness * chances)[:, None] * (leads - gaps[None])
    squares = coupling(len(chances)) * jnp.square(slopes)
    # As much information again would resolve half of the variance.
    temperatures = _LOGISTIC_SCALE * jnp.sqrt(belief.variances @ squares / 2) + TINY
    odds = jnp.exp(-gaps / temperatures)
    return squares @ (odds / (jnp.sum(odds) * (1 + odds) * temperatures))


class Stakes(NamedTuple):
    """The `regret` of a step against knowing the weights, and its `[classes, d, d]` sensitivity H.

    Moving each class's weights by a draw g of mean 0 is expected to gain Σ gᵀHg/2 on every step.
    Classes take turns to add the latest `[classes, d]` rows to H, so a step rewrites one matrix.
    """

    regret: Array
    sensitivity: Array
    rows: Array
    doubts: Array
    added: Array

    @classmethod
    def empty(cls, classes: int, features: int) -> "Stakes":
        shapes = (), (classes, features, features), (classes, features), (classes, classes)
        regret, sensitivity, rows, doubts = map(jnp.zeros, shapes)
        return cls(regret, sensitivity, rows, doubts, jnp.int32(0))

    def add(self, row: Array, belief: Belief, payoffs: Array) -> "Stakes":
        own, count = _doubts(belief, payoffs), self.added + 1
        regret = self.regret + averaging_rate(count) * (own @ belief.variances / 2 - self.regret)
        turns, turn = jnp.divmod(self.added, len(own))
        rows, doubts = self.rows.at[turn].set(row), self.doubts.at[turn].set(own)
        weights = doubts[:, turn] / jnp.minimum(count, len(own)).astype(float)
        old, new = self.sensitivity[turn], (weights[:, None] * rows).T @ rows
        sensitivity = self.sensitivity.at[turn].set(old + averaging_rate(turns + 1) * (new - old))
        return Stakes(regret, sensitivity, rows, doubts, count)

    def falls(self, belief: Belief) -> Array:
        """`[classes]`: the gain on each later step, for each unit of a label's `information`."""
        moves = belief.sharpness[None] * belief.directions
        return jnp.sum(moves * jnp.matvec(self.sensitivity, moves), axis=1) / 2
