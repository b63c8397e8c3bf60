"""What is believed of each arm's mean after the pilot."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from scipy import special

from bwcro_jax.core import Source
from bwcro_jax.planning.believed import Believed, BelievedReal
from bwcro_jax.planning.pilot import Counts
from bwcro_jax.planning.prior import BetaPrior, NormalPrior, Prior

Keys = dict[str, float | list[float]]
# Log-odds from a peak: 0.5% apart, from 10⁻⁶ out to where the flattest prior has no mass left.
_OFFSETS = 1e-6 * np.sinh(np.linspace(-26, 26, 10_401))


def _after_flips(a: float, b: float, seen: np.ndarray) -> tuple[float, float]:
    """The Beta with the posterior's mean and variance. A row of `seen` is (ones, labels, flip)."""
    ones, labels, flip = seen.T[:, :, None]

    def log_density(odds: np.ndarray) -> np.ndarray:
        one, zero = (flip + (1 - 2 * flip) * special.expit(side * odds) for side in (1, -1))
        likelihood = np.sum(ones * np.log(one) + (labels - ones) * np.log(zero), axis=0)
        return likelihood + a * special.log_expit(odds) + b * special.log_expit(-odds)

    odds = _OFFSETS
    for _ in range(2):
        odds = odds[log_density(odds).argmax()] + _OFFSETS
    chances = special.softmax(log_density(odds) + np.log(np.gradient(_OFFSETS)))
    mean, rest = chances @ special.expit(odds), chances @ special.expit(-odds)
    weight = mean * rest / (chances @ (special.expit(odds) - mean) ** 2) - 1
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

    def _beta(self, prior: BetaPrior) -> Believed:
        total, weight, flipped = np.full(self.arms, prior.a), np.full(self.arms, sum(prior)), []
        for seller, ones, labels in self.pilot:
            if seller.flip:
                flipped.append((ones, labels, np.full(self.arms, seller.flip)))
            else:
                total, weight = total + ones, weight + labels
        a, b = total, weight - total
        if flipped:
            by_arm = zip(a, b, np.moveaxis(np.array(flipped), 2, 0), strict=True)
            a, b = np.array([_after_flips(*arm) for arm in by_arm]).T
        return Believed(a=a, b=b)

    def _normal(self, prior: NormalPrior) -> BelievedReal:
        precision = np.full(self.arms, 1 / prior.var)
        pull = prior.mean * precision
        for seller, totals, labels in self.pilot:
            variance = prior.reward_var + (seller.noise_var or 0)
            precision, pull = precision + labels / variance, pull + totals / variance
        return BelievedReal(
            means=pull / precision, deviations=precision**-0.5, noise_var=prior.reward_var
        )

    @functools.cached_property
    def env(self) -> Believed | BelievedReal:
        """Draws each trial's means from this belief."""
        prior = self.prior
        return self._normal(prior) if isinstance(prior, NormalPrior) else self._beta(prior)

    @property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The `[arms]` expected means, and their standard deviations."""
        if isinstance(self.env, BelievedReal):
            return self.env.means, self.env.deviations
        a, b = self.env.a, self.env.b
        return a / (a + b), np.sqrt(a * b / (a + b + 1)) / (a + b)

    @property
    def reward_var(self) -> np.ndarray:
        """`[arms]`, of one reward about its arm's expected mean."""
        if isinstance(self.prior, NormalPrior):
            return np.full(self.arms, self.prior.reward_var)
        return self.moments[0] * (1 - self.moments[0])

    def quality(self, seller: Source) -> np.ndarray:
        """`[arms]`, how many exact labels one of this seller's is worth."""
        added = (seller.noise_var or 0) + (1 / (1 - 2 * (seller.flip or 0)) ** 2 - 1) / 4
        return self.reward_var / (self.reward_var + added)

    def restated(self, counts: Counts, other: Source) -> Counts:
        """The counts from `other` that would tell as much."""
        flip, other_flip = counts.seller.flip or 0, other.flip or 0
        true_totals = (counts.totals - flip * counts.labels) / (1 - 2 * flip)
        ratio = self.quality(counts.seller) / self.quality(other)
        totals = ratio * (other_flip * counts.labels + (1 - 2 * other_flip) * true_totals)
        labels = ratio * counts.labels
        return Counts(other, totals if self.is_real else np.clip(totals, 0, labels), labels)

    def pooled(self, seller: Source) -> Counts:
        """The whole pilot, as if this seller had given it."""
        parts = [self.restated(counts, seller) for counts in self.pilot]
        zeros = np.zeros(self.arms)
        return Counts(
            seller, sum((p.totals for p in parts), zeros), sum((p.labels for p in parts), zeros)
        )

    def keys(self, first: Source) -> Keys:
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
