"""Aligned tables for a terminal."""

import math

import pandas as pd
import xarray as xr

from bwcro_jax.stats.selection import Value, axes_of, select, value_text, variables_of
from bwcro_jax.stats.tables import summary

_MAIN = ("regret", "labels", "reward", "steps", "ended_on_best")
_MISSING = "-"
# A table's columns: each has a heading, its cells, and "<" or ">" for its alignment.
Columns = list[tuple[str, list[str], str]]


def _decimals(means: list[float], reaches: list[float]) -> int:
    """Enough for three digits of a typical mean, and for the first of a typical interval."""

    def needed(values: list[float], digits: int) -> int:
        sizes = sorted(abs(value) for value in values if math.isfinite(value) and abs(value) > 1e-9)
        return digits - 1 - math.floor(math.log10(sizes[(len(sizes) - 1) // 2])) if sizes else 0

    return min(max(needed(means, 3), needed(reaches, 1), 0), 6)


def _number(value: float, decimals: int) -> str:
    return _MISSING if math.isnan(value) else f"{value:z,.{decimals}f}"


def _with_reach(mean: "pd.Series[float]", high: "pd.Series[float]") -> list[str]:
    means, reaches = mean.tolist(), (high - mean).tolist()
    decimals = _decimals(means, reaches)
    tails = ["" if math.isnan(reach) else _number(reach, decimals) for reach in reaches]
    width = max(map(len, tails))
    tails = [f" ± {tail:>{width}}" if tail else " " * (width and width + 3) for tail in tails]
    return [_number(value, decimals) + tail for value, tail in zip(means, tails, strict=True)]


def _printable(label: str) -> str:
    return label if label.isprintable() else repr(label)


def _by_cell(table: pd.DataFrame, rows: int | None) -> pd.DataFrame:
    """The first rows, with the policies of one cell together."""
    policies = len(table.index.unique("policy"))
    cells = len(table) // policies
    shown = len(table) if rows is None else min(len(table), rows // policies * policies or rows)
    return table.iloc[[row % policies * cells + row // policies for row in range(shown)]]


def _keys(table: pd.DataFrame, results: xr.Dataset) -> Columns:
    def level(name: str) -> list[Value]:
        return table.index.get_level_values(name).tolist()

    columns = [(name, list(map(value_text, level(name))), ">") for name in axes_of(results)]
    columns.append(("policy", list(map(_printable, level("policy"))), "<"))
    if (table["trials"] < results.sizes["trial"]).any():
        columns.append(("trials", [f"{count:,}" for count in table["trials"]], ">"))
    return columns


def _text(columns: Columns, caption: str, total: int) -> str:
    padded = []
    for heading, cells, align in columns:
        width = max(map(len, [heading, *cells]))
        padded.append([f"{cell:{align}{width}}" for cell in (heading, *cells)])
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    if (hidden := total - len(columns[0][1])) > 0:
        lines.append(f"... and {hidden:,} more; `bwcro table` prints every row")
    return "\n".join([*lines, caption])


def _caption(results: xr.Dataset, per_step: bool, confidence: float) -> str:
    trials = results.sizes["trial"]
    partly = "up to " if results.attrs.get("finished", 1) < 1 else ""
    over = "of 1 trial" if trials == 1 else f"over {partly}{trials:,} trials"
    interval = f", ± a {100 * confidence:g}% interval" if trials > 1 else ""
    return f"{'per step ' if per_step else ''}{over}{interval}."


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
        columns.append((name, cells, ">"))
    return _text(columns, f"Means {_caption(results, per_step, confidence)}", len(whole))


def paired_text(
    results: xr.Dataset, table: pd.DataFrame, variable: str, per_step: bool, confidence: float
) -> str:
    """A table from `paired`, in full."""
    table = _by_cell(table, None)
    decimals = _decimals(table["difference"].tolist(), (table["high"] - table["low"]).tolist())
    columns = _keys(table, results)
    for name in ("difference", "low", "high"):
        columns.append((name, [_number(value, decimals) for value in table[name]], ">"))
    columns.append(("better", [_printable(label) or "undecided" for label in table["better"]], "<"))
    caption = (
        f"Each policy's {variable}{' per step' if per_step else ''} minus that of "
        f"{table['versus'].iloc[0]!r} on the same draws, with a {100 * confidence:g}% interval."
    )
    return _text(columns, caption, len(table))
