"""Labelling by the value of information, when what a label tells goes out of date.

`voi` values a label by the R steps that are left. Under drift a label also has a lifetime. Let the
gap between two arms have the variance P, to which drift adds q a step while it fades at the rate λ.
A tracker that holds P steady loses q/P − λ of an old label's effect on each step, by fading and by
newer labels. The variance that the label explains goes twice as fast, so 1/R gains 2(q/P − λ).
"""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import (
    Finite,
    InputError,
    Obs,
    Policy,
    Positive,
    Probability,
    Problem,
)
from bwcro_jax.policies import needs, sources
from bwcro_jax.policies.k_armed.base import beta_prior
from bwcro_jax.policies.k_armed.bayesian import Beliefs
from bwcro_jax.policies.k_armed.voi import GapStats, LabelValuation, check_prior_keys, label_value

_FASTEST_DECAY = 20.0  # stands for a rate of 1, whose decay is infinite


class Drift(NamedTuple):
    """The law of every mean: its long-run mean and variance, and −ln of one step's correlation.

    `noise_var` is a label's variance, or None for Beta beliefs, whose mean implies it.
    """

    mean: Array
    variance: Array
    decay: Array
    noise_var: Array | None


class Tracker(NamedTuple):
    """The `[arms]` posterior means and variances as of the latest label, `age` steps ago.

    With normal beliefs this is the Kalman filter. A Beta belief takes the same two moments.
    """

    mean: Array
    variance: Array
    age: Array
    drift: Drift

    @classmethod
    def of(cls, arms: int, drift: Drift) -> "Tracker":
        return cls(jnp.full(arms, drift.mean), jnp.full(arms, drift.variance), jnp.int32(0), drift)

    def aged(self) -> "Tracker":
        return self._replace(age=self.age + 1)

    def now(self) -> "Tracker":
        """The same beliefs, as of this step. One step at a time, float32 would lose a slow fade."""
        drift = self.drift
        faded = -jnp.expm1(-drift.decay * self.age.astype(float))
        mean = self.mean + faded * (drift.mean - self.mean)
        variance = self.variance + faded * (2 - faded) * (drift.variance - self.variance)
        return Tracker(mean, variance, jnp.int32(0), drift)

    @property
    def weight(self) -> Array:
        """`[arms]`, how many labels' worth of evidence leaves these variances."""
        if self.drift.noise_var is not None:
            return self.drift.noise_var / self.variance
        # Near 0 or 1, fading can leave more variance than any Beta belief has.
        least = (self.drift.mean * (1 - self.drift.mean) / self.drift.variance - 1) / 2
        return jnp.fmax(self.mean * (1 - self.mean) / self.variance - 1, least)

    def add(self, arm: Array, reward: Array) -> "Tracker":
        chex.assert_rank([arm, reward], 0)
        now, noise_var = self.now(), self.drift.noise_var
        gain = 1 / (now.weight + 1)
        mean = now.mean + gain * (reward - now.mean)
        variance = gain * (mean * (1 - mean) / (1 + gain) if noise_var is None else noise_var)
        labelled = jnp.arange(len(mean), dtype=arm.dtype) == arm
        return now._replace(
            mean=jnp.where(labelled, mean, now.mean),
            variance=jnp.where(labelled, variance, now.variance),
        )


class ForgettingVoI(LabelValuation, Policy[Tracker]):
    """`VoI` for means that change: beliefs fade at `rate`, so labels become worth buying again.

    The prior is the law of a mean in the long run: Beta(`prior_a`, `prior_b`) for rewards within
    [0, 1], and otherwise Normal(`prior_mean`, `prior_var`). The rate, the prior and `noise_var` are
    the environment's unless they are set here. A label must be worth `thrift` times its price.
    `log_scale`, `z_decay` and `leader_weight` are those of `VoI`.

    >>> ForgettingVoI(rate=0.001).thrift
    1.0
    """

    rate: Probability | None = None
    prior_a: Positive | None = None
    prior_b: Positive | None = None
    prior_mean: Finite | None = None
    prior_var: Positive | None = None
    noise_var: Positive | None = None

    def check(self, problem: Problem) -> None:
        needs.fixed_arms(problem)
        needs.unbiased(problem)
        needs.no_rounds(problem)
        check_prior_keys(self, problem)
        self._check_drift_is_known(problem)

    def _check_drift_is_known(self, problem: Problem) -> None:
        needed = ("rate", "prior_mean", "prior_var") if problem.rewards == "real" else ("rate",)
        missing = [name for name in needed if getattr(self, name) is None]
        if missing and problem.drift_rate is None:
            raise InputError(
                f"this environment does not say how its means drift: set {', '.join(missing)}"
            )

    def init(self, problem: Problem) -> Tracker:
        self._check_drift_is_known(problem)  # a user's wrapper may not pass `check` on
        rate = jnp.asarray(problem.drift_rate if self.rate is None else self.rate, float)
        decay = jnp.minimum(-jnp.log1p(-rate), _FASTEST_DECAY)
        if problem.rewards == "real":
            mean = problem.baseline if self.prior_mean is None else self.prior_mean
            variance = problem.weight_bound**2 if self.prior_var is None else self.prior_var
            noise_var = jnp.asarray(sources.label_variance(problem, self.noise_var), float)
        else:
            a, b = beta_prior(problem, self.prior_a, self.prior_b)
            mean, noise_var = a / (a + b), None
            variance = mean * (b / (a + b)) / (a + b + 1)
        drift = Drift(jnp.asarray(mean, float), jnp.asarray(variance, float), decay, noise_var)
        return Tracker.of(problem.arms, drift)

    def step(self, state: Tracker, key: Array, obs: Obs) -> tuple[Tracker, Array, Array]:
        state = state.aged()
        now, drift, leader = state.now(), state.drift, self.greedy(state, obs)
        # Labels on their way leave less for another to tell.
        beliefs = Beliefs(now.mean, now.weight + obs.outstanding.astype(float))
        index = leader.astype(jnp.uint32)
        if drift.noise_var is None:
            stats = GapStats.beta(beliefs, index)
        else:
            stats = GapStats.normal(beliefs, index, drift.noise_var)
        # q and P. Each of the two arms gains 2λ of the long-run variance on a step.
        added, uncertainty = 4 * drift.decay * drift.variance, now.variance + now.variance[index]
        turnover = 2 * jnp.fmax(added / uncertainty - drift.decay, drift.decay)
        lifetime = obs.remaining / (1 + obs.remaining * turnover)
        profit = label_value(self, stats, index, lifetime) - self.thrift * sources.prices(obs)
        label = jnp.max(profit) > 0
        return state, jnp.where(label, obs.argmax(profit), leader), label

    def update(self, state: Tracker, action: Array, reward: Array) -> Tracker:
        return state.add(action, reward)

    def greedy(self, state: Tracker, obs: Obs) -> Array:
        # All the means fade alike, which keeps their order.
        return obs.argmax(state.mean)

    @property
    def greedy_when_unlabelled(self) -> bool:
        return True
