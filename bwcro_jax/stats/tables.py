"""Results as DataFrames, with one row for each policy in each cell."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bwcro_jax.errors import InputError
from bwcro_jax.stats.final_arms import final_names
from bwcro_jax.stats.intervals import difference_interval, mean_interval, quantiles_of
from bwcro_jax.stats.selection import (
    Better,
    NoDirectionError,
    Selection,
    axes_of,
    checked_variable,
    loss_sign,
    policies_of,
    select,
    trial_values,
    value_text,
    variables_of,
)

_COUNTS = ("labels", "ended_on_best", "steps", "events", "final_arm")


def frame(columns: dict[str, xr.DataArray], dims: list[str]) -> pd.DataFrame:
    """A row for each place along the `dims`."""
    return xr.Dataset(columns).reset_coords(drop=True).to_dataframe(dims)


def verdicts(
    table: pd.DataFrame, versus: ArrayLike, lead: np.ndarray, variable: str, better: Better | None
) -> np.ndarray:
    """The better of each row's policy and `versus`, or "" where the policy's `lead` is 0 or NaN."""
    try:
        loss = loss_sign(variable, better) * lead
    except NoDirectionError as question:  # the rest of the table holds either way
        warnings.warn(str(question), stacklevel=3)
        return np.where(abs(lead) > 0, "?", "")
    sides = [table.index.get_level_values("policy").to_numpy(), np.asarray(versus, object)]
    return np.select([np.less(loss, 0), np.greater(loss, 0)], sides, "")


def _with_a_mean(results: xr.Dataset) -> list[str]:
    """The variables that give one number for a trial, where that is not the number of an arm."""
    return [
        name
        for name in variables_of(results)
        if name != "final_arm" and axes_of(results, name) == axes_of(results)
    ]


def summary(
    results: xr.Dataset,
    /,
    variables: str | Sequence[str] | None = None,
    *,
    per_step: bool = False,
    confidence: float = 0.95,
    **at: Selection,
) -> pd.DataFrame:
    """Each variable's mean over trials, indexed by policy and by the grid's axes.

    The columns are `trials`, the number finished, then `<variable>`, `<variable>_se`,
    `<variable>_low` and `<variable>_high`. The interval is Student's, or Wilson's for a proportion.

    Args:
        variables: which ones; by default all that are one number for each trial. One with a
            further dimension, such as `arm`, adds it to the index.
        per_step: divide each trial's total by its number of steps.
        at: one value, or a list, of `policy` or of an axis.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> bw.stats.summary(results, "labels", policy="ucb")  # doctest: +NORMALIZE_WHITESPACE
                trials  labels  labels_se  labels_low  labels_high
    policy gap
    ucb    0.1      50  1000.0        0.0      1000.0       1000.0
           0.5      50  1000.0        0.0      1000.0       1000.0
    """
    results = select(results, at)
    names = [variables] if isinstance(variables, str) else variables or _with_a_mean(results)
    columns: dict[str, xr.DataArray] = {}
    for name in names:
        values = trial_values(results, checked_variable(results, name), per_step)
        found = mean_interval(values, confidence)
        counted = columns.get("trials", found["trials"])
        columns["trials"] = counted.where(counted > found["trials"], found["trials"])
        columns[name] = found["mean"]
        columns |= {f"{name}_{part}": found[part] for part in ("se", "low", "high")}
    return frame(columns, ["policy", *axes_of(results, *names)])


def paired(
    results: xr.Dataset,
    a: str | Sequence[str],
    b: str,
    /,
    variable: str | None = None,
    *,
    better: Better | None = None,
    per_step: bool = False,
    confidence: float = 0.95,
    **at: Selection,
) -> pd.DataFrame:
    """Policy `a` minus policy `b`, trial by trial, indexed by `a` and by the grid's axes.

    The columns are `versus`, `trials`, `difference`, `se`, `low`, `high` and `better`, which is the
    better policy's name, or "" if the interval does not decide. `a` may be a list, and `variable`
    is by default regret, or reward under replay. `better` is as in `compare`, and the other
    arguments are those of `summary`. Each row stands alone: `compare` corrects for their number.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> bw.stats.paired(results, "wiw", "ucb").better.tolist()
    ['wiw', 'wiw']
    """
    results = select(results, at)
    variable = checked_variable(results, variable)
    first, second = select(results, {"policy": a}), select(results, {"policy": b})
    if second.sizes["policy"] > 1:
        raise InputError(f"compare against one policy, not {b!r}")
    (versus,) = policies_of(second)
    if versus in policies_of(first):
        raise InputError(f"{versus!r} is on both sides; compare two different policies")
    found = difference_interval(
        trial_values(first, variable, per_step),
        trial_values(second, variable, per_step).isel(policy=0, drop=True),
        confidence,
    )
    columns = {"difference" if part == "mean" else part: found[part] for part in found}
    table = frame(columns, ["policy", *axes_of(results, variable)])
    table.insert(0, "versus", versus)
    decided = table["difference"].where((table["low"] > 0) | (table["high"] < 0))
    table["better"] = verdicts(table, versus, decided.to_numpy(), variable, better)
    return table


def quantiles(
    results: xr.Dataset,
    /,
    variable: str | None = None,
    levels: Sequence[float] = (0.05, 0.25, 0.5, 0.75, 0.95),
    *,
    per_step: bool = False,
    **at: Selection,
) -> pd.DataFrame:
    """How a variable is distributed over trials: `trials`, then a column such as `95%` per level.

    The index and the other arguments are those of `summary`.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> bw.stats.quantiles(results, "labels", [0.5, 1]).loc["ucb", 0.1].to_dict()
    {'trials': 50.0, '50%': 1000.0, '100%': 1000.0}
    """
    results = select(results, at)
    variable = checked_variable(results, variable)
    values = trial_values(results, variable, per_step)
    found = zip(quantiles_of(values, levels), levels, strict=True)
    columns = {"trials": values.count("trial")} | {f"{100 * q:g}%": part for part, q in found}
    table = frame(columns, ["policy", *axes_of(results, variable)])
    table.attrs["note"] = f"Quantiles of {variable}{' per step' if per_step else ''} over trials."
    return table


def trial_table(results: xr.Dataset) -> pd.DataFrame:
    """One row for each finished trial. An array has a column for each entry: `pulls[arm=0]`."""
    dims = ["policy", *axes_of(results), "trial"]
    columns = {}
    for name in variables_of(results):
        inner = [dim for dim in axes_of(results, name) if dim not in dims]
        for place in np.ndindex(*(results.sizes[dim] for dim in inner)):
            entry = results[name].isel(dict(zip(inner, place, strict=True)))
            where = ", ".join(f"{dim}={value_text(entry[dim].item())}" for dim in inner)
            columns[f"{name}[{where}]" if inner else name] = entry.reset_coords(drop=True)
    if "arm_name" in results.coords and "final_arm" in columns:
        columns["arm_name"] = final_names(results)
    table = frame(columns, dims).dropna(how="all")
    return table.astype({name: "Int64" for name in _COUNTS if name in columns})
