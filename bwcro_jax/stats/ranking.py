"""The table for a paper: each policy's mean in each cell, with the best and its ties marked."""

import itertools
import math
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bwcro_jax.errors import InputError, unknown
from bwcro_jax.stats.comparisons import Family, compare
from bwcro_jax.stats.selection import (
    Better,
    Selection,
    Value,
    checked_variable,
    loss_sign,
    policies_of,
    reporting,
    select,
)
from bwcro_jax.stats.significance import Correction, Test
from bwcro_jax.stats.tables import summary
from bwcro_jax.stats.text import decimals_for, means_caption, number_text, printable


class Entry(NamedTuple):
    text: str
    mark: Literal["best", "tie", ""] = ""


class Sheet(NamedTuple):
    """A table that is ready to be set. `aligns` has "<" or ">" for each column."""

    headings: list[str]
    aligns: str
    rows: list[list[Entry]]
    note: str = ""
    method: str = ""  # how the marks were decided, if there are any


def _marks(losses: np.ndarray, names: list[str], tests: pd.DataFrame) -> np.ndarray:
    """`losses` is `[policy, cell]`. A tie is a policy that no test finds worse than the best."""
    best = losses == np.fmin.reduce(losses, axis=0)
    beaten, cells = np.isnan(losses), losses.shape[1]
    for start in range(0, len(tests), cells):
        pair = tests.iloc[start : start + cells]
        for winner, loser in itertools.permutations(pair.index[0][:2]):
            beaten[names.index(loser)] |= (
                best[names.index(winner)] & (pair["better"] == winner).values
            )
    return np.select([best, ~beaten], ["best", "tie"], "").ravel()


def _estimates(table: pd.DataFrame, variable: str) -> list[str]:
    """Such as "12.3 ± 0.4". Wilson's interval is lopsided, so this gives its longer side."""
    means = table[variable]
    reaches = np.maximum(table[f"{variable}_high"] - means, means - table[f"{variable}_low"])
    places = decimals_for(means.tolist(), reaches.tolist())
    return [
        number_text(mean, places)
        + ("" if math.isnan(reach) else f" ± {number_text(reach, places)}")
        for mean, reach in zip(means, reaches, strict=True)
    ]


def _pivoted(keys: pd.DataFrame, entries: list[Entry], across: str | None, variable: str) -> Sheet:
    """`keys` holds each entry's policy and place on the axes."""
    if across is None:
        across = "policy" if len(keys.columns) > 1 else ""
    elif across not in keys:
        raise InputError(unknown("axis", across, keys.columns))
    down = [name for name in keys.columns if name != across]
    rows: dict[tuple[Value, ...], dict[tuple[str, Value | None], Entry]] = {}
    for key, entry in zip(keys.to_dict("records"), entries, strict=True):
        heading = printable(key.get(across, variable))
        if across not in ("policy", "env", ""):
            heading = f"{across} = {heading}"
        rows.setdefault(tuple(key[name] for name in down), {})[heading, key.get(across)] = entry
    headings = [heading for heading, _ in next(iter(rows.values()))]
    body = [[*map(Entry, map(printable, key)), *row.values()] for key, row in rows.items()]
    return Sheet([*down, *headings], "<" * len(down) + ">" * len(headings), body)


def ranking(
    results: xr.Dataset,
    /,
    *,
    variable: str | None = None,
    across: str | None = None,
    test: Test = "t",
    correction: Correction = "holm",
    family: Family = "table",
    better: Better | None = None,
    per_step: bool = False,
    confidence: float = 0.95,
    **at: Selection,
) -> Sheet:
    """`across` is the axis, or `policy`, whose values head the columns."""
    results = select(results, at)
    variable = checked_variable(results, variable)
    results = reporting(results, variable)
    table = summary(results, variable, per_step=per_step, confidence=confidence)
    marks, method = np.full(len(table), ""), ""
    if results.sizes["policy"] > 1:
        losses = loss_sign(variable, better) * table[variable].to_numpy()
        # Every pair is tested, because which policy is best is itself read from the trials.
        tests = compare(
            results,
            None,
            variable,
            better=better,
            per_step=per_step,
            confidence=confidence,
            test=test,
            correction=correction,
            family=family,
        )
        marks = _marks(losses.reshape(results.sizes["policy"], -1), policies_of(results), tests)
        method = tests.attrs["method"]
    entries = list(map(Entry, _estimates(table, variable), marks.tolist()))
    # The policies of one cell go together.
    order = np.arange(len(table)).reshape(results.sizes["policy"], -1).T.ravel()
    keys = table.index.to_frame(index=False).iloc[order, [*range(1, table.index.nlevels), 0]]
    sheet = _pivoted(keys, [entries[row] for row in order], across, variable)
    note = means_caption(results, per_step, confidence).replace("Means", f"Mean {variable}", 1)
    return sheet._replace(note=note, method=method)
