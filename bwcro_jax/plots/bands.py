"""What a line and its band show: the mean and its interval, or the median and two quantiles."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from bwcro_jax.errors import InputError
from bwcro_jax.stats.intervals import Interval, mean_interval, quantiles_of, t_interval
from bwcro_jax.stats.selection import trial_values, variables_of

_ROUNDING = 1e-4  # of the largest total: a curve may be kept in float32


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
    if quantiles is None and _is_curve_of_these_trials(cell, variable):
        mean, se = (kept[f"{variable}_{part}"] / divisor for part in ("curve", "curve_se"))
        found = t_interval(mean, se, cell[variable].count("trial"), confidence)
        return steps, _of_interval(found, "point")
    if f"{variable}_trial_curve" not in cell:
        cause = (
            "the stored curve is the mean of all the sweep's trials; other trials or values"
            if quantiles is None
            else "quantiles over time"
        )
        raise InputError(
            f"{cause} need each trial's curve of {variable}; run the sweep with "
            'keep = ["trial_curves"], or draw the final values with `against` or `distribution`'
        )
    chosen = cell[variable].notnull()
    curves = (kept[f"{variable}_trial_curve"] / divisor).where(chosen)
    if quantiles is not None:
        return steps, _of_quantiles(curves, "point", quantiles)
    # As a stored curve does, it ends where the first trial ran out of events.
    whole = curves.count("trial") == chosen.sum("trial")
    return steps, _of_interval(mean_interval(curves.where(whole), confidence), "point")


def _is_curve_of_these_trials(cell: xr.Dataset, variable: str) -> bool:
    """Selecting or masking trials leaves a stored mean as it was."""
    curve, trials = cell[f"{variable}_curve"], cell["trial"].values
    run = json.loads(cell.attrs.get("spec", "{}")).get("trials", len(trials))
    if "trial" in curve.dims or not len(set(trials)) == len(trials) >= run:  # `where` adds the dim
        return False
    # A mask on this variable alone shows only in the values: the curve ends at their mean.
    values = cell[variable].astype(float)
    end = curve.where(cell["step"] == cell.get("horizon", np.nan))
    slack = _ROUNDING * abs(values).max("trial").fillna(0)
    mean = values.sum("trial") / values.count("trial").clip(1)
    return not (abs(end - mean) > slack).any()
