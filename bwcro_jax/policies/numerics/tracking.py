"""Beliefs about means that drift: each fades towards the prior until a label refreshes it."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array


class Drift(NamedTuple):
    """The law of every mean: its long-run mean and variance, and −ln of one step's correlation.

    `noise_var` is a label's variance, or None for Beta beliefs, whose mean implies it.
    """

    mean: Array
    variance: Array
    decay: Array
    noise_var: Array | None


class Tracker(NamedTuple):
    """The `[arms]` posterior means and variances as of the latest label, `age` steps ago.

    With normal beliefs this is the Kalman filter. A Beta belief takes the same two moments.
    """

    mean: Array
    variance: Array
    age: Array
    drift: Drift

    @classmethod
    def of(cls, arms: int, drift: Drift) -> "Tracker":
        return cls(jnp.full(arms, drift.mean), jnp.full(arms, drift.variance), jnp.int32(0), drift)

    def aged(self) -> "Tracker":
        return self._replace(age=self.age + 1)

    def now(self) -> "Tracker":
        """The same beliefs, as of this step. One step at a time, float32 would lose a slow fade."""
        drift = self.drift
        faded = -jnp.expm1(-drift.decay * self.age.astype(float))
        mean = self.mean + faded * (drift.mean - self.mean)
        variance = self.variance + faded * (2 - faded) * (drift.variance - self.variance)
        return Tracker(mean, variance, jnp.int32(0), drift)

    @property
    def weight(self) -> Array:
        """`[arms]`, how many labels' worth of evidence leaves these variances."""
        if self.drift.noise_var is not None:
            return self.drift.noise_var / self.variance
        # Near 0 or 1, fading can leave more variance than any Beta belief has.
        least = (self.drift.mean * (1 - self.drift.mean) / self.drift.variance - 1) / 2
        return jnp.fmax(self.mean * (1 - self.mean) / self.variance - 1, least)

    def add(self, arm: Array, reward: Array) -> "Tracker":
        chex.assert_rank([arm, reward], 0)
        now, noise_var = self.now(), self.drift.noise_var
        gain = 1 / (now.weight + 1)
        mean = now.mean + gain * (reward - now.mean)
        variance = gain * (mean * (1 - mean) / (1 + gain) if noise_var is None else noise_var)
        labelled = jnp.arange(len(mean), dtype=arm.dtype) == arm
        return now._replace(
            mean=jnp.where(labelled, mean, now.mean),
            variance=jnp.where(labelled, variance, now.variance),
        )
