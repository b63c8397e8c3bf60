"""What is believed of each arm's mean, and environments that draw from it.

The prior comes from the user's words or from a pilot table, and a `Belief` adds the pilot's labels.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Interval, Len
from jax import Array
from scipy import special

from bwcro_jax.core import InputError, Positive, Problem
from bwcro_jax.core.labels import LabelNoise, ResolvedSource
from bwcro_jax.core.validation import checked_scalar
from bwcro_jax.envs.synthetic import FixedMeans, standard_normal
from bwcro_jax.planning.pilot import Counts, PilotTable

_Rate = Annotated[Positive, Interval(lt=1)]
_Pair = Annotated[list[Positive], Len(2, 2)]
Keys = dict[str, float | list[float]]
# Log-odds from a peak: 0.5% apart, from 10⁻⁶ out to where the flattest prior has no mass left.
_OFFSETS = 1e-6 * np.sinh(np.linspace(-26, 26, 10_401))


class BetaPrior(NamedTuple):
    """For rewards of 0 or 1."""

    a: float
    b: float


class NormalPrior(NamedTuple):
    """For real rewards, which vary about their arm's mean by `reward_var`."""

    mean: float
    var: float
    reward_var: float


Prior = BetaPrior | NormalPrior


class StatedPrior(NamedTuple):
    """The arguments of `plan` that describe the prior, unchecked."""

    prior: Sequence[float] | None
    rate: float | None
    spread: float | None
    mean: float | None
    reward_sd: float | None

    @property
    def is_real(self) -> bool:
        return self.mean is not None or self.reward_sd is not None


def _beta(rate: float, spread: float) -> BetaPrior:
    weight = (math.sqrt(rate * (1 - rate)) / spread) ** 2 - 1
    return BetaPrior(rate * weight, (1 - rate) * weight)


def _stated_beta(stated: StatedPrior) -> BetaPrior:
    prior, rate, spread, *_ = stated
    if rate is None and spread is None:
        return BetaPrior(*(1.0, 1.0) if prior is None else checked_scalar("prior", prior, _Pair))
    if prior is not None:
        raise InputError("give either prior, or rate and spread, not both")
    if rate is None or spread is None:
        raise InputError("give rate and spread together, such as 0.025 and 0.01 for 2.5% ± 1%")
    rate, spread = checked_scalar("rate", rate, _Rate), checked_scalar("spread", spread, Positive)
    widest = math.sqrt(rate * (1 - rate))
    if not 1e-4 * widest <= spread <= 0.999 * widest:
        raise InputError(
            f"spread = {spread:g}: at a rate of {rate:g} it should be between "
            f"{1e-4 * widest:.2g} and {0.999 * widest:.3g}"
        )
    return _beta(rate, spread)


def _stated_normal(stated: StatedPrior) -> NormalPrior:
    if stated.prior is not None or stated.rate is not None:
        raise InputError(
            "prior and rate are for rewards of 0 or 1; real ones take mean, spread and reward_sd"
        )
    if stated.mean is None or stated.spread is None or stated.reward_sd is None:
        raise InputError(
            "give mean, spread and reward_sd together: a typical arm's mean reward, how far arms' "
            "means differ, and how far one reward strays from its arm's mean"
        )
    return NormalPrior(
        checked_scalar("mean", stated.mean, float),
        checked_scalar("spread", stated.spread, Positive) ** 2,
        checked_scalar("reward_sd", stated.reward_sd, Positive) ** 2,
    )


def _fitted_beta(ratings: PilotTable) -> BetaPrior:
    (shown, spread), noise = ratings.mean_and_spread, ratings.source.noise.moments()
    least = 0.5 / ratings.counts.labels.sum()
    rate = min(max(noise.debias(shown), least), 1 - least)
    # No wider than a prior worth two labels, as the uniform one is.
    return _beta(rate, min(spread / noise.slope, math.sqrt(rate * (1 - rate) / 3)))


def _filled(stated: StatedPrior, ratings: PilotTable) -> StatedPrior:
    """With the table's figure for each that the user left out."""
    noise_var = ratings.source.noise_var
    if stated.reward_sd is None and ratings.variance <= noise_var:
        raise InputError(
            f"pilot_table: its ratings have a variance of {ratings.variance:.3g}, which noise_var "
            f"= {noise_var:g} would more than explain; lower that, or give reward_sd"
        )
    mean, spread = ratings.mean_and_spread
    fitted = {"mean": mean, "spread": spread, "reward_sd": abs(ratings.variance - noise_var) ** 0.5}
    return stated._replace(**{k: v for k, v in fitted.items() if getattr(stated, k) is None})


def prior_of(stated: StatedPrior, ratings: PilotTable | None) -> Prior:
    """What is stated; and where nothing is, what the table's candidates are like."""
    if ratings is None:
        return _stated_normal(stated) if stated.is_real else _stated_beta(stated)
    if not ratings.variance:
        raise InputError(
            "pilot_table: no candidate's ratings vary, so it does not show how far a rating can be "
            "trusted; rate more items, or give the counts as pilot"
        )
    if stated.is_real or not ratings.is_binary:
        return _stated_normal(_filled(stated, ratings))
    if any(value is not None for value in stated):
        return _stated_beta(stated)
    return _fitted_beta(ratings)


class BetaArms(FixedMeans):
    """Each trial draws arm i's Bernoulli mean from Beta(a[i], b[i])."""

    a: np.ndarray
    b: np.ndarray

    def problem(self) -> Problem:
        return Problem(arms=len(self.a))

    def init(self, key: Array, cost: Array, horizon: Array) -> Array:
        return jax.random.beta(key, self.a, self.b)


