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

from bwcro_jax.core import Env, InputError, Positive, Problem, Pull, Round
from bwcro_jax.core.labels import LabelNoise, ResolvedSource
from bwcro_jax.core.validation import checked_scalar
from bwcro_jax.envs.shuffle import permutation_seed, permuted_index
from bwcro_jax.envs.synthetic import FixedMeans, standard_normal
from bwcro_jax.planning.pilot import Counts, PilotTable

_Rate = Annotated[Positive, Interval(lt=1)]
_Pair = Annotated[list[Positive], Len(2, 2)]
Keys = dict[str, float | list[float]]
# Log-odds from a peak: 0.5% apart, from 10⁻⁶ out to where the flattest prior has no mass left.
_OFFSETS = 1e-6 * np.sinh(np.linspace(-26, 26, 10_401))
_LEAST_SPREAD = 0.02  # of the noise's deviation: it would take 2,500 items to see less
_SPREADS, _NOISES = 64, 16  # points of a table's posterior
_ITEMS, _ITEM_EFFECTS = 4096, 2**20  # shared items that may be rated, and the pool they are from
Instance = tuple[Array, Array, Array]  # the means, the noise's variance, and the items' seed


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


class TableArms(Env):
    """Each trial draws a point of a posterior, and then its means. Arrays have a row for each."""

    told: Problem
    probabilities: np.ndarray
    noise_vars: np.ndarray
    means: np.ndarray
    deviations: np.ndarray
    item_var: float

    def problem(self) -> Problem:
        return self.told

    def init(self, key: Array, cost: Array, horizon: Array) -> Instance:
        keys = jax.random.split(key, 3)
        point = jax.random.choice(keys[0], len(self.probabilities), p=self.probabilities)
        draws = jax.random.normal(keys[1], (self.told.arms,))
        means = jnp.asarray(self.means)[point] + jnp.asarray(self.deviations)[point] * draws
        means = means if self.told.rewards == "real" else jnp.clip(means, 0, 1)
        return means, jnp.asarray(self.noise_vars)[point], permutation_seed(keys[2])

    def round(self, instance: Instance, t: Array, noise: Array) -> Round:
        return Round(instance[0])

    def pay(self, instance: Instance, pull: Pull) -> Array:
        (_, noise_var, seed), item = instance, jnp.int32(0) if pull.item is None else pull.item
        ease = (permuted_index(seed, item, _ITEM_EFFECTS) + 0.5) / _ITEM_EFFECTS
        if self.told.rewards == "real":
            effect = jnp.sqrt(self.item_var) * standard_normal(ease)
            return pull.mean + effect + jnp.sqrt(noise_var) * standard_normal(pull.noise)
        # Two ratings agree by more than chance when both follow the item's own draw.
        own = 1 - jnp.sqrt(self.item_var / (self.item_var + noise_var))
        return (jnp.where(pull.noise < own, pull.noise / own, ease) < pull.mean).astype(float)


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

    def _discounted(self, counts: Counts) -> Counts:
        """The fewer labels that a biased source's are worth, as `voi` counts them."""
        (source, totals, labels), noise = counts, counts.source.noise.moments()
        if not source.bias_sd:
            return counts
        rate = (totals + 1) / (labels + 2)
        own = self.prior.reward_var if isinstance(self.prior, NormalPrior) else rate * (1 - rate)
        trust = 1 / (1 + labels * (source.bias_sd / noise.slope) ** 2 / (own + noise.added))
        return Counts(source, trust * totals, trust * labels)

    def _beta(self, prior: BetaPrior) -> BetaArms:
        total, weight, noisy = np.full(self.arms, prior.a), np.full(self.arms, sum(prior)), []
        for source, ones, labels in map(self._discounted, self.pilot):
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
        for source, totals, labels in map(self._discounted, self.pilot):
            variance = prior.reward_var + source.noise.moments().added
            precision, weighted_sum = (
                precision + labels / variance,
                weighted_sum + totals / variance,
            )
        return NormalArms(
            means=weighted_sum / precision, deviations=precision**-0.5, noise_var=prior.reward_var
        )

    @functools.cached_property
    def env(self) -> BetaArms | NormalArms | TableArms:
        """Draws each trial's means from this belief."""
        prior = self.prior
        return self._normal(prior) if isinstance(prior, NormalPrior) else self._beta(prior)

    @property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The `[arms]` expected means, and their standard deviations."""
        if isinstance(env := self.env, TableArms):
            means = env.probabilities @ env.means
            return means, (
                env.probabilities @ (env.deviations**2 + (env.means - means) ** 2)
            ) ** 0.5
        if isinstance(env, NormalArms):
            return env.means, env.deviations
        a, b = env.a, env.b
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
        counts = counts if other.bias_sd else self._discounted(counts)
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableBelief(Belief):
    """A belief whose spread is learnt from a table. Its `prior` has the root mean square one.

    Attributes:
        net: the same belief without the items' effects, if items are shared.
        spread_range: the 5th and the 95th percentile of the spread.
        more_items: 0 if the pilot shows that the arms differ, and otherwise how many more would.
    """

    env: TableArms = dataclasses.field()
    net: Belief | None
    spread_range: np.ndarray
    more_items: int


def _more_items(means: np.ndarray, noise: float, labels: np.ndarray, spread: float) -> int:
    """For a test at 5% to find this spread 4 times in 5, if it finds none in these means."""
    scatter = labels @ (means - np.average(means, weights=labels)) ** 2 / noise
    critical, likely = special.chdtri(len(means) - 1, [0.05, 0.8])
    needed = noise / spread**2 * (critical / likely - 1)
    return 0 if scatter > critical else max(math.ceil(needed - labels.mean()), 0)


def _learnt(stated: StatedPrior, table: PilotTable, others: Sequence[Counts]) -> TableBelief:
    """A rating is its arm's mean, its item's effect and noise. Means are normal about a centre,
    with a log-uniform prior on their spread. What is stated is taken as known."""
    is_shared = table.is_shared and not others  # whose labels are of unknown items
    counts, total, share, freedom = table.fit(is_shared)
    noise, is_real = table.source.noise.moments(), stated.is_real or not table.is_binary
    reward_var = total / noise.slope**2 - noise.added
    if is_real and stated.reward_sd is None and reward_var <= 0:
        raise InputError(
            f"pilot_table: its ratings have a variance of {total:.3g}, which noise_var "
            f"= {noise.added:g} would more than explain; lower that, or give reward_sd"
        )
    # The mean and the spread are fitted below.
    filled = {"mean": 0.0, "spread": 1.0, "reward_sd": max(reward_var, total / 100) ** 0.5}
    filled = {key: value for key, value in filled.items() if getattr(stated, key) is None}
    known, arms = _stated_normal(stated._replace(**filled)), len(counts.labels)
    _, totals, labels = Belief(arms, known, [counts, *others]).pooled(table.source)
    shown, net = noise.debias(totals, labels) / labels, share * (known.reward_var + noise.added)

    # A grid whose points are equally likely until the means are seen, whatever their centre.
    spreads = np.geomspace(_LEAST_SPREAD * net**0.5, 3 * max(net**0.5, shown.std()), _SPREADS)
    spreads = np.repeat(spreads if "spread" in filled else known.var**0.5, _NOISES)
    ratios = freedom / special.chdtri(freedom, (np.arange(_NOISES) + 0.5) / _NOISES)
    noises = np.resize(net * ratios if "reward_sd" in filled else net, len(spreads))
    errors = noises[:, None] / labels
    precision = 1 / (spreads[:, None] ** 2 + errors)
    centres = precision @ shown / precision.sum(axis=1)
    fit = np.sum(np.log(precision) - precision * (shown - centres[:, None]) ** 2, axis=1)
    probabilities = special.softmax((fit - np.log(precision.sum(axis=1))) / 2)
    centre = float(probabilities @ centres) if "mean" in filled else known.mean
    spread, shrinkage = math.sqrt(probabilities @ spreads**2), errors * precision

    told = Problem(arms=arms, rewards="real", noise_var=known.reward_var, items=_ITEMS * is_shared)
    env = TableArms(
        told=told if is_real else Problem(arms=arms, items=told.items),
        probabilities=probabilities,
        noise_vars=np.maximum(noises - noise.added, noises / 100),
        means=shown + shrinkage * (centre - shown),
        deviations=np.sqrt(errors * (1 - shrinkage)),
        item_var=net / share - net,
    )
    prior: Prior = NormalPrior(centre, spread**2, known.reward_var)
    paired = NormalPrior(centre, spread**2, max(net - noise.added, net / 100))
    if not is_real:  # no wider than a prior worth two labels, as the uniform one is
        rate = float(np.clip(centre, 0.5 / labels.sum(), 1 - 0.5 / labels.sum()))
        prior = _beta(rate, min(spread, math.sqrt(rate * (1 - rate) / 3)))
    return TableBelief(
        arms=arms,
        prior=prior,
        pilot=[counts, *others],
        env=env,
        net=Belief(arms, paired, [counts]) if is_shared else None,
        spread_range=spreads[np.searchsorted(probabilities.cumsum(), [0.05, 0.95])],
        more_items=_more_items(shown, net, labels, spread) if "spread" in filled else 0,
    )


def belief_of(
    arms: int, stated: StatedPrior, table: PilotTable | None, counts: Sequence[Counts]
) -> Belief:
    """A table of successes only adds its counts to a prior that is stated."""
    if table is None:
        return Belief(arms, (_stated_normal if stated.is_real else _stated_beta)(stated), counts)
    if table.is_binary and not stated.is_real and any(value is not None for value in stated):
        return Belief(arms, _stated_beta(stated), [table.counts, *counts])
    return _learnt(stated, table, counts)
