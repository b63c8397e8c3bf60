"""Two Bernoulli arms with Beta priors: the problem that `bayes_optimal` solves."""

from typing import NamedTuple

import numpy as np
from scipy import integrate, special

from bwcro_jax.policies.numerics.flipped import Rates

_MOST_NODES = 1024  # exact up to 2,000 labels, and finer than the posterior up to 100,000


class Game(NamedTuple):
    """Each arm's prior is `weights` imagined labels with `totals` successes.

    Labels that may be flipped do not add to such a prior, so a pilot's are kept apart.
    """

    totals: tuple[float, float]
    weights: tuple[float, float]
    cost: float
    horizon: int
    flip: float = 0.0
    pilot_ones: tuple[float, float] = (0.0, 0.0)
    pilot_labels: tuple[float, float] = (0.0, 0.0)

    @property
    def exchangeable(self) -> bool:
        pairs = (self.totals, self.weights, self.pilot_ones, self.pilot_labels)
        return all(first == second for first, second in pairs)

    def _rates(self, arm: int, nodes: int) -> Rates:
        """One arm's belief after its pilot."""
        a, b = np.maximum([self.totals[arm], self.weights[arm] - self.totals[arm]], 1e-12)
        prior = Rates.beta(a, b, nodes)
        return prior.given(self.flip, self.pilot_ones[arm], self.pilot_labels[arm])

    def means(self, arm: int, cap: int) -> list[np.ndarray]:
        """Entry [n][s] is the arm's posterior mean after s ones among n ≤ `cap` labels."""
        if self.flip:
            nodes = min(int(cap + self.pilot_labels[arm]) // 2 + 2, _MOST_NODES)
            return self._rates(arm, nodes).means(self.flip, cap)
        total, weight = self.totals[arm], self.weights[arm]
        return [(total + np.arange(n + 1)) / (weight + n) for n in range(cap + 1)]

    def clairvoyant_reward(self) -> float:
        """T·E[max θ]."""
        if any(self.pilot_labels):
            first, second = (self._rates(arm, _MOST_NODES) for arm in range(2))
            return self.horizon * first.expected_maximum(second)
        a, weights = np.array(self.totals), np.array(self.weights)
        a, b = np.maximum(a, 1e-12), np.maximum(weights - a, 1e-12)
        # Quantiles as break points, or the quadrature could step over a narrow prior.
        quantiles = special.betaincinv(a, b, np.array([[1e-9], [0.5], [1 - 1e-9]]))
        both_below, _ = integrate.quad(
            lambda x: special.betainc(a, b, x).prod(),
            0,
            1,
            points=np.unique(quantiles.round(9)),
            epsabs=1e-11,
            limit=200,
        )
        return self.horizon * (1 - both_below)
