"""Results as DataFrames: means, quantiles, final arms and single trials."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bwcro_jax.errors import InputError
from bwcro_jax.stats import selection
from bwcro_jax.stats.intervals import mean_interval, trial_quantiles, wilson_interval
from bwcro_jax.stats.rows import Rows
from bwcro_jax.stats.selection import Selection, axes_of, select, trial_values, variables_of

_COUNTS = ("labels", "ended_on_best", "stopped", "last_label", "steps", "events", "final_arm")


def summary(
    results: xr.Dataset,
    /,
    variables: str | Sequence[str] | None = None,
    *,
    per_step: bool = False,
    confidence: float = 0.95,
    distinct: bool = False,
    **at: Selection,
) -> pd.DataFrame:
    """Each variable's mean over trials, indexed by policy and by the grid's axes.

    The columns are `trials`, the number finished, then `<variable>`, `<variable>_se`,
    `<variable>_low` and `<variable>_high`. The interval is Student's, or Wilson's for a proportion.

    Args:
        variables: which ones; by default all that are one number for each trial. One with a
            further dimension, such as `arm`, adds it to the index.
        per_step: divide each trial's total by its number of steps.
        distinct: one row for each setting that was run. An axis that only other policies or
            environments have is then NaN, where by default the row is repeated along it.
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
    scalars = [name for name in variables_of(results) if axes_of(results, name) == axes_of(results)]
    scalars = [name for name in scalars if name != "final_arm"]  # an arm has no mean
    names = selection.resolve_variables(results, variables or scalars)
    rows = Rows(results, *names, distinct=distinct)
    columns = {"trials": np.array(0)}
    for name in names:
        interval = mean_interval(rows.take(trial_values(results, name, per_step)), confidence)
        columns["trials"] = np.maximum(columns["trials"], interval.pop("trials").values)
        columns |= {name if k == "mean" else f"{name}_{k}": x.values for k, x in interval.items()}
    return pd.DataFrame(columns, rows.index())


def quantiles(
    results: xr.Dataset,
    /,
    variable: str | None = None,
    levels: Sequence[float] = (0.05, 0.25, 0.5, 0.75, 0.95),
    *,
    per_step: bool = False,
    distinct: bool = False,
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
    variable = selection.resolve_variable(results, variable)
    rows = Rows(results, variable, distinct=distinct)
    values = rows.take(trial_values(results, variable, per_step))
    by_level = zip(trial_quantiles(values, levels), levels, strict=True)
    columns = {"trials": values.count("trial")} | {f"{100 * q:g}%": part for part, q in by_level}
    table = pd.DataFrame(columns, rows.index())
    table.attrs["note"] = f"Quantiles of {variable}{' per step' if per_step else ''} over trials."
    return table


def _final_arm_names(results: xr.Dataset) -> xr.DataArray:
    """`final_arm` as text: an arm's name, or else its number. NaN for an unfinished trial."""
    final = results[selection.resolve_variable(results, "final_arm")].reset_coords(drop=True)
    arms = final.fillna(0).astype(int)
    numbers = np.arange(int(arms.max()) + 1).astype(str).astype(object)
    names = arms.copy(data=numbers[arms.values])
    if "arm_name" in results.coords:
        given = results["arm_name"].reset_coords(drop=True)
        dim = str(given.dims[-1]) if given.ndim else "env"
        numbered = dim != "env" and np.array_equal(results[dim], np.arange(given.sizes[dim]))
        if not numbered:
            raise InputError("arm_name covers only some arms; take final_arm from all the arms")
        named = given.isel({dim: arms.clip(0, given.sizes[dim] - 1)}).reset_coords(drop=True)
        names = names.where((named == "") | (arms >= given.sizes[dim]), named)
    return names.where(final.notnull())


def choices(
    results: xr.Dataset, /, *, confidence: float = 0.95, distinct: bool = False, **at: Selection
) -> pd.DataFrame:
    """How often each policy ended on each arm, the commonest first in each cell.

    The index is the policy, the grid's axes and `choice`: the arm's name, or its number if it has
    none. The columns are `trials`, then `share`, `share_low` and `share_high`, by Wilson's
    interval. The arguments are those of `summary`.

    >>> import bwcro_jax as bw
    >>> env = bw.envs.Scores(table={"small": [0, 0, 1], "large": [1, 1, 1]})
    >>> results = bw.run(env=env, policies="successive_halving", horizon=100, cost=1, trials=20)
    >>> bw.stats.choices(results).share.to_dict()
    {('successive_halving', 'large'): 1.0}
    """
    rows = Rows(results := select(results, at), distinct=distinct)
    trials = pd.DataFrame(rows.take(_final_arm_names(results)).values).stack().dropna()
    counts = trials.groupby(level=0).value_counts().rename_axis(["row", "choice"])
    finished = counts.groupby("row").transform("sum")
    table = pd.DataFrame({"trials": finished, "share": counts / finished}).reset_index("choice")
    ends = wilson_interval(xr.DataArray(table["share"]), xr.DataArray(table["trials"]), confidence)
    table = table.assign(share_low=ends["low"].values, share_high=ends["high"].values)
    table.index = rows.index(rows.places.iloc[table.index])
    level = f"{100 * confidence:g}%"
    table.attrs["note"] = f"The share of trials that ended on each arm, with {level} limits."
    return table.set_index("choice", append=True)


def trial_table(
    results: xr.Dataset, variables: str | Sequence[str] | None = None, *, distinct: bool = False
) -> pd.DataFrame:
    """One row for each finished trial. An array has a column for each entry: `pulls[arm=0]`."""
    rows, columns = Rows(results, distinct=distinct), {}
    for name in selection.resolve_variables(results, variables or variables_of(results)):
        inner = [dim for dim in axes_of(results, name) if dim not in rows.dims]
        for place in np.ndindex(*(results.sizes[dim] for dim in inner)):
            entry = results[name].isel(dict(zip(inner, place, strict=True)))
            where = ", ".join(f"{dim}={selection.format_value(entry[dim].item())}" for dim in inner)
            columns[f"{name}[{where}]" if inner else name] = entry
    if "arm_name" in results.coords and "final_arm" in columns:
        columns["arm_name"] = _final_arm_names(results)
    places = rows.places.merge(pd.DataFrame({"trial": range(results.sizes["trial"])}), "cross")
    flat = {name: rows.take(values).values.ravel() for name, values in columns.items()}
    table = pd.DataFrame(flat, rows.index(places)).dropna(how="all")
    return table.astype({name: "Int64" for name in _COUNTS if name in columns})
