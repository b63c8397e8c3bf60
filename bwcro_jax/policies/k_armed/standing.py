"""How the arms stand against each other, and what labels that are ordered together may gain."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.policies.numerics.normal import Normal, expected_excess

TINY = 1e-30


class Standing(NamedTuple):
    """The arms, on a scale where an exact label has variance 1. All `[arms]`.

    `behind` is the distance from the leader, and `noise` a label's variance in rewards where an
    arm meets its `opponent`: the leader, or for the leader the closest rival.
    """

    behind: Array
    variance: Array
    weight: Array
    noise: Array
    opponent: Array

    def moved(self, labels: Array) -> Array:
        """The variance by which so many exact labels move each mean."""
        return self.variance * labels / (self.weight + labels)

    def shortfall(self) -> Array:
        """The regret of a step that would be saved by knowing both an arm and its opponent."""
        distance = jnp.abs(self.behind - self.behind[self.opponent])
        deviation = jnp.sqrt(self.variance + self.variance[self.opponent])
        return jnp.sqrt(self.noise) * expected_excess(distance, deviation)

    def gain(self, labels: Array) -> Array:
        """By how much `[arms]` exact labels are expected to raise the reward of a step."""
        own = Normal(-self.behind, self.moved(labels))
        best = own.larger(own.best_of_the_others())
        return jnp.sqrt(jnp.mean(self.noise)) * best.mean[0]

    def last_gain(self, quality: Array, labels: Array, bar: Normal) -> Array:
        """What one label of this `quality` adds to `gain` after `labels`, if no more may follow.

        An arm must cross `bar` to change the decision. A few labels seldom get it there, so the
        order is taken to be at least the one that gains most per label.
        """
        distance, rival = jnp.abs(bar.mean + self.behind), self.variance[self.opponent]
        z = distance * lax.rsqrt(self.variance + rival)
        growth = z * (z + 1) / 2
        labels = jnp.maximum(labels, growth * self.weight)
        moved = self.moved(labels) + jnp.maximum(bar.variance, rival * growth / (1 + growth))
        after = (self.weight + labels)[None]
        own = (self.variance * self.weight)[None] / after * quality / (after + quality)
        # A quarter of its own variance makes this exact for a single label at a tie.
        moved = moved[None] + own / 4 + TINY
        density = jnp.exp(-jnp.square(distance)[None] / (2 * moved)) * lax.rsqrt(
            2 * math.pi * moved
        )
        return jnp.sqrt(self.noise)[None] * own / 2 * density
