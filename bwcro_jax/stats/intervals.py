"""Intervals and quantiles over trials. Trials that are NaN have not finished, and do not count."""

import warnings
from collections.abc import Sequence
from numbers import Real

import numpy as np
import xarray as xr
from scipy import special

from bwcro_jax.errors import InputError
from bwcro_jax.stats.selection import PROPORTIONS

# Not a Dataset, in which `mean` would clash with the axis of that name that `one_armed` has.
Interval = dict[str, xr.DataArray]


def upper_tail(confidence: float) -> float:
    """The quantile level at the upper end of a two-sided interval: 0.975 for 0.95."""
    if not isinstance(confidence, Real) or not 0 < confidence < 1:
        raise InputError(f"confidence = {confidence!r}: should be between 0 and 1, such as 0.95")
    return (1 + confidence) / 2


def is_proportion(values: xr.DataArray) -> bool:
    # A partial result holds them as floats, to have room for NaN.
    return values.dtype == bool or values.name in PROPORTIONS


def t_interval(
    mean: xr.DataArray, se: xr.DataArray, trials: xr.DataArray, confidence: float
) -> Interval:
    """Student's interval, as `trials`, `mean`, `se`, `low` and `high`. One trial gives none."""
    quantile = trials.copy(data=special.stdtrit(trials.values - 1, upper_tail(confidence)))
    ends = {"low": mean - se * quantile, "high": mean + se * quantile}
    return {"trials": trials, "mean": mean, "se": se} | ends


def mean_interval(values: xr.DataArray, confidence: float) -> Interval:
    """The mean over `trial`. A proportion gets Wilson's interval, which has width at 0 and 1."""
    sample = values.astype(float)
    trials = sample.count("trial")
    mean = sample.sum("trial") / trials.where(trials > 0)
    squares = ((sample - mean) ** 2).sum("trial")
    se = (squares / (trials * (trials - 1.0)).where(trials > 1)) ** 0.5
    interval = t_interval(mean, se, trials, confidence)
    if is_proportion(values):
        interval |= wilson_interval(mean, trials, confidence)
    return interval


def wilson_interval(share: xr.DataArray, trials: xr.DataArray, confidence: float) -> Interval:
    """Wilson's score interval for a proportion, as `low` and `high`."""
    z = special.ndtri(upper_tail(confidence))
    weight = z * z / trials.where(trials > 0)
    centre = (share + weight / 2) / (1 + weight)
    margin = (weight * share * (1 - share) + weight**2 / 4) ** 0.5 / (1 + weight)
    return {"low": (centre - margin).clip(0, share), "high": (centre + margin).clip(share, 1)}


def difference_interval(first: xr.DataArray, second: xr.DataArray, confidence: float) -> Interval:
    """The mean of `first - second` over the trials that both have finished.

    Proportions get Bonett and Price's interval, which adds one win for each side.
    """
    differences = (first.astype(float) - second.astype(float)).rename("difference")
    interval = mean_interval(differences, confidence)
    if not is_proportion(first):
        return interval
    padded = interval["trials"].where(interval["trials"] > 0) + 2
    centre = differences.sum("trial") / padded
    discordant = (abs(differences).sum("trial") + 2) / padded
    margin = special.ndtri(upper_tail(confidence)) * ((discordant - centre**2) / padded) ** 0.5
    return interval | {"low": (centre - margin).clip(min=-1), "high": (centre + margin).clip(max=1)}


def trial_quantiles(values: xr.DataArray, levels: Sequence[float]) -> list[xr.DataArray]:
    """Each quantile over `trial`, interpolated between the two nearest trials."""
    if (
        np.ndim(levels) != 1
        or not len(levels)
        or not all(isinstance(q, Real) and 0 <= q <= 1 for q in levels)
    ):
        raise InputError(f"levels = {levels!r}: should be a list from 0 to 1, such as [0.5, 0.9]")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN slice")
        by_level = np.nanquantile(values.astype(float), levels, axis=values.get_axis_num("trial"))
    return [values.isel(trial=0, drop=True).copy(data=quantile) for quantile in by_level]
