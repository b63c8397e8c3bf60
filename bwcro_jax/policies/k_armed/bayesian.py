"""Conjugate beliefs about each arm's mean: a prior, a pilot's counts, and the labels bought."""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bwcro_jax.core import Finite, InputError, NonNegative, Obs, Positive, Problem
from bwcro_jax.policies import first_source
from bwcro_jax.policies.k_armed.base import ArmPolicy, beta_prior
from bwcro_jax.policies.numerics.arm_stats import ArmStats

_KNOWN = 1e9  # the labels' worth of a mean that the environment discloses


class Beliefs(NamedTuple):
    """Each arm's posterior mean, and how many labels' worth of evidence it rests on."""

    mean: Array
    weight: Array


class BayesianPolicy(ArmPolicy):
    """Starts each arm at Beta(`prior_a`, `prior_b`), by default the problem's, plus a pilot.

    `pilot_labels` is how many labels each arm has had already, and `pilot_rewards` their totals.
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
        """The prior as imagined labels: the total of their rewards, and their number."""
        a, b = beta_prior(problem, self.prior_a, self.prior_b)
        return a, a + b

    def evidence(self, problem: Problem, xp: ModuleType = jnp) -> tuple[Array, Array]:
        """Each arm's total and number of labels before step 1, in the array library `xp`."""
        total, weight = (value + xp.zeros(problem.arms) for value in self.prior(problem))
        if self.pilot_labels is not None:
            total = total + xp.asarray(self.pilot_rewards, float)
            weight = weight + xp.asarray(self.pilot_labels, float)
        if problem.holdout is not None:
            known = xp.arange(problem.arms) == 1
            total = xp.where(
                known, _KNOWN * first_source.reported(problem.holdout, 1, problem), total
            )
            weight = xp.where(known, _KNOWN, weight)
        return total, weight

    def beliefs(self, state: ArmStats, problem: Problem) -> Beliefs:
        """An arm with no evidence at all, as under a flat prior, has a mean of −∞."""
        total, weight = self.evidence(problem)
        count = state.count.astype(float)
        total, weight = total + state.total, weight + count
        return Beliefs(jnp.where(weight > 0, total / weight, -jnp.inf), weight)

    def greedy(self, state: ArmStats, obs: Obs) -> Array:
        return obs.argmax(self.beliefs(state, obs.problem).mean)

    def committed(self, state: ArmStats, obs: Obs) -> bool:
        # A label that is not worth buying now is worth less on every later step.
        return True

    @property
    def greedy_when_unlabelled(self) -> bool:
        return True
