"""Running moments of each arm's ratings, alone and on the items that it shares with another arm."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array


class Moments(NamedTuple):
    """How many ratings there are (a float), their mean, and their squared deviations' sum."""

    size: Array
    mean: Array
    scatter: Array

    @classmethod
    def empty(cls, *shape: int) -> "Moments":
        return cls(*[jnp.zeros(shape)] * 3)

    def at(self, index: Array | tuple[Array | slice, ...]) -> "Moments":
        return jax.tree.map(lambda whole: whole[index], self)

    def with_part(self, index: Array | tuple[Array | slice, ...], part: "Moments") -> "Moments":
        return jax.tree.map(lambda whole, new: whole.at[index].set(new), self, part)

    def plus(self, rating: Array, counted: Array | bool = True) -> "Moments":
        """Welford's update, which stays accurate far from zero."""
        deviation = jnp.where(counted, rating - self.mean, 0)
        size = self.size + jnp.asarray(counted, float)
        step = deviation / jnp.maximum(size, 1)
        return Moments(size, self.mean + step, self.scatter + deviation * (deviation - step))


class Shared(NamedTuple):
    """One arm and each other on the items that both have rated. All are `[arms]`."""

    own: Moments
    other: Moments
    cross: Array


class PairStats(NamedTuple):
    """What pairs of arms have in common. A label takes O(arms) work, in any order of arrival.

    Attributes:
        ratings: `[items, arms]`, infinite where there is none yet.
        moments: `[arms, arms]`, of the row's ratings on the items that it shares with the column.
        cross: `[arms, arms]`, the sum of the products of their deviations there.
    """

    ratings: Array
    moments: Moments
    cross: Array

    @classmethod
    def empty(cls, items: int, arms: int) -> "PairStats":
        unrated = jnp.full((items, arms), jnp.inf, float)
        return cls(unrated, Moments.empty(arms, arms), jnp.zeros((arms, arms)))

    def shared_with(self, arm: Array) -> Shared:
        arm = arm.astype(jnp.uint32)
        return Shared(self.moments.at(arm), self.moments.at((slice(None), arm)), self.cross[arm])

    def add(self, item: Array, arm: Array, rating: Array) -> "PairStats":
        """An item past the last belongs to a second pass over them, and is left out."""
        chex.assert_rank([item, arm, rating], 0)
        is_new, arm = item < len(self.ratings), arm.astype(jnp.uint32)
        row = jnp.minimum(item, len(self.ratings) - 1).astype(jnp.uint32)
        theirs = self.ratings[row]
        both = jnp.isfinite(theirs) & is_new
        before = self.shared_with(arm)
        own, other = before.own.plus(rating, both), before.other.plus(theirs, both)
        product = (rating - before.own.mean) * jnp.where(both, theirs - other.mean, 0)
        cross = before.cross + product
        return PairStats(
            self.ratings.at[row, arm].set(jnp.where(is_new, rating, theirs[arm])),
            self.moments.with_part(arm, own).with_part((slice(None), arm), other),
            self.cross.at[arm].set(cross).at[:, arm].set(cross),
        )
