"""What a line and its band show: the mean and its interval, or the median and two quantiles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from bwcro_jax.errors import InputError
from bwcro_jax.stats.intervals import Interval, mean_interval, quantiles_of, t_interval
from bwcro_jax.stats.selection import trial_values, variables_of


class Band(NamedTuple):
    """Each array is `[policy, x]`. Only a band of quantiles needs its `meaning` stated."""

    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray
    meaning: str | None = None


def _of_interval(found: Interval, x: str) -> Band:
    mean, low, high = (
        found[part].transpose("policy", x).values for part in ("mean", "low", "high")
    )
    return Band(mean, low, high)


def check_band(quantiles: Sequence[float]) -> None:
    is_pair = np.shape(quantiles) == (2,) and np.asarray(quantiles).dtype.kind in "iuf"
    if not is_pair or not 0 <= quantiles[0] < quantiles[1] <= 1:
        raise InputError(f"quantiles = {quantiles!r}: should be a low and a high, as (0.1, 0.9)")


def _of_quantiles(values: xr.DataArray, x: str, quantiles: Sequence[float]) -> Band:
    check_band(quantiles)
    low, high, median = quantiles_of(values.transpose("policy", x, "trial"), (*quantiles, 0.5))
    meaning = f"median, and {100 * quantiles[0]:g}% to {100 * quantiles[1]:g}% quantiles"
    return Band(median.values, low.values, high.values, meaning)


def along(
    cell: xr.Dataset,
    axis: str,
    variable: str,
    per_step: bool,
    confidence: float,
    quantiles: Sequence[float] | None,
) -> Band:
    """Of the trials' final values."""
    values = trial_values(cell, variable, per_step)
    if quantiles is None:
        return _of_interval(mean_interval(values, confidence), axis)
    return _of_quantiles(values, axis, quantiles)


def over_time(
    cell: xr.Dataset,
    variable: str,
    per_step: bool,
    confidence: float,
    quantiles: Sequence[float] | None,
) -> tuple[np.ndarray, Band]:
    """The steps at which curves were kept, and the band at each."""
    if f"{variable}_curve" not in cell:
        curved = ", ".join(name for name in variables_of(cell) if f"{name}_curve" in cell)
        raise InputError(f"{variable} has no curve over time; these do: {curved or 'none'}")
    steps, points = np.unique(cell["step"].values, return_index=True)
    kept = cell.isel(point=points)
    divisor = kept["step"] if per_step else 1
    if quantiles is None:
        mean, se = (kept[f"{variable}_{part}"] / divisor for part in ("curve", "curve_se"))
        found = t_interval(mean, se, cell[variable].count("trial"), confidence)
        return steps, _of_interval(found, "point")
    if f"{variable}_trial_curve" not in cell:
        raise InputError(
            f"quantiles over time need each trial's curve of {variable}; run the sweep with "
            'keep = ["trial_curves"], or draw the final values with `against` or `distribution`'
        )
    return steps, _of_quantiles(kept[f"{variable}_trial_curve"] / divisor, "point", quantiles)
