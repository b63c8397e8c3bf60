"""A running estimate of the variance of labels about a ridge's predictions."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Problem
from bwcro_jax.policies.numerics.ridge import Ridge

# Worth of the stated noise variance, in labels. Rare 0/1 rewards need more: see `stated_labels`.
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


def stated_labels(problem: Problem) -> Array:
    """For 0/1 rewards, enough labels to expect 8 of the rarer outcome, and 32 at σ² = 1/4."""
    scale = 0.25 / problem.noise_var if problem.rewards == "binary" else 1.0
    return jnp.asarray(_STATED_LABELS * scale, float)
