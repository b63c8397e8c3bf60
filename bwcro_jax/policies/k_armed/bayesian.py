"""Conjugate beliefs about each arm's mean: a prior, a pilot's counts, and the labels bought."""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from bwcro_jax.core import Finite, InputError, NonNegative, Obs, Positive, Problem
from bwcro_jax.core.labels import NoiseMoments
from bwcro_jax.policies import sources
from bwcro_jax.policies.k_armed.base import ArmPolicy, ArmStats
from bwcro_jax.policies.numerics.scalars import TINIER

_KNOWN = 1e9  # the weight, in labels, of a mean that the environment discloses
_BISECTIONS = 22
# A real judge is also harsh or lenient to all arms alike, by about this many times `bias_sd`.
_SHIFT = 3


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
        """The prior as exact pseudo-observations: the total of their rewards, and their number."""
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
        stats, count = super().init(problem), len(problem.label_model.resolved)
        return stats if count == 1 else jax.tree.map(lambda row: jnp.stack([row] * count), stats)

    def update(self, state: ArmStats, action: Array, reward: Array) -> ArmStats:
        source = jnp.int32(1) if self._feedback is None else self._feedback.source
        return _added(state, source, action, reward)

    def beliefs(self, state: ArmStats, problem: Problem) -> Beliefs:
        """An arm with no evidence at all, as under a flat prior, has a mean of −∞."""
        if problem.labels is not None:
            return self._pooled(state, problem)
        total, weight = self.evidence(problem)
        return _averaged(total + state.total, weight + state.count.astype(float))

    def _by_source(self, state: ArmStats, problem: Problem) -> tuple[Array, Array]:
        """`[sources, arms]`: unbiased estimates of the rewards' totals, and numbers of labels."""
        totals, counts = jnp.atleast_2d(state.total, state.count.astype(float))
        if self.pilot_labels is not None:
            totals = totals.at[0].add(jnp.asarray(self.pilot_rewards, float))
            counts = counts.at[0].add(jnp.asarray(self.pilot_labels, float))
        return jax.vmap(NoiseMoments.debias)(sources.noise_moments(problem), totals, counts), counts

    def trust(self, state: ArmStats, problem: Problem, more: ArrayLike = 0) -> Array:
        """`[sources, arms]`, the share of their weight that a bias leaves to a source's labels.

        The mean of n labels of variance v, here with `more` to come, has the variance b² + v/n.
        """
        (totals, counts), noise = self._by_source(state, problem), sources.noise_moments(problem)
        variance = jnp.full(problem.arms, self.reward_variance(problem))
        if problem.rewards != "real":
            total, weight = self.evidence(problem, pilot=False)
            edge = 1 / (2 + counts.sum(0))
            mean = jnp.clip((total + totals.sum(0)) / (weight + counts.sum(0)), edge, 1 - edge)
            variance = mean * (1 - mean)
        bias = jnp.square(sources.terms(problem).bias_sd / noise.slope)[:, None]
        return 1 / (1 + (counts + more) * bias / (variance[None] + noise.added[:, None]))

    def _without_bias(self, state: ArmStats, problem: Problem) -> tuple[Array, Array]:
        """`_by_source`, as fewer labels, and less any shift that a source gives to all arms."""
        (totals, counts), trust = self._by_source(state, problem), self.trust(state, problem)
        bias_sd = jnp.asarray(sources.terms(problem).bias_sd)
        exact = (bias_sd == 0).astype(float)
        means, weights = totals / jnp.maximum(counts, TINIER), trust * counts
        anchors = exact @ counts
        truth = exact @ totals / jnp.maximum(anchors, TINIER)
        overlap = weights * anchors[None] / jnp.maximum(weights + anchors[None], TINIER)
        doubt = jnp.square(_SHIFT * bias_sd)
        shift = doubt * jnp.sum(overlap * (means - truth[None]), axis=1)
        shift /= doubt * overlap.sum(axis=1) + self.reward_variance(problem)
        return weights * (means - shift[:, None]), weights

    def _pooled(self, state: ArmStats, problem: Problem) -> Beliefs:
        """About the true means, with each source's labels weighed by their accuracy."""
        total, weight = self.evidence(problem, pilot=False)
        read = self._without_bias if problem.label_model.is_biased else self._by_source
        (totals, counts), added = read(state, problem), sources.noise_moments(problem).added
        if problem.rewards != "real":
            slopes = sources.terms(problem).noise.added_slope
            return _pooled_rates(total, weight, totals, counts, added, slopes)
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


def _pooled_rates(
    total: Array,
    weight: Array,
    totals: Array,
    counts: Array,
    added: Array,
    slopes: Array | None = None,
) -> Beliefs:
    """One Beta belief about each arm's rate, from labels of differing accuracy.

    The prior is `weight` exact labels with this `total`, both `[arms]`. `totals` and `counts`
    are `[sources, arms]`, of labels that are unbiased but have `[sources]` `added` variance.
    Each counts as about θ(1 − θ)/(θ(1 − θ) + added) exact labels, and the mean θ is the one that
    this weighting gives back. Under unequal error rates, `added` changes with θ at these `slopes`.
    """
    chex.assert_shape([totals, counts], (len(added), len(total)))
    # The mean of θ(1 − θ) is n/(n + 1) of its value at the mean, which favours exact labels.
    most = weight + jnp.sum(counts / (1 + 4 * added[:, None]), axis=0)
    added = added[:, None] * (1 + 1 / most[None])
    exact_weight = weight + jnp.sum(counts, axis=0)
    exact = (total + jnp.sum(totals, axis=0)) / exact_weight, exact_weight
    noisy = jnp.any((added > 0) & (counts > 0), axis=0)

    def added_at(mean: Array) -> Array:
        return added if slopes is None else jnp.maximum(added + slopes[:, None] * (mean - 0.5), 0)

    def bisect(_: Array, search: tuple[Array, Array]) -> tuple[Array, Array]:
        mean, half_width = search
        noise = (mean * (1 - mean))[None]
        residuals = (totals - counts * mean[None]) * noise / (noise + added_at(mean[None]))
        rises = total - weight * mean + jnp.sum(residuals, axis=0) > 0
        return mean + jnp.where(rises, half_width, -half_width), half_width / 2

    def solved() -> tuple[Array, Array]:
        start = jnp.full_like(total, 0.5), jnp.asarray(0.25, total.dtype)
        mean = lax.fori_loop(0, _BISECTIONS, bisect, start)[0][None]
        noise, extra = mean * (1 - mean), added_at(mean)
        expected = weight + jnp.sum(counts * noise / (noise + extra), axis=0)
        # Labels that point beyond 0 or 1 press the belief against that end, and narrow it.
        pressed = (totals - counts * mean) * (2 * mean - 1) * extra / jnp.square(noise + extra)
        observed = jnp.maximum(expected + jnp.sum(pressed, axis=0), expected / 2)
        return jnp.where(noisy, mean[0], exact[0]), jnp.where(noisy, observed, exact[1])

    return Beliefs(*lax.cond(noisy.any(), solved, lambda: exact))
