"""Numbers rounded for reading, and aligned tables for a terminal."""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bwcro_jax.stats.rows import Rows
from bwcro_jax.stats.selection import PROPORTIONS, format_value, resolve_variables, select
from bwcro_jax.stats.tables import choices, summary

_MAIN = ("regret", "labels", "reward", "steps", "ended_on_best")
_P_VALUES = ("p", "p_adjusted")
_MISSING = "-"


class TextColumn(NamedTuple):
    heading: str
    cells: list[str]
    align: Literal["<", ">"] = ">"
    group: str = ""  # a heading over several columns


def _choose_decimals(means: Iterable[float], margins: Iterable[float]) -> int:
    """Decimal places that show three digits of the median mean, and one of the median margin."""

    def needed(values: Iterable[float], digits: int) -> int:
        sizes = sorted(abs(value) for value in values if math.isfinite(value) and abs(value) > 1e-9)
        return digits - 1 - math.floor(math.log10(sizes[(len(sizes) - 1) // 2])) if sizes else 0

    return min(max(needed(means, 3), needed(margins, 1), 0), 6)


def _format_number(value: float, decimals: int) -> str:
    return _MISSING if math.isnan(value) else f"{value:z,.{decimals}f}"


def format_estimates(
    means: Iterable[float], margins: Iterable[float], *, pad: bool = False
) -> list[str]:
    """Cells such as "12.3 ± 0.4". With `pad`, the ± signs of a right-aligned column line up."""
    decimals = _choose_decimals(means, margins)
    tails = ["" if math.isnan(x) else _format_number(x, decimals) for x in margins]
    width = max(map(len, tails)) if pad else 0
    tails = [f" ± {tail:>{width}}" if tail else " " * (width and width + 3) for tail in tails]
    return [_format_number(x, decimals) + tail for x, tail in zip(means, tails, strict=True)]


def format_name(name: Any) -> str:
    """A name or coordinate as one line of text, quoted if it has control characters."""
    text = _MISSING if pd.isna(name) else format_value(name)
    return text if text.isprintable() else repr(text)


def order_by_cell(table: pd.DataFrame, rows: Rows, most: int | None = None) -> pd.DataFrame:
    """Put each cell's rows together, and keep the whole cells that fit in `most` rows.

    The index becomes the cell, the policy, and then the axes that only some policies have.
    """
    cells = rows.cells(table.index.to_frame(index=False))
    table, cells = table.iloc[np.argsort(cells, kind="stable")], np.sort(cells)
    if most is not None and most < len(table):
        table = table.iloc[: np.searchsorted(cells, cells[most]) or most]
    levels = sorted(
        map(str, table.index.names), key=lambda name: (name in rows.own, name == "policy")
    )
    return table.reorder_levels(levels) if len(levels) > 1 else table


def _key_columns(table: pd.DataFrame, results: xr.Dataset) -> list[TextColumn]:
    """The index, with the axes on the right, and the number of trials if some are unfinished."""
    unfinished = (table["trials"] < results.sizes["trial"]).any()
    columns = format_columns(table[["trials"] if unfinished else []])
    return [x if x.heading == "policy" else x._replace(align=">") for x in columns]


def _format_p_value(p: float) -> str:
    # Rounded up, so that a test which fails its level never reads as passing it.
    return "<0.001" if p < 0.001 else _format_number(np.ceil(round(1000 * p, 9)) / 1000, 3)


def _format_column(table: pd.DataFrame, name: Hashable, values: pd.Series) -> TextColumn:
    heading = format_name(str(name))
    if name in _P_VALUES:
        return TextColumn(heading, list(map(_format_p_value, values)))
    if pd.api.types.is_integer_dtype(values):
        return TextColumn(heading, [_MISSING if n is pd.NA else f"{n:,}" for n in values])
    if not pd.api.types.is_float_dtype(values):
        return TextColumn(heading, list(map(format_name, values)), "<")
    # An interval is rounded like its estimate, and a quantile like the median.
    stem = re.sub(r"_(se|low|high)$", "", re.sub(r"^(se|low|high)$", "difference", heading))
    stem = "50%" if re.fullmatch(r"[\d.]+%", heading) else stem
    errors = table.get("se" if stem == "difference" else f"{stem}_se", pd.Series())
    decimals = _choose_decimals(table.get(stem, values).astype(float), errors)
    return TextColumn(heading, [_format_number(x, decimals) for x in values.astype(float)])


def format_columns(table: pd.DataFrame, escape: Callable[[str], str] = str) -> list[TextColumn]:
    """Any table's named index and columns as text."""
    levels = [str(name) for name in table.index.names if name is not None]
    keys = {name: table.index.get_level_values(name) for name in levels}
    index = [TextColumn(format_name(k), list(map(format_name, x)), "<") for k, x in keys.items()]
    columns = index + [_format_column(table, name, values) for name, values in table.items()]
    return [TextColumn(escape(x.heading), list(map(escape, x.cells)), x.align) for x in columns]


def format_table(columns: list[TextColumn], caption: str, total: int = 0) -> str:
    """Align columns for a terminal. `total` is the number of rows before any were left out."""
    padded = []
    for heading, cells, align, *_ in columns:
        width = max(map(len, [heading, *cells]))
        padded.append([f"{cell:{align}{width}}" for cell in (heading, *cells)])
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    if (hidden := total - len(columns[0].cells)) > 0:
        lines.append(f"... and {hidden:,} more; `bwcro table` prints every row")
    return "\n".join([*lines, caption])


def means_caption(results: xr.Dataset, per_step: bool, confidence: float, what: str) -> str:
    trials = results.sizes["trial"]
    masked = "labels" in results and bool(results["labels"].isnull().any())
    partly = "up to " if masked or results.attrs.get("finished", 1) < 1 else ""
    over = "of 1 trial" if trials == 1 else f"over {partly}{trials:,} trials"
    interval = f", ± a {100 * confidence:g}% interval" if trials > 1 else ""
    return f"{what} {'per step ' if per_step else ''}{over}{interval}."


def table_text(
    results: xr.Dataset,
    variable: str | Sequence[str] | None = None,
    *,
    rows: int | None = 40,
    per_step: bool = False,
    confidence: float = 0.95,
) -> str:
    """The means and intervals of some variables, or of the main ones, in at most `rows` rows."""
    results = select(results, {})
    names = resolve_variables(results, variable or [name for name in _MAIN if name in results])
    whole = summary(results, names, per_step=per_step, confidence=confidence, distinct=True)
    table = order_by_cell(whole, Rows(results), rows)
    columns = _key_columns(table, results)
    for name in names:
        if name in PROPORTIONS:
            cells = [_MISSING if math.isnan(share) else f"{share:.1%}" for share in table[name]]
        else:
            cells = format_estimates(table[name], table[f"{name}_high"] - table[name], pad=True)
        columns.append(TextColumn(name, cells))
    if not variable and "arm_name" in results.coords and "final_arm" in results:
        shares = choices(results, distinct=True).reset_index("choice")
        arms = shares["choice"].map(format_name) + shares["share"].map(" ({:.1%})".format)
        usual = order_by_cell(whole.assign(arm=arms[~arms.index.duplicated()]), Rows(results), rows)
        columns.append(TextColumn("usual final_arm", list(map(format_name, usual["arm"])), "<"))
    return format_table(columns, means_caption(results, per_step, confidence, "Means"), len(whole))


def paired_text(results: xr.Dataset, table: pd.DataFrame) -> str:
    """Format every row of a table from `paired` for a terminal."""
    table = order_by_cell(table, Rows(results)).replace({"better": {"": "undecided"}})
    shown = [_format_column(table, x, table[x]) for x in ("difference", "low", "high", "better")]
    return format_table(_key_columns(table, results) + shown, table.attrs["note"])
