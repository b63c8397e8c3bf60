"""Results as DataFrames, with one row for each policy in each cell."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bwcro_jax.errors import InputError
from bwcro_jax.stats.intervals import difference_interval, mean_interval
from bwcro_jax.stats.selection import (
    Selection,
    axes_of,
    checked_variable,
    loss_sign,
    policies_of,
    select,
    trial_values,
    variables_of,
)


def _frame(columns: dict[str, xr.DataArray], dims: list[str]) -> pd.DataFrame:
    return xr.Dataset(columns).reset_coords(drop=True).to_dataframe(dims)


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
        variables: which ones; by default all.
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
    names = [variables] if isinstance(variables, str) else variables or variables_of(results)
    columns: dict[str, xr.DataArray] = {}
    for name in names:
        values = trial_values(results, checked_variable(results, name), per_step)
        found = mean_interval(values, confidence)
        columns.setdefault("trials", found["trials"])
        columns[name] = found["mean"]
        columns |= {f"{name}_{part}": found[part] for part in ("se", "low", "high")}
    return _frame(columns, ["policy", *axes_of(results)])


def paired(
    results: xr.Dataset,
    a: str | Sequence[str],
    b: str,
    /,
    variable: str | None = None,
    *,
    per_step: bool = False,
    confidence: float = 0.95,
    **at: Selection,
) -> pd.DataFrame:
    """Policy `a` minus policy `b`, trial by trial, indexed by `a` and by the grid's axes.

    Both faced the same draws, so this is sharper than comparing their own intervals. The columns
    are `versus`, `trials`, `difference`, `se`, `low`, `high` and `better`, which is the better
    policy's label, or "" if the interval does not decide. `a` may be a list, and `variable` is by
    default regret, or reward under replay. The other arguments are those of `summary`.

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
    table = _frame(columns, ["policy", *axes_of(results)])
    losses = loss_sign(variable) * table[["low", "high"]].to_numpy()
    table.insert(0, "versus", versus)
    table["better"] = np.select(
        [(losses < 0).all(axis=1), (losses > 0).all(axis=1)],
        [table.index.get_level_values("policy").to_numpy(), np.array(versus, object)],
        "",
    )
    return table


def trial_table(results: xr.Dataset) -> pd.DataFrame:
    """One row for each finished trial."""
    columns = {name: results[name] for name in variables_of(results)}
    table = _frame(columns, ["policy", *axes_of(results), "trial"]).dropna(how="all")
    counts = [name for name in ("labels", "ended_on_best", "steps", "events") if name in columns]
    return table.astype(dict.fromkeys(counts, "Int64"))
