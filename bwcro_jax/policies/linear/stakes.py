"""What uncertainty about the weights costs a greedy player, measured on the contexts it meets."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

TINY = 1e-20  # keeps zero contexts and free labels from dividing 0 by 0
# The scale of the logistic distribution that has variance 1.
_LOGISTIC_SCALE = math.sqrt(3) / math.pi


def _soft_odds(gaps: Array, variance: Array) -> tuple[Array, Array]:
    """A soft maximum stands for the expected maximum: its odds for each arm, and temperature."""
    temperature = _LOGISTIC_SCALE * jnp.sqrt(variance) + TINY
    return jnp.exp(-gaps / temperature), temperature


def soft_gain(gaps: Array, variance: Array) -> Array:
    """By how much the best estimate is expected to rise, if differences move with `variance`."""
    odds, temperature = _soft_odds(gaps, variance)
    return temperature * jnp.log(jnp.sum(odds))


class Stakes(NamedTuple):
    """The expected `regret` of a greedy step, and its `[d, d]` sensitivity H to the posterior.

    Taking g gᵀ off the posterior's covariance lowers the regret by gᵀHg/2.
    """

    regret: Array
    sensitivity: Array

    @classmethod
    def of(cls, contexts: Array, gaps: Array, variance: Array, movement: Array) -> "Stakes":
        """Of one step. Only arms that could become the best count, and only where they differ.

        `gaps` are the estimates' distances from the best. For the difference of two arms,
        `variance` is the posterior's, and `movement` is the part that coming labels may resolve.
        """
        regret = soft_gain(gaps, variance)
        odds, temperature = _soft_odds(gaps, movement)
        chances = odds / jnp.sum(odds)
        centred = contexts - (chances @ contexts)[None]
        weighted = centred * (chances / temperature)[:, None]
        return cls(regret, jnp.tensordot(weighted, centred, (0, 0)))

    def averaged(self, new: "Stakes", t: Array) -> "Stakes":
        """Step t gets a weight near t², since older steps were judged by an older posterior."""
        rate = 3 / (t.astype(float) + 2)
        return Stakes(*(old + rate * (now - old) for old, now in zip(self, new, strict=True)))
