"""What `linear_voi` keeps under `[labels]`: its sources, its labels on their way, its orders."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Obs, Problem
from bwcro_jax.policies.linear.stakes import TINY
from bwcro_jax.policies.numerics.ridge import Ridge
from bwcro_jax.policies.sellers import Errors, terms

_MEMORY = 32  # steps, for the mean worth of a label


class Order(NamedTuple):
    """An order takes every context that comes, so it is judged by `[sources]` running means.

    `fall` and `price` are those of a step's best label. `opening` is the logarithm of their
    ratio, times the useful steps, when the order was opened with `source` (from 0).
    """

    fall: Array
    price: Array
    opening: Array
    source: Array

    def averaged(self, fall: Array, price: Array, t: Array) -> "Order":
        rate = jnp.maximum(3 / (t.astype(float) + 2), 1 / _MEMORY)
        return self._replace(
            fall=self.fall + rate * (fall - self.fall),
            price=self.price + rate * (price - self.price),
        )

    def best_source(self, useful: Array, regret: Array) -> Array:
        """That of the order with the most profit, of which this ranks the root.

        Each step of an order also puts off the end of the present `regret`.
        """
        labels = jnp.max(self.fall) / (self.fall + TINY)
        root = jnp.sqrt(useful * jnp.max(self.fall)) - jnp.sqrt(labels * (self.price + regret))
        return jnp.argmax(jnp.where(useful > 0, root, -jnp.inf)).astype(jnp.uint32)

    def revised(self, obs: Obs, useful: Array, regret: Array, gain: Array) -> tuple["Order", Array]:
        """Also whether an open order should go on, though that puts off its `gain` by a step.

        With r orders left, each takes the ratio of worth to price 1/r of the way down to 1, in
        logarithms. So orders grow geometrically, and the first, which is played blind, is short.
        """
        assert obs.orders_left is not None and obs.order_size is not None
        is_open = obs.order_size > 0
        source = jnp.where(is_open, self.source, self.best_source(useful, regret))
        price = self.price[source] + jnp.where(is_open, gain, 0)
        ratio = jnp.log(useful[source] * self.fall[source] + TINY) - jnp.log(price + TINY)
        opening = jnp.where(is_open, self.opening, jnp.maximum(ratio, 0))
        goes_on = ratio > opening * (1 - 1 / jnp.maximum(obs.orders_left, 1).astype(float))
        return self._replace(opening=opening, source=source), goes_on


class Pipeline(NamedTuple):
    """A label's effect on the covariance is known when it is bought, so `root` has it already.

    Attributes:
        errors: of each source.
        quality: `[sources]`, a label's worth in labels of the first source.
        credited: the source, from 0, of the context that awaits its reward.
        root: `[d, d]`, that of the ridge once the outstanding labels are in.
        order: under `rounds`.
    """

    errors: Errors
    quality: Array
    credited: Array
    root: Array
    order: Order | None

    @classmethod
    def start(cls, problem: Problem, first_variance: Array, ridge: Ridge) -> "Pipeline":
        assert problem.labels is not None
        errors, first = Errors.of(problem), jnp.uint32(0)
        quality = first_variance / (first_variance + errors.added - errors.added[0])
        zeros = jnp.zeros_like(quality)
        order = None if problem.labels.rounds is None else Order(zeros, zeros, zeros[0], first)
        return cls(errors, quality, first, ridge.root, order)

    def ahead(self, ridge: Ridge, obs: Obs) -> Array:
        """`root`, put right whenever nothing is outstanding: a label may be lost or denied."""
        return jnp.where(jnp.any(obs.outstanding > 0), self.root, ridge.root)

    def expecting(self, ridge: Ridge, obs: Obs, arm: Array, buys: Array) -> "Pipeline":
        """With a label of `arm` on its way from the credited source, if it `buys` one."""
        labels = (self.quality * (1 - terms(obs.problem).lost))[self.credited]
        context = jnp.sqrt(labels) * ridge.playing(obs, arm).played
        ahead = ridge._replace(root=self.root, residual=jnp.zeros_like(self.root), played=context)
        root = lax.cond(buys, lambda: ahead.add(ridge.baseline).root, lambda: self.root)
        return self._replace(root=root)

    def weighed(self, ridge: Ridge, reward: Array) -> tuple[Ridge, Array]:
        """The played context and its label, as unbiased and as noisy as the first source's."""
        offset, slope, _ = (row[self.credited] for row in self.errors)
        scale = jnp.sqrt(self.quality[self.credited])
        surplus = (reward - offset) / slope - ridge.baseline
        return ridge._replace(played=scale * ridge.played), ridge.baseline + scale * surplus
