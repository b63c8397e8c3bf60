"""Fixed-N (Algorithm 2)."""

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core import Obs, Positive, Problem
from bwcro_jax.policies.k_armed.ucb import cube_root
from bwcro_jax.policies.wrappers.base import Wrapper


class Counted(NamedTuple):
    """The base's state, and how many labels have arrived."""

    base: Any
    labels: Array


class FixedN(Wrapper[Counted]):
    """Play `base`, and label until n = min(T, ⌈(TK/2c)^(2/3)⌉) labels are in.

    K comes from the base unless it is set. `then = "greedy"` plays the best estimate afterwards.
    `constant = "printed"` takes the linear K without its square root.

    >>> from bwcro_jax.policies import UCB
    >>> FixedN(base=UCB(), K=2.0).then
    'base'
    """

    K: Positive | None = None
    then: Literal["base", "greedy"] = "base"
    constant: Literal["root", "printed"] = "root"

    def init(self, problem: Problem) -> Counted:
        return Counted(self.base.init(problem), jnp.int32(0))

    def quota(self, obs: Obs) -> Array:
        """(TK/2c)^(2/3), which a count of labels is below until it reaches n."""
        printed = self.constant == "printed"
        constant = self.base.regret_constant(obs, printed) if self.K is None else self.K
        return jnp.square(cube_root(obs.horizon.astype(float) * constant / (2 * obs.cost)))

    @property
    def _turns_greedy(self) -> bool:
        return self.then == "greedy" or self.base.greedy_when_unlabelled

    def step(self, state: Counted, key: Array, obs: Obs) -> tuple[Counted, ArrayLike, Array]:
        base, action, _ = self.base.step(state.base, key, obs)
        # The margin keeps rounding from buying one more label when the quota is a whole number.
        margin = 1 - 4 * jnp.finfo(obs.cost.dtype).eps
        label = state.labels.astype(float) < margin * self.quota(obs)
        if self._turns_greedy:
            action = jnp.where(label, action, self.base.greedy(state.base, obs))
        return Counted(base, state.labels), action, label

    def update(self, state: Counted, action: Array, reward: Array) -> Counted:
        return Counted(self.base.update(state.base, action, reward), state.labels + 1)

    def committed(self, state: Counted, obs: Obs) -> bool:
        return self._turns_greedy or self.base.steady

    def greedy(self, state: Counted, obs: Obs) -> Array:
        return self.base.greedy(state.base, obs)

    @property
    def steady(self) -> bool:
        return self.base.steady
