"""Sliding-window UCB (Garivier and Moulines, 2011), for means that change."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
from annotated_types import Interval
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core import NonNegative, Obs, Policy, Problem, static
from bwcro_jax.policies import needs
from bwcro_jax.policies.k_armed.base import beta_prior
from bwcro_jax.policies.k_armed.ucb import squared_range

_LONGEST_WINDOW = 1_000_000


class Window(NamedTuple):
    """A ring buffer of the latest labels, `[window]` arms and rewards, and their `[arms]` sums."""

    arms: Array
    rewards: Array
    oldest: Array
    counts: Array
    totals: Array


class SlidingWindowUCB(Policy[Window]):
    """Play the highest upper bound from the last `window` labels, and label every step.

    An arm with n of the window's N labels has the bound mean + S√(`exploration`·ln N / n), where S
    is the range of a reward.

    >>> SlidingWindowUCB(window=200).exploration
    0.5
    """

    window: Annotated[int, Interval(ge=1, le=_LONGEST_WINDOW)] = static()
    exploration: NonNegative = 0.5

    def check(self, problem: Problem) -> None:
        needs.fixed_arms(problem)
        needs.unbiased(problem)
        needs.no_rounds(problem)

    def init(self, problem: Problem) -> Window:
        no_arm = jnp.full(self.window, problem.arms, jnp.int32)
        zeros = jnp.zeros(problem.arms)
        return Window(no_arm, jnp.zeros(self.window), jnp.int32(0), zeros, zeros)

    def step(self, state: Window, key: Array, obs: Obs) -> tuple[Window, Array, ArrayLike]:
        log = jnp.log(jnp.maximum(jnp.sum(state.counts), 1))
        share = 1 / jnp.maximum(state.counts, 1)
        radius = jnp.sqrt(self.exploration * squared_range(obs.problem) * log * share)
        upper = jnp.where(state.counts > 0, state.totals * share + radius, jnp.inf)
        return state, obs.argmax(upper), True

    def update(self, state: Window, action: Array, reward: Array) -> Window:
        slot, arms = state.oldest, jnp.arange(len(state.counts), dtype=jnp.int32)
        enters, leaves = arms == action, arms == state.arms[slot]
        counts = state.counts + enters.astype(float) - leaves.astype(float)
        change = jnp.where(enters, reward, 0) - jnp.where(leaves, state.rewards[slot], 0)
        return Window(
            state.arms.at[slot].set(action),
            state.rewards.at[slot].set(reward),
            jnp.where(slot + 1 < self.window, slot + 1, 0),
            counts,
            jnp.where(counts > 0, state.totals + change, 0),
        )

    def greedy(self, state: Window, obs: Obs) -> Array:
        if obs.problem.rewards == "real":
            means = state.totals / jnp.maximum(state.counts, 1)
            return obs.argmax(jnp.where(state.counts > 0, means, -jnp.inf))
        # An arm may have one label in the window, which the prior keeps from looking perfect.
        a, b = beta_prior(obs.problem, None, None)
        return obs.argmax((state.totals + a) / (state.counts + a + b))

    @property
    def steady(self) -> bool:
        return True
