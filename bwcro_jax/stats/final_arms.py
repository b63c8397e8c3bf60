"""Which arms the trials ended on, by name."""

import numpy as np
import pandas as pd
import xarray as xr

from bwcro_jax.errors import InputError
from bwcro_jax.stats.intervals import wilson_interval
from bwcro_jax.stats.selection import Selection, axes_of, checked_variable, select


def final_names(results: xr.Dataset) -> xr.DataArray:
    """`final_arm` as text: an arm's name, or else its number. NaN for an unfinished trial."""
    final = results[checked_variable(results, "final_arm")].reset_coords(drop=True)
    arms = final.fillna(0).astype(int)
    numbers = np.arange(int(arms.max()) + 1).astype(str).astype(object)
    names = arms.copy(data=numbers[arms.values])
    if "arm_name" in results.coords:
        given = results["arm_name"].reset_coords(drop=True)
        dim = str(given.dims[-1]) if given.ndim else "env"
        numbered = dim != "env" and np.array_equal(results[dim], np.arange(given.sizes[dim]))
        if not numbered:
            raise InputError("the arms' names have been cut down; take final_arm from all the arms")
        found = given.isel({dim: arms.clip(0, given.sizes[dim] - 1)}).reset_coords(drop=True)
        names = names.where((found == "") | (arms >= given.sizes[dim]), found)
    return names.where(final.notnull())


def choices(results: xr.Dataset, /, *, confidence: float = 0.95, **at: Selection) -> pd.DataFrame:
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
    results = select(results, at)
    dims = ["policy", *axes_of(results)]
    names = final_names(results).transpose(*dims, "trial")
    cells = names.isel(trial=0, drop=True).to_series().index.to_frame(index=False)
    trials = pd.DataFrame(names.values.reshape(len(cells), -1)).stack().dropna()
    counts = trials.groupby(level=0).value_counts()
    cell, choice = (counts.index.get_level_values(level) for level in (0, 1))
    finished = xr.DataArray(counts.groupby(level=0).transform("sum").to_numpy())
    share = xr.DataArray(counts.to_numpy()) / finished
    ends = wilson_interval(share, finished, confidence)
    columns = {"trials": finished, "share": share} | {f"share_{end}": ends[end] for end in ends}
    index = pd.MultiIndex.from_frame(cells.iloc[cell].assign(choice=choice))
    table = pd.DataFrame({name: values.values for name, values in columns.items()}, index)
    table.attrs["note"] = (
        f"The share of trials that ended on each arm, with {100 * confidence:g}% limits."
    )
    return table
