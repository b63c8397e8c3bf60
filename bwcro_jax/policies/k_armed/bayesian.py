"""Conjugate beliefs about each arm's mean: a prior, a pilot's counts, and the labels bought."""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bwcro_jax.core import Finite, InputError, NonNegative, Obs, Positive, Problem
from bwcro_jax.policies.k_armed.base import ArmPolicy
from bwcro_jax.policies.numerics.arm_stats import ArmStats
from bwcro_jax.policies.numerics.pooling import pooled_rates
from bwcro_jax.policies.sellers import Errors

_KNOWN = 1e9  # the labels' worth of a mean that the environment discloses


class Beliefs(NamedTuple):
    """Each arm's posterior mean, and how many exact labels' worth of evidence it rests on."""

    mean: Array
    weight: Array


class BayesianPolicy(ArmPolicy):
    """Starts each arm at Beta(`prior_a`, `prior_b`), by default the problem's, plus a pilot.

    `pilot_labels` is how many labels each arm has had already, and `pilot_rewards` their totals.
    Under `[labels]`, the pilot's are the first source's.
    """

    prior_a: Positive | None = None
    prior_b: Positive | None = None
    pilot_labels: Sequence[NonNegative] | None = None
    pilot_rewards: Sequence[Finite] | None = None

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if self.pilot_labels is None and self.pilot_rewards is None:
            return
        if self.pilot_labels is None or self.pilot_rewards is None:
            raise InputError("give pilot_labels and pilot_rewards together")
        labels, rewards = np.asarray(self.pilot_labels), np.asarray(self.pilot_rewards)
        for name, values in (("pilot_labels", labels), ("pilot_rewards", rewards)):
            if len(values) != problem.arms:
                raise InputError(f"{name} has {len(values)} values for {problem.arms} arms")
        if problem.rewards == "real":
            impossible = (labels == 0) & (rewards != 0)
        else:
            impossible = (rewards < 0) | (rewards > labels)
        for arm in np.flatnonzero(impossible):
            raise InputError(
                f"pilot_rewards[{arm}] = {rewards[arm]:g} cannot come from {labels[arm]:g} labels"
            )

    def prior(self, problem: Problem) -> tuple[float, float]:
        """The prior as imagined exact labels: the total of their rewards, and their number."""
        a = problem.prior_a if self.prior_a is None else self.prior_a
        b = problem.prior_b if self.prior_b is None else self.prior_b
        return a, a + b

    def reward_variance(self, problem: Problem) -> float:
        """σ² of an exact label of a real reward."""
        return problem.noise_var

    def evidence(
        self, problem: Problem, xp: ModuleType = jnp, pilot: bool = True
    ) -> tuple[Array, Array]:
        """Each arm's total and number of labels before step 1, in the array library `xp`."""
        total, weight = (value + xp.zeros(problem.arms) for value in self.prior(problem))
        if pilot and self.pilot_labels is not None:
            total = total + xp.asarray(self.pilot_rewards, float)
            weight = weight + xp.asarray(self.pilot_labels, float)
        if problem.holdout is not None:
            known = xp.arange(problem.arms) == 1
            total = xp.where(known, _KNOWN * problem.holdout, total)
            weight = xp.where(known, _KNOWN, weight)
        return total, weight

    def init(self, problem: Problem) -> ArmStats:
        """With several sources, each array is `[sources, arms]`."""
        stats = super().init(problem)
        sources = 1 if problem.labels is None else len(problem.labels.sellers)
        return (
            stats if sources == 1 else jax.tree.map(lambda row: jnp.stack([row] * sources), stats)
        )

    def update(self, state: ArmStats, action: Array, reward: Array) -> ArmStats:
        source = jnp.int32(1) if self._held_feedback is None else self._held_feedback.source
        return _added(state, source, action, reward)

    def beliefs(self, state: ArmStats, problem: Problem) -> Beliefs:
        """An arm with no evidence at all, as under a flat prior, has a mean of −∞."""
        if problem.labels is not None:
            return self._pooled(state, problem)
        total, weight = self.evidence(problem)
        return _averaged(total + state.total, weight + state.count.astype(float))

    def _pooled(self, state: ArmStats, problem: Problem) -> Beliefs:
        """About the true means, with each source's labels weighed by their accuracy."""
        total, weight = self.evidence(problem, pilot=False)
        totals, counts = jnp.atleast_2d(state.total, state.count.astype(float))
        if self.pilot_labels is not None:
            totals = totals.at[0].add(jnp.asarray(self.pilot_rewards, float))
            counts = counts.at[0].add(jnp.asarray(self.pilot_labels, float))
        offset, slope, added = Errors.of(problem)
        totals = (totals - counts * offset[:, None]) / slope[:, None]
        if problem.rewards != "real":
            return Beliefs(*pooled_rates(total, weight, totals, counts, added))
        variance = self.reward_variance(problem)
        quality = (variance / (variance + added))[:, None]
        return _averaged(total + (quality * totals).sum(0), weight + (quality * counts).sum(0))

    def greedy(self, state: ArmStats, obs: Obs) -> Array:
        return obs.argmax(self.beliefs(state, obs.problem).mean)

    def committed(self, state: ArmStats, obs: Obs) -> bool:
        # A label that is not worth buying now is worth less on every later step.
        return True

    @property
    def greedy_when_unlabelled(self) -> bool:
        return True


def _averaged(total: Array, weight: Array) -> Beliefs:
    return Beliefs(jnp.where(weight > 0, total / weight, -jnp.inf), weight)


def _added(stats: ArmStats, source: Array, arm: Array, reward: Array) -> ArmStats:
    if stats.count.ndim == 1:
        return stats.add(arm, reward)
    place = (source - 1) * stats.count.shape[1] + arm
    added = jax.tree.map(jnp.ravel, stats).add(place, reward)
    return cast(ArmStats, jax.tree.map(lambda new, old: new.reshape(old.shape), added, stats))
