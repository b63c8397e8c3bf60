"""Tests of policies against each other in every cell, corrected for their number."""

import itertools
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from bwcro_jax.errors import InputError
from bwcro_jax.stats import significance
from bwcro_jax.stats.intervals import difference_interval
from bwcro_jax.stats.selection import (
    Better,
    Selection,
    axes_of,
    check_choice,
    checked_variable,
    policies_of,
    repeats_along,
    reporting,
    select,
    trial_values,
)
from bwcro_jax.stats.significance import Correction, Test
from bwcro_jax.stats.tables import frame, verdicts

Family = Literal["table", "cell"]


def _pairs(results: xr.Dataset, versus: str | None, variable: str) -> list[tuple[str, str]]:
    if versus is not None:
        versus, *others = policies_of(reporting(select(results, {"policy": versus}), variable))
        if others:
            raise InputError("versus should name one policy; leave it out to test every pair")
    names = policies_of(reporting(results, variable))
    if len(names) < 2:
        raise InputError(
            f"a comparison needs a second policy, and only {names[0]!r} has {variable}"
        )
    if versus is None:
        return list(itertools.combinations(names, 2))
    return [(name, versus) for name in names if name != versus]


def _test_numbers(results: xr.Dataset, pairs: list[tuple[str, str]], axes: list[str]) -> np.ndarray:
    """`[pair, *axes]`: the first row with each row's test.

    A test is repeated along an axis that only other policies or other environments have.
    """
    shape = (len(pairs), *(results.sizes[axis] for axis in axes))
    numbers = np.arange(np.prod(shape)).reshape(shape)
    for env in range(results.sizes.get("env", 1)):
        own = {"env": slice(env, env + 1)}
        part = results.isel(own, missing_dims="ignore")
        place = [own.get(axis, slice(None)) for axis in axes]
        idle = {
            name: {axis for axis in axes if repeats_along(part.sel(policy=name), axis)}
            for name in policies_of(results)
        }
        for row, (a, b) in enumerate(pairs):
            rows = numbers[row][(..., *place)]
            rows[...] = rows[
                tuple(slice(1 if axis in idle[a] & idle[b] else None) for axis in axes)
            ]
    return numbers


def compare(
    results: xr.Dataset,
    /,
    versus: str | None = None,
    variable: str | None = None,
    *,
    test: Test = "t",
    correction: Correction = "holm",
    family: Family = "table",
    better: Better | None = None,
    per_step: bool = False,
    confidence: float = 0.95,
    **at: Selection,
) -> pd.DataFrame:
    """Paired tests of every two policies in every cell, or of each against the one `versus`.

    The index is `policy`, `versus` and the axes. The columns are `trials`, `difference` (policy
    minus versus), its own `se`, `low` and `high`, then `p`, `p_adjusted` and `better`, which names
    a policy where `p_adjusted` is at most 1 − `confidence`.

    Args:
        test: "t" for the mean difference, or "wilcoxon" for signed ranks. A proportion gets
            McNemar's exact test.
        correction: "holm" or "bonferroni", which bound the chance of any false rejection; "bh" or
            "by", which bound their expected share; or "none".
        family: correct over the whole "table", or within each "cell".
        better: whether "less" or "more" is. By default less regret, labels and spending, and more
            reward and `ended_on_best`. Without it, any other variable gets a warning, and "?" in
            place of a policy's name.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> table = bw.stats.compare(results)
    >>> table.better.tolist(), bool(table.p_adjusted.max() < 0.001)
    (['wiw', 'wiw'], True)
    """
    check_choice("test", test, Test)
    check_choice("correction", correction, Correction)
    check_choice("family", family, Family)
    results = select(results, at)
    variable = checked_variable(results, variable)
    pairs, axes = _pairs(results, versus, variable), axes_of(results, variable)
    values = trial_values(results, variable, per_step).transpose("policy", *axes, "trial")
    tables, tests = [], []
    for a, b in pairs:
        first, second = values.sel(policy=[a]), values.sel(policy=b, drop=True)
        found = difference_interval(first, second, confidence)
        found["trials"] = found["trials"].expand_dims(versus=[b])
        tables.append(frame(found, ["policy", "versus", *axes]))
        tests.append(significance.paired_test(first, second, test))
    table = pd.concat(tables).rename(columns={"mean": "difference"})
    p, lean = (np.reshape(part, (len(pairs), -1)) for part in zip(*tests, strict=True))
    table["p"] = p.ravel()
    if family == "cell":
        table["p_adjusted"] = np.apply_along_axis(significance.adjusted, 0, p, correction).ravel()
    else:
        firsts, rows = np.unique(_test_numbers(results, pairs, axes).ravel(), return_inverse=True)
        table["p_adjusted"] = significance.adjusted(p.ravel()[firsts], correction)[rows]
    lead = lean.ravel() * (table["p_adjusted"].to_numpy() <= 1 - confidence)
    table["better"] = verdicts(
        table, table.index.get_level_values("versus"), lead, variable, better
    )
    table.attrs["method"] = (
        f"{significance.name_of(test, values)} at the {100 * (1 - confidence):g}% level, with "
        f"{significance.CORRECTION_NAMES[correction]} "
        f"{'over the table' if family == 'table' else 'within each cell'}"
    )
    table.attrs["note"] = (
        f"Differences in {variable}{' per step' if per_step else ''}: {table.attrs['method']}."
    )
    return table
