"""Paired tests, and corrections for running many of them."""

from typing import Literal

import numpy as np
import scipy  # its `stats` takes a second to load, and does so on first use
import xarray as xr

from bwcro_jax.stats.intervals import is_proportion, mean_interval

Test = Literal["t", "wilcoxon"]
Correction = Literal["holm", "bonferroni", "bh", "by", "none"]

CORRECTION_NAMES = {
    "holm": "Holm's correction",
    "bonferroni": "Bonferroni's correction",
    "bh": "Benjamini and Hochberg's correction",
    "by": "Benjamini and Yekutieli's correction",
    "none": "no correction",
}


def name_of(test: Test, values: xr.DataArray) -> str:
    if is_proportion(values):
        return "exact McNemar tests"
    return "paired t-tests" if test == "t" else "Wilcoxon signed-rank tests"


def _sign_test(differences: xr.DataArray) -> np.ndarray:
    """On differences of 0/1 values, this is McNemar's exact test."""
    wins, losses = ((sign * differences > 0).sum("trial").values for sign in (1, -1))
    return np.minimum(1, 2 * scipy.stats.binom.cdf(np.minimum(wins, losses), wins + losses, 0.5))


def _t_test(differences: xr.DataArray) -> np.ndarray:
    found = mean_interval(differences, 0.95)
    size, se, trials = abs(found["mean"].values), found["se"].values, found["trials"].values
    # Differences that are all the same have no t. Their signs are still evidence.
    varies = se > 1e-12 * size
    p = 2 * scipy.stats.t.sf(size / np.where(varies, se, np.nan), trials - 1)
    return np.where(varies, p, _sign_test(differences))


def _signed_rank_test(differences: np.ndarray) -> tuple[float, float]:
    differences = differences[abs(differences) > 0]
    if not differences.size:
        return 1.0, 0.0
    lean = np.sign(differences) @ scipy.stats.rankdata(abs(differences))
    return float(scipy.stats.wilcoxon(differences).pvalue), lean


def paired_test(
    first: xr.DataArray, second: xr.DataArray, test: Test
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's two-sided p, and a number that is positive if the test finds `first` larger.

    Only trials that both have count. With fewer than two, p is NaN.
    """
    differences = (first.astype(float) - second.astype(float)).rename(None).transpose(..., "trial")
    lean = differences.sum("trial").values
    if is_proportion(first):
        p = _sign_test(differences)
    elif test == "t":
        p = _t_test(differences)
    else:
        p, lean = np.vectorize(_signed_rank_test, signature="(n)->(),()")(differences.values)
    return np.where(differences.count("trial") > 1, p, np.nan), lean


def adjusted(p: np.ndarray, correction: Correction) -> np.ndarray:
    """One family's p-values, raised so that each can be set against the family's level."""
    found, tested = p.copy(), np.flatnonzero(~np.isnan(p))
    order = tested[np.argsort(p[tested])]
    if correction == "holm":
        found[order] = np.maximum.accumulate(p[order] * np.arange(order.size, 0, -1))
    elif correction == "bonferroni":
        found *= order.size
    elif correction != "none" and order.size:
        found[order] = scipy.stats.false_discovery_control(p[order], method=correction)
    return np.minimum(found, 1)
