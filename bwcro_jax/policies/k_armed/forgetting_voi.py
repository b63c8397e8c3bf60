"""Labelling by the value of information, when what a label tells goes out of date.

`voi` values a label by the R steps that are left. Under drift a label also has a lifetime. Let the
gap between two arms have the variance P, to which drift adds q a step while it fades at the rate λ.
A tracker that holds P steady loses q/P − λ of an old label's effect on each step, by fading and by
newer labels. The variance that the label explains goes twice as fast, so 1/R gains 2(q/P − λ).
"""

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import (
    Finite,
    InputError,
    NonNegative,
    Obs,
    Policy,
    Positive,
    Probability,
    Problem,
)
from bwcro_jax.policies import first_source, needs
from bwcro_jax.policies.k_armed.base import beta_prior
from bwcro_jax.policies.k_armed.bayesian import Beliefs
from bwcro_jax.policies.k_armed.label_value import beta_contest, label_worth, normal_contest
from bwcro_jax.policies.numerics.tracking import Drift, Tracker

_FASTEST_DECAY = 20.0  # stands for a rate of 1, whose decay is infinite


class ForgettingVoI(Policy[Tracker]):
    """`VoI` for means that change: beliefs fade at `rate`, so labels become worth buying again.

    The prior is the law of a mean in the long run: Beta(`prior_a`, `prior_b`) for rewards within
    [0, 1], and otherwise Normal(`prior_mean`, `prior_var`). The rate, the prior and `noise_var` are
    the environment's unless they are set here. A label must be worth `thrift` times its price.

    >>> ForgettingVoI(rate=0.001).thrift
    1.0
    """

    rate: Probability | None = None
    prior_a: Positive | None = None
    prior_b: Positive | None = None
    prior_mean: Finite | None = None
    prior_var: Positive | None = None
    noise_var: Positive | None = None
    thrift: NonNegative = 1.0

    def check(self, problem: Problem) -> None:
        needs.fixed_arms(problem)
        needs.no_rounds(problem)
        beta, normal = ("prior_a", "prior_b"), ("prior_mean", "prior_var", "noise_var")
        for name in beta if problem.rewards == "real" else normal:
            if getattr(self, name) is not None:
                raise InputError(f"{name} does not apply to {problem.rewards} rewards")
        self._check_told(problem)

    def _check_told(self, problem: Problem) -> None:
        wanted = ("rate", "prior_mean", "prior_var") if problem.rewards == "real" else ("rate",)
        missing = [name for name in wanted if getattr(self, name) is None]
        if missing and problem.drift_rate is None:
            raise InputError(
                f"this environment does not say how its means drift: set {', '.join(missing)}"
            )

    def init(self, problem: Problem) -> Tracker:
        self._check_told(problem)  # a user's wrapper may not pass `check` on
        rate = jnp.asarray(problem.drift_rate if self.rate is None else self.rate, float)
        decay = jnp.minimum(-jnp.log1p(-rate), _FASTEST_DECAY)
        if problem.rewards == "real":
            mean = problem.baseline if self.prior_mean is None else self.prior_mean
            variance = problem.weight_bound**2 if self.prior_var is None else self.prior_var
            noise_var = jnp.asarray(first_source.label_variance(problem, self.noise_var), float)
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
            contest = beta_contest(beliefs, index)
        else:
            contest = normal_contest(beliefs, index, drift.noise_var)  # type: ignore[arg-type]
        # q and P. Each of the two arms gains 2λ of the long-run variance on a step.
        added, uncertainty = 4 * drift.decay * drift.variance, now.variance + now.variance[index]
        turnover = 2 * jnp.fmax(added / uncertainty - drift.decay, drift.decay)
        lifetime = obs.remaining / (1 + obs.remaining * turnover)
        profit = label_worth(contest, index, lifetime) - self.thrift * first_source.prices(obs)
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
