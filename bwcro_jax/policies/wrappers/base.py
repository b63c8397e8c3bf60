"""The bases of policies that hold another policy."""

from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core import Obs, Policy, Problem, State
from bwcro_jax.policies import needs

Inner = TypeVar("Inner")  # the base's state


class Wrapper(Policy[State], Generic[State, Inner]):
    """Delegates to `base` every method that the wrapper has no part in."""

    base: Policy[Inner]

    def inner(self, state: State) -> Inner:
        """The base's state."""
        raise NotImplementedError

    def told(self, obs: Obs) -> Obs:
        """What the base sees of a step."""
        return obs

    def _pass_on(self, inner: Inner, action: Array, reward: Array) -> Inner:
        """The base's state after the label that `update` was given."""
        if self._feedback is None:
            return self.base.update(inner, action, reward)
        return self.base.learn(inner, self._feedback_with(action, reward))

    def check(self, problem: Problem) -> None:
        self.base.check(problem)

    def metrics(self, state: State) -> Mapping[str, ArrayLike]:
        return self.base.metrics(self.inner(state))

    def greedy(self, state: State, obs: Obs) -> Array:
        return self.base.greedy(self.inner(state), self.told(obs))

    def commitment_ends(self, obs: Obs) -> Array:
        return jnp.minimum(self.base.commitment_ends(self.told(obs)), obs.horizon)

    @property
    def reopenings(self) -> Sequence[int]:
        return self.base.reopenings

    def regret_constant(self, obs: Obs, printed: bool) -> Array:
        return self.base.regret_constant(obs, printed)

    @property
    def steady(self) -> bool:
        return self.base.steady

    @property
    def greedy_when_unlabelled(self) -> bool:
        return self.base.greedy_when_unlabelled


class Counted(NamedTuple, Generic[Inner]):
    """The base's state, and how many labels have arrived. `budget` counts `paid` in `[labels]`."""

    base: Inner
    labels: Array
    paid: Array | None = None


class LabelLimit(Wrapper[Counted[Inner], Inner], Generic[Inner]):
    """Counts labels as they arrive, and at some point allows no more. A subclass says when."""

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
        """The base's step and the label that it requests, while labels are `allowed` and after."""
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


def label_if(buys: Array, request: ArrayLike) -> Array:
    """A wrapper's own decision to buy: from the source that the base requests, or the first."""
    if not jnp.issubdtype(jnp.result_type(request), jnp.integer):
        return buys
    return jnp.where(buys, jnp.maximum(request, 1), 0)
