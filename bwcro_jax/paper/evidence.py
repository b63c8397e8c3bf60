"""What a claim's rule is made of: estimates with paired intervals, and checks against limits."""

import dataclasses
import math
from typing import Literal

import numpy as np
import xarray as xr

from bwcro_jax.paper.experiments import PRINTED
from bwcro_jax.stats.intervals import mean_interval, t_interval
from bwcro_jax.stats.selection import Value, trial_values

CONFIDENCE = 0.95


class PolicyNotRun(LookupError):
    """A policy that the claim needs was left out of the sweep."""


@dataclasses.dataclass
class Reading:
    """An experiment's results, with each policy in `printed` replaced by its printed variant."""

    results: xr.Dataset
    printed: frozenset[str] = frozenset()
    used_printed: bool = False

    def of(self, policy: str) -> xr.Dataset:
        if policy in self.printed:
            self.used_printed, policy = True, policy + PRINTED
        if policy not in self.results["policy"].values:
            raise PolicyNotRun(policy)
        return self.results.sel(policy=policy, drop=True)

    def regret(self, policy: str) -> xr.DataArray:
        return trial_values(self.of(policy), "regret", per_step=True)

    def reward(self, policy: str) -> xr.DataArray:
        return trial_values(self.of(policy), "reward", per_step=True)

    def labels(self, policy: str) -> xr.DataArray:
        return trial_values(self.of(policy), "labels", per_step=True)


def mean(values: xr.DataArray) -> xr.Dataset:
    return xr.Dataset(mean_interval(values.rename(None), CONFIDENCE))


def ratio(top: xr.DataArray, bottom: xr.DataArray) -> xr.Dataset:
    """The ratio of two means over the same trials, with the delta method's interval."""
    scale = bottom.mean("trial")
    scale = scale.where(scale > 0)
    estimate = top.mean("trial") / scale
    error = mean((top - estimate * bottom) / scale)
    return xr.Dataset(t_interval(estimate, error["se"], error["trials"], CONFIDENCE))


def at_end(values: xr.DataArray, axis: str, which: Literal["least", "most"]) -> xr.DataArray:
    """The values at the smallest or the largest coordinate of an axis."""
    return values.sortby(axis).isel({axis: 0 if which == "least" else -1}, drop=True)


@dataclasses.dataclass(frozen=True)
class Finding:
    """A check's outcome and its deciding cell. `refuted`: the interval is outside the limits."""

    measure: str
    rule: str
    passed: bool
    refuted: bool
    estimate: float
    low: float
    high: float
    cell: dict[str, Value]
    cells: int
    cells_passed: int


def check(
    measure: str,
    estimates: xr.Dataset,
    *,
    above: float = -math.inf,
    below: float = math.inf,
    cells: Literal["every", "some"] = "every",
    where: xr.DataArray | None = None,
) -> Finding:
    """Check that the whole interval lies within the limits, in "every" cell or in "some".

    Only the cells that `where` marks are considered.
    """
    dims = list(estimates["mean"].dims)
    scope = xr.DataArray(True) if where is None else where
    rows = estimates.assign(scope=scope).expand_dims("row").to_dataframe().reset_index()
    rows = rows[rows["scope"]]
    margins = np.nan_to_num(np.minimum(rows["low"] - above, below - rows["high"]), nan=-math.inf)
    outside = ((rows["high"] <= above) | (rows["low"] >= below)).to_numpy()
    if cells == "some":
        position = int(np.argmax(margins))
    else:  # a cell that refutes the claim says more than one that is merely noisy
        position = int(np.lexsort((margins, ~outside))[0])
    deciding = rows.to_dict("records")[position]
    limits = {"above": above, "below": below}
    rule = " and ".join(f"{side} {x:g}" for side, x in limits.items() if math.isfinite(x))
    return Finding(
        measure=measure,
        rule=rule + (f" in {cells} cell" if dims else ""),
        passed=bool(margins[position] > 0),
        refuted=bool(outside.any() if cells == "every" else outside.all()),
        estimate=deciding["mean"],
        low=deciding["low"],
        high=deciding["high"],
        cell={str(dim): deciding[dim] for dim in dims},
        cells=len(rows),
        cells_passed=int(np.sum(margins > 0)),
    )
