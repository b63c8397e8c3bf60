"""The base of wrappers that count labels, and at some point allow no more."""

from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core import Obs, Problem
from bwcro_jax.policies import needs
from bwcro_jax.policies.wrappers.base import Inner, Wrapper


class Counted(NamedTuple, Generic[Inner]):
    """The base's state, and how many labels have arrived. `budget` counts `paid` in `[labels]`."""

    base: Inner
    labels: Array
    paid: Array | None = None


class Rationing(Wrapper[Counted[Inner], Inner], Generic[Inner]):
    """Counts labels as they arrive. Its subclasses say when they run out."""

    @property
    def turns_greedy(self) -> bool:
        """Whether it plays the base's best estimate once labels have run out."""
        raise NotImplementedError

    def check(self, problem: Problem) -> None:
        try:
            super().check(problem)
        except needs.NoOrderError:  # running out ends the order
            super().check(needs.without_rounds(problem))

    def inner(self, state: Counted[Inner]) -> Inner:
        return state.base

    def init(self, problem: Problem) -> Counted[Inner]:
        return Counted(self.base.init(problem), jnp.int32(0))

    def follow(
        self, state: Counted[Inner], key: Array, obs: Obs, allowed: Array
    ) -> tuple[Counted[Inner], ArrayLike, Array]:
        """The base's step and the label that it wants, while labels are `allowed` and after."""
        base, action, label = self.base.step(state.base, key, obs)
        if self.turns_greedy:
            action = jnp.where(allowed, jnp.asarray(action, jnp.int32), self.greedy(state, obs))
            # A base that forgets as it steps would otherwise drift from a commitment.
            base = jax.tree.map(
                lambda new, old: old if new is old else jnp.where(allowed, new, old),
                base,
                state.base,
            )
        return state._replace(base=base), action, jnp.asarray(label)

    def update(self, state: Counted[Inner], action: Array, reward: Array) -> Counted[Inner]:
        return Counted(self._pass_on(state.base, action, reward), state.labels + 1, state.paid)


def can_order(obs: Obs) -> Array | bool:
    """Whether a request for a label would be met."""
    return True if obs.orders_left is None else obs.orders_left > 0