class NormalArms(FixedMeans):
    """Each trial draws its arms' means from normals, and rewards are normal about those."""

    means: np.ndarray
    deviations: np.ndarray
    noise_var: Positive

    def problem(self) -> Problem:
        return Problem(arms=len(self.means), rewards="real", noise_var=self.noise_var)

    def init(self, key: Array, cost: Array, horizon: Array) -> Array:
        return self.means + self.deviations * jax.random.normal(key, self.means.shape)

    def reward(self, mean: Array, noise: Array) -> Array:
        return mean + jnp.sqrt(self.noise_var) * standard_normal(noise)


def _after_noisy_labels(a: float, b: float, seen: np.ndarray) -> tuple[float, float]:
    """The Beta with the posterior's mean and variance. `seen` has rows (ones, labels, *noise)."""
    ones, labels, *noise = seen.T[:, :, None]

    def log_density(odds: np.ndarray) -> np.ndarray:
        one, zero = LabelNoise(*noise).label_probabilities(
            special.expit(odds), special.expit(-odds)
        )
        likelihood = np.sum(ones * np.log(one) + (labels - ones) * np.log(zero), axis=0)
        return likelihood + a * special.log_expit(odds) + b * special.log_expit(-odds)

    odds = _OFFSETS
    for _ in range(2):
        odds = odds[log_density(odds).argmax()] + _OFFSETS
    probabilities = special.softmax(log_density(odds) + np.log(np.gradient(_OFFSETS)))
    mean, rest = probabilities @ special.expit(odds), probabilities @ special.expit(-odds)
    weight = mean * rest / (probabilities @ (special.expit(odds) - mean) ** 2) - 1
    return mean * weight, rest * weight


@dataclasses.dataclass(frozen=True)
class Belief:
    """A prior that all arms share, and each source's labels so far."""

    arms: int
    prior: Prior
    pilot: Sequence[Counts] = ()

    @property
    def is_real(self) -> bool:
        return isinstance(self.prior, NormalPrior)

    def _beta(self, prior: BetaPrior) -> BetaArms:
        total, weight, noisy = np.full(self.arms, prior.a), np.full(self.arms, sum(prior)), []
        for source, ones, labels in self.pilot:
            if source.noise.is_exact:
                total, weight = total + ones, weight + labels
            else:
                noisy.append(np.broadcast_arrays(ones, labels, *source.noise))
        a, b = total, weight - total
        if noisy:
            by_arm = zip(a, b, np.moveaxis(np.array(noisy), 2, 0), strict=True)
            a, b = np.array([_after_noisy_labels(*arm) for arm in by_arm]).T
        return BetaArms(a=a, b=b)

    def _normal(self, prior: NormalPrior) -> NormalArms:
        precision = np.full(self.arms, 1 / prior.var)
        weighted_sum = prior.mean * precision
        for source, totals, labels in self.pilot:
            variance = prior.reward_var + source.noise.moments().added
            precision, weighted_sum = (
                precision + labels / variance,
                weighted_sum + totals / variance,
            )
        return NormalArms(
            means=weighted_sum / precision, deviations=precision**-0.5, noise_var=prior.reward_var
        )

    @functools.cached_property
    def env(self) -> BetaArms | NormalArms:
        """Draws each trial's means from this belief."""
        prior = self.prior
        return self._normal(prior) if isinstance(prior, NormalPrior) else self._beta(prior)

    @property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The `[arms]` expected means, and their standard deviations."""
        if isinstance(self.env, NormalArms):
            return self.env.means, self.env.deviations
        a, b = self.env.a, self.env.b
        return a / (a + b), np.sqrt(a * b / (a + b + 1)) / (a + b)

    @property
    def reward_var(self) -> np.ndarray:
        """`[arms]`, of one reward about its arm's expected mean."""
        if isinstance(self.prior, NormalPrior):
            return np.full(self.arms, self.prior.reward_var)
        return self.moments[0] * (1 - self.moments[0])

    def quality(self, source: ResolvedSource) -> np.ndarray:
        """`[arms]`, how many exact labels one of this source's is worth."""
        return self.reward_var / (self.reward_var + source.noise.moments().added)

    def restated(self, counts: Counts, other: ResolvedSource) -> Counts:
        """The counts from `other` that would tell as much."""
        true_totals = counts.source.noise.moments().debias(counts.totals, counts.labels)
        offset, slope, _ = other.noise.moments()
        ratio = self.quality(counts.source) / self.quality(other)
        totals = ratio * (offset * counts.labels + slope * true_totals)
        labels = ratio * counts.labels
        return Counts(other, totals if self.is_real else np.clip(totals, 0, labels), labels)

    def pooled(self, source: ResolvedSource) -> Counts:
        """The whole pilot, as if this source had given it."""
        parts = [self.restated(counts, source) for counts in self.pilot]
        zeros = np.zeros(self.arms)
        return Counts(
            source, sum((p.totals for p in parts), zeros), sum((p.labels for p in parts), zeros)
        )

    def keys(self, first: ResolvedSource) -> Keys:
        """As `voi` takes it, which reads a pilot as labels of the `first` source."""
        prior = self.prior
        keys: Keys = (
            {"prior_mean": prior.mean, "prior_var": prior.var, "noise_var": prior.reward_var}
            if isinstance(prior, NormalPrior)
            else {"prior_a": prior.a, "prior_b": prior.b}
        )
        if self.pilot:
            _, totals, labels = self.pooled(first)
            keys |= {"pilot_labels": labels.tolist(), "pilot_rewards": totals.tolist()}
        return keys
