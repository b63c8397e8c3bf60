"""The exact posterior of a rate whose 0/1 labels may arrive inverted, on the host in float64."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special


class Rates(NamedTuple):
    """A belief about one rate, as `[nodes]` values in ascending order and their log weights."""

    values: np.ndarray
    log_weights: np.ndarray

    @classmethod
    def beta(cls, a: float, b: float, nodes: int) -> "Rates":
        """Gauss's rule, exact for fewer than 2·`nodes` labels. SciPy's overflows at large a, b."""
        n, both = np.arange(1, nodes), a + b
        # The continued fraction of Beta's moments gives the matrix of Golub and Welsch.
        odd = np.append(a / both, (n + a) * (n + both - 1) / ((2 * n + both - 1) * (2 * n + both)))
        even = n * (n + b - 1) / ((2 * n + both - 2) * (2 * n + both - 1))
        values, vectors = linalg.eigh_tridiagonal(
            odd + np.append(0, even), np.sqrt(odd[:-1] * even)
        )
        return cls(np.clip(values, 0, 1), np.log(vectors[0] ** 2 + np.finfo(float).tiny))

    def _posteriors(self, flip: float, ones: np.ndarray, labels: float) -> np.ndarray:
        """`[len(ones), nodes]` log weights, after each number of ones among `labels`."""
        shown, ones = flip + (1 - 2 * flip) * self.values, ones[:, None]
        likelihood = special.xlogy(ones, shown) + special.xlog1py(labels - ones, -shown)
        return np.asarray(special.log_softmax(self.log_weights + likelihood, axis=1))

    def given(self, flip: float, ones: float, labels: float) -> "Rates":
        return Rates(self.values, self._posteriors(flip, np.array([ones]), labels)[0])

    def means(self, flip: float, cap: int) -> list[np.ndarray]:
        """Entry [n][s] is the posterior mean after s ones among n ≤ `cap` labels."""
        ones = np.arange(cap + 1)
        return [
            np.exp(self._posteriors(flip, ones[: n + 1], n)) @ self.values for n in range(cap + 1)
        ]

    def expected_maximum(self, other: "Rates") -> float:
        larger = np.maximum.outer(self.values, other.values)
        return float(np.exp(self.log_weights) @ larger @ np.exp(other.log_weights))
