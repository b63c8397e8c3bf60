"""Successive halving (Karnin, Koren and Somekh 2013), the usual way to spend a fixed budget."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Count, Obs, Policy, Problem
from bwcro_jax.policies import needs, sources
from bwcro_jax.policies.k_armed.base import ArmStats
from bwcro_jax.policies.numerics.scalars import cube_root


class HalvingStage(NamedTuple):
    """The `[arms]` still in, the labels that each has had, and how many it is to have (int32)."""

    alive: Array
    asked: Array
    quota: Array


class HalvingState(NamedTuple):
    stats: ArmStats
    field: HalvingStage


class SuccessiveHalving(Policy[HalvingState]):
    """Label the arms equally often and drop the worse half, in ⌈log₂ k⌉ stages; then play the last.

    The stages share `budget` labels equally. Each keeps the earlier ones' labels, passes on what it
    could not spend, and rates no item twice. The default budget is (k·σ²·T²/c²)^(1/3), and at most
    T/2.

    >>> SuccessiveHalving(budget=1000).budget
    1000
    """

    budget: Count | None = None

    def check(self, problem: Problem) -> None:
        needs.fixed_arms(problem)
        needs.unbiased(problem)

    def init(self, problem: Problem) -> HalvingState:
        field = HalvingStage(
            jnp.ones(problem.arms, bool), jnp.zeros(problem.arms, jnp.int32), jnp.int32(0)
        )
        return HalvingState(ArmStats.empty(problem.arms), field)

    def update(self, state: HalvingState, action: Array, reward: Array) -> HalvingState:
        return state._replace(stats=state.stats.add(action, reward))

    def step(self, state: HalvingState, key: Array, obs: Obs) -> tuple[HalvingState, Array, Array]:
        is_over = ~_needs_label(state.field).any() & ~(obs.outstanding > 0).any()
        is_over &= jnp.sum(state.field.alive) > 1
        field = lax.cond(is_over, lambda: self._next_stage(state, obs), lambda: state.field)
        owed = _needs_label(field)
        turn, label = obs.argmax(jnp.where(owed, -field.asked.astype(float), -jnp.inf)), owed.any()
        asked = field.asked.at[turn.astype(jnp.uint32)].add(label.astype(jnp.int32))
        state = state._replace(field=field._replace(asked=asked))
        return state, jnp.where(label, turn, self.greedy(state, obs)), label

    def greedy(self, state: HalvingState, obs: Obs) -> Array:
        return obs.argmax(_scores(state))

    def committed(self, state: HalvingState, obs: Obs) -> bool:
        return True

    @property
    def greedy_when_unlabelled(self) -> bool:
        return True

    def _budget(self, obs: Obs) -> Array:
        if self.budget is not None:
            return jnp.minimum(jnp.asarray(self.budget, jnp.int32), obs.horizon)
        horizon = obs.horizon.astype(float)
        scale = horizon * jnp.sqrt(sources.label_variance(obs.problem))
        affordable = jnp.minimum(scale / sources.price(obs), 1e15)
        labels = obs.problem.arms ** (1 / 3) * cube_root(affordable) ** 2
        return jnp.minimum(labels, horizon / 2).astype(jnp.int32)

    def _next_stage(self, state: HalvingState, obs: Obs) -> HalvingStage:
        """Drop the worse arms, and give the rest their quota: none once labels have run out."""
        alive, asked, quota = state.field
        size = jnp.sum(alive, dtype=jnp.int32)
        left = self._budget(obs) - jnp.sum(asked, dtype=jnp.int32)
        kept = (size + 1) // 2
        if orders := sources.orders(obs):  # a stage is an order, so too few call for deeper cuts
            rounds = orders.left.astype(float)
            deeper = jnp.ceil(size.astype(float) ** (rounds / (rounds + 1)) - 1e-3)
            kept = jnp.minimum(kept, deeper.astype(jnp.int32))
        kept = jnp.clip(jnp.where(quota == 0, size, kept), 1, jnp.maximum(left, 1))
        stages = 32 - lax.clz(kept - 1)
        if orders:
            stages = jnp.minimum(stages, orders.left)
        more = jnp.maximum(left // kept // jnp.maximum(stages, 1), 1)
        if obs.problem.items:
            more = jnp.minimum(more, obs.problem.items - quota)
        more = jnp.where(stages > 0, more, 0)
        order = jnp.lexsort((-obs.priority, -_scores(state)))
        places = jnp.zeros_like(asked).at[order].set(jnp.arange(len(asked), dtype=jnp.int32))
        return HalvingStage(places < jnp.where(more > 0, kept, 1), asked, quota + more)


def _needs_label(field: HalvingStage) -> Array:
    return field.alive & (field.asked < field.quota)


def _scores(state: HalvingState) -> Array:
    """An arm with no label comes after those that have one, and before those that were dropped."""
    means = jnp.where(
        state.stats.count > 0, state.stats.mean, jnp.finfo(state.stats.mean.dtype).min
    )
    return jnp.where(state.field.alive, means, -jnp.inf)
