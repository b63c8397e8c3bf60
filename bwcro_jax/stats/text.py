"""Numbers rounded for reading, and aligned tables for a terminal."""

import math
import re
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bwcro_jax.stats.final_arms import choices
from bwcro_jax.stats.selection import Value, select, value_text, variables_of
from bwcro_jax.stats.tables import summary

_MAIN = ("regret", "labels", "reward", "steps", "ended_on_best")
_P_VALUES = ("p", "p_adjusted")
_MISSING = "-"


class Column(NamedTuple):
    heading: str
    cells: list[str]
    align: Literal["<", ">"] = ">"


def decimals_for(means: list[float], reaches: list[float]) -> int:
    """Enough for three digits of a typical mean, and for the first of a typical interval."""

    def needed(values: list[float], digits: int) -> int:
        sizes = sorted(abs(value) for value in values if math.isfinite(value) and abs(value) > 1e-9)
        return digits - 1 - math.floor(math.log10(sizes[(len(sizes) - 1) // 2])) if sizes else 0

    return min(max(needed(means, 3), needed(reaches, 1), 0), 6)


def number_text(value: float, decimals: int) -> str:
    return _MISSING if math.isnan(value) else f"{value:z,.{decimals}f}"


def _with_reach(mean: "pd.Series[float]", high: "pd.Series[float]") -> list[str]:
    means, reaches = mean.tolist(), (high - mean).tolist()
    decimals = decimals_for(means, reaches)
    tails = ["" if math.isnan(reach) else number_text(reach, decimals) for reach in reaches]
    width = max(map(len, tails))
    tails = [f" ± {tail:>{width}}" if tail else " " * (width and width + 3) for tail in tails]
    return [number_text(value, decimals) + tail for value, tail in zip(means, tails, strict=True)]


def printable(name: Value) -> str:
    """On one line, and with no control character."""
    text = value_text(name)
    return text if text.isprintable() else repr(text)


def _by_cell(table: pd.DataFrame, rows: int | None) -> pd.DataFrame:
    """The first rows, with the policies of one cell together."""
    policies = len(table.index.unique("policy"))
    cells = len(table) // policies
    shown = len(table) if rows is None else min(len(table), rows // policies * policies or rows)
    return table.iloc[[row % policies * cells + row // policies for row in range(shown)]]


def _keys(table: pd.DataFrame, results: xr.Dataset) -> list[Column]:
    def level(name: str) -> list[str]:
        return list(map(printable, table.index.get_level_values(name).tolist()))

    columns = [Column(str(name), level(str(name))) for name in table.index.names[1:]]
    columns.append(Column("policy", level("policy"), "<"))
    if (table["trials"] < results.sizes["trial"]).any():
        columns.append(Column("trials", [f"{count:,}" for count in table["trials"]]))
    return columns


def _p_text(p: float) -> str:
    # Rounded up, so that a test which fails its level never reads as passing it.
    return "<0.001" if p < 0.001 else number_text(np.ceil(round(1000 * p, 9)) / 1000, 3)


def columns_of(table: pd.DataFrame) -> list[Column]:
    """Any table's named index and columns as text. An estimate and its interval round alike."""
    keys = [name for name in table.index.names if name is not None]
    columns = [
        Column(printable(str(name)), [*map(printable, table.index.get_level_values(name))], "<")
        for name in map(str, keys)
    ]
    for name, values in table.items():
        heading = printable(str(name))
        if name in _P_VALUES:
            columns.append(Column(heading, list(map(_p_text, values))))
        elif pd.api.types.is_integer_dtype(values):
            columns.append(Column(heading, [_MISSING if n is pd.NA else f"{n:,}" for n in values]))
        elif pd.api.types.is_float_dtype(values):
            stem = re.sub(r"_(se|low|high)$", "", re.sub(r"^(se|low|high)$", "difference", heading))
            stem = "50%" if re.fullmatch(r"[\d.]+%", heading) else stem
            estimates = table.get(stem, values).astype(float).tolist()
            errors = table.get("se" if stem == "difference" else f"{stem}_se", pd.Series())
            places = decimals_for(estimates, errors.tolist())
            columns.append(Column(heading, [number_text(x, places) for x in values.astype(float)]))
        else:
            columns.append(Column(heading, list(map(printable, values.fillna(_MISSING))), "<"))
    return columns


def aligned(columns: list[Column], caption: str, total: int = 0) -> str:
    """For a terminal. `total` counts the rows that were left out too."""
    padded = []
    for heading, cells, align in columns:
        width = max(map(len, [heading, *cells]))
        padded.append([f"{cell:{align}{width}}" for cell in (heading, *cells)])
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    if (hidden := total - len(columns[0][1])) > 0:
        lines.append(f"... and {hidden:,} more; `bwcro table` prints every row")
    return "\n".join([*lines, caption])


def means_caption(results: xr.Dataset, per_step: bool, confidence: float) -> str:
    trials = results.sizes["trial"]
    masked = "labels" in results and bool(results["labels"].isnull().any())
    partly = "up to " if masked or results.attrs.get("finished", 1) < 1 else ""
    over = "of 1 trial" if trials == 1 else f"over {partly}{trials:,} trials"
    interval = f", ± a {100 * confidence:g}% interval" if trials > 1 else ""
    return f"Means {'per step ' if per_step else ''}{over}{interval}."


def _usual_choices(results: xr.Dataset, table: pd.DataFrame) -> Column:
    """The arm on which most trials of each row ended."""
    found = choices(results).reset_index("choice")
    usual = found[~found.index.duplicated()].reindex(table.index)
    cells = [
        _MISSING if math.isnan(share) else f"{printable(name)} ({share:.1%})"
        for name, share in zip(usual["choice"], usual["share"], strict=True)
    ]
    return Column("usual final_arm", cells, "<")


def table_text(
    results: xr.Dataset,
    variable: str | None = None,
    *,
    rows: int | None = 40,
    per_step: bool = False,
    confidence: float = 0.95,
) -> str:
    """The means and intervals of one variable, or of the main ones, in at most `rows` rows."""
    results = select(results, {})
    names = [variable] if variable else [name for name in _MAIN if name in variables_of(results)]
    whole = summary(results, names, per_step=per_step, confidence=confidence)
    table = _by_cell(whole, rows)
    columns = _keys(table, results)
    for name in names:
        if name == "ended_on_best":
            cells = [_MISSING if math.isnan(share) else f"{share:.1%}" for share in table[name]]
        else:
            cells = _with_reach(table[name], table[f"{name}_high"])
        columns.append(Column(name, cells))
    if variable is None and "arm_name" in results.coords and "final_arm" in results:
        columns.append(_usual_choices(results, table))
    return aligned(columns, means_caption(results, per_step, confidence), len(whole))


def paired_text(
    results: xr.Dataset, table: pd.DataFrame, variable: str, per_step: bool, confidence: float
) -> str:
    """A table from `paired`, in full."""
    table = _by_cell(table, None)
    decimals = decimals_for(table["difference"].tolist(), (table["high"] - table["low"]).tolist())
    columns = _keys(table, results)
    for name in ("difference", "low", "high"):
        columns.append(Column(name, [number_text(value, decimals) for value in table[name]]))
    columns.append(
        Column("better", [printable(name) or "undecided" for name in table["better"]], "<")
    )
    caption = (
        f"Each policy's {variable}{' per step' if per_step else ''} minus that of "
        f"{table['versus'].iloc[0]!r}, trial by trial, with a {100 * confidence:g}% interval."
    )
    return aligned(columns, caption, len(table))
