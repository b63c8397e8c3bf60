"""Tables as CSV, LaTeX or Markdown. Users' text is escaped, so that it reads as they typed it."""

import csv
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bwcro_jax.atomic import write_atomically
from bwcro_jax.errors import InputError, unknown
from bwcro_jax.stats import selection, text
from bwcro_jax.stats.comparisons import best_and_ties
from bwcro_jax.stats.rows import Rows
from bwcro_jax.stats.selection import Better, Selection, select
from bwcro_jax.stats.tables import summary, trial_table
from bwcro_jax.stats.text import TextColumn

_Path = str | os.PathLike[str]

_TEST_OPTIONS = ("test", "correction", "family")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
# pdfLaTeX has Greek letters only as mathematics.
_SYMBOLS = "αβγδεζηθικλμνξπρστυφχψωϵΓΔΘΛΞΠΣΦΨΩ±≤≥∞√"
_COMMANDS = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon varphi chi psi omega epsilon Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega "
    "pm leq geq infty surd"
).split()
_LATEX = str.maketrans(
    {symbol: rf"\{symbol}" for symbol in "&%$#_{}"}
    # At the start of a row, these would be read as options of the line break before them.
    | {symbol: f"{{{symbol}}}" for symbol in "[*"}
    | {symbol: f"${symbol}$" for symbol in "<>|"}
    | {symbol: rf"$\{name}$" for symbol, name in zip(_SYMBOLS, _COMMANDS, strict=True)}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"`": r"\textasciigrave{}", '"': r"\texttt{\char34}", "−": "$-$"}
)
_NEGATIVE_NUMBER = re.compile(r"^-(?=[\d,.]+( ±|$))")


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _write(path: _Path | None, content: str, overwrite: bool) -> str:
    """Write the text if there is a path, and return it."""
    if path is not None:
        if (path := Path(path)).is_dir():
            raise InputError(f"{path} is a folder; name a file")
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; replace it with --overwrite (overwrite=True)")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content.encode())
    return content


def to_csv(
    results: xr.Dataset | pd.DataFrame,
    path: _Path,
    /,
    *,
    variable: str | Sequence[str] | None = None,
    per_trial: bool = False,
    distinct: bool = False,
    overwrite: bool = False,
    **at: Selection,
) -> None:
    """Write the results' `summary`, or each finished trial, or a table that you already have.

    `variable` keeps one variable, or a list, and `distinct` is as in `summary`. The file is UTF-8
    with a byte-order mark, as Excel expects. Text that a spreadsheet would run as a formula, such
    as `=1+1`, gets an apostrophe.

    >>> import tempfile, bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bw.stats.to_csv(results, f"{folder}/trials.csv", per_trial=True, gap=0.1)
    ...     len(pd.read_csv(f"{folder}/trials.csv"))
    100
    """
    if not isinstance(results, pd.DataFrame):
        table = (trial_table if per_trial else summary)(
            select(results, at), variable, distinct=distinct
        )
    elif per_trial or at or variable:
        raise InputError("per_trial and selections apply to results, not to a finished table")
    else:
        table = results
    table = table.reset_index(drop=not any(table.index.names)).rename(columns=_escape_formula)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(_escape_formula)
    content = table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\r\n")
    _write(Path(path), "\N{BYTE ORDER MARK}" + content, overwrite)


def _ranked_means(
    results: xr.Dataset,
    show: Callable[[str], str],
    markup: dict[str, str],
    /,
    *,
    variable: str | Sequence[str] | None = None,
    across: str | None = None,
    better: Better | None = None,
    per_step: bool = False,
    confidence: float = 0.95,
    **options: Any,
) -> tuple[list[TextColumn], str]:
    """The means of each setting, with each cell's best and its ties marked, and the caption."""
    testing = {key: options.pop(key) for key in _TEST_OPTIONS if key in options}
    selection.check_choice("better", better or "less", Better)
    results = select(results, options)
    variables = selection.resolve_variables(results, variable)
    if single := len(variables) == 1:
        results = selection.drop_unreported(results, variables[0])
    run, shown = Rows(results, *variables), Rows(results, *variables, repeat=across)
    if across not in (None, *run.dims):
        raise InputError(unknown("axis", across, run.dims))
    rows, cells = run.of_entry[shown.places.index], shown.cells(shown.places)
    means = summary(results, variables, per_step=per_step, confidence=confidence, distinct=True)
    means = means.iloc[rows]
    table, methods = pd.DataFrame(index=shown.index()), {}
    for name in variables:
        mean, marks = means[name].to_numpy(), np.full(len(rows), "")
        # Among several variables, `better` is for those with no direction, and may be left out.
        direction = better if single else selection.DIRECTIONS.get(name, better)
        if results.sizes["policy"] > 1 and (single or direction):
            samples = run.take(selection.trial_values(results, name, per_step))
            sign = selection.loss_sign(name, direction)
            marks, methods[name] = best_and_ties(samples, sign, rows, cells, confidence, **testing)
        # Wilson's interval is asymmetric.
        margins = np.maximum(means[f"{name}_high"] - mean, mean - means[f"{name}_low"])
        entries = zip(marks, text.format_estimates(mean, margins), strict=True)
        table[name] = [markup.get(mark, "%s") % show(entry) for mark, entry in entries]
    caption = text.means_caption(results, per_step, confidence, f"Mean {', '.join(variables)}")
    if tests := " or ".join(dict.fromkeys(methods.values())):
        caption += f" Bold: the best. {markup['word']}: not shown to be worse than it, by {tests}."
    axes = set(table.index.names[1:])
    if across is None and single and axes and axes.isdisjoint(shown.own):
        across = "policy"
    return _pivot(text.order_by_cell(table, shown), across, show), caption


def _pivot(table: pd.DataFrame, across: str | None, show: Callable[[str], str]) -> list[TextColumn]:
    """Give each value of `across` a column for each variable."""
    parts = [("", table)]
    if across is not None:
        prefix = "" if across in ("policy", "env") else f"{show(across)} = "
        parts = [
            (prefix + show(text.format_name(value)), part.reset_index(across, drop=True))
            for value, part in table.groupby(across, sort=False)
        ]
    columns = text.format_columns(parts[0][1][[]], show)
    for (value, part), name in itertools.product(parts, table.columns):
        heading, group = (value, "") if value and len(table.columns) == 1 else (show(name), value)
        columns.append(TextColumn(heading, list(part[name]), ">", group))
    return columns


def _typeset(
    source: xr.Dataset | pd.DataFrame,
    escape: Callable[[str], str],
    markup: dict[str, str],
    /,
    **options: Any,
) -> tuple[list[TextColumn], str]:
    """The columns and the caption, escaped apart from the user's `names`."""
    names = selection.check_names(options.pop("names", None))

    def show(cell: str) -> str:
        return names.get(cell, escape(cell))

    if not isinstance(source, pd.DataFrame):
        columns, caption = _ranked_means(source, show, markup, **options)
    elif options:
        raise InputError(f"{', '.join(options)}: for results only, not for a finished table")
    else:
        columns, caption = text.format_columns(source, show), source.attrs.get("note", "")
    return columns, escape(text.format_name(caption))


def _escape_latex(cell: str) -> str:
    escaped = _NEGATIVE_NUMBER.sub("−", cell).translate(_LATEX)
    return re.sub(r"([-'])(?=\1)", r"\1{}", escaped)  # or "--" would be set as a dash


def _escape_markdown(cell: str) -> str:
    # An underscore inside a word marks nothing up, and most names have one.
    return re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", cell)


def to_latex(
    results: xr.Dataset | pd.DataFrame,
    path: _Path | None = None,
    /,
    *,
    overwrite: bool = False,
    **options: Any,
) -> str:
    r"""A `tabular` for the booktabs package, which is also written to `path` if one is given.

    Results give each policy's mean and interval in each cell. The best is bold, and those that
    `compare` does not find worse than it are underlined. A table that you already have, such as
    that of `compare`, is typeset as it is. A comment on the first line holds a caption.

    Args:
        options: `names`, LaTeX for axes, variables or policies, such as `{"delta": r"$\delta$"}`.
            For results, also those of `compare` but `versus`, where `variable` may be a list, and
            `across`, the axis whose values head the columns.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> print(bw.stats.to_latex(results, across="gap").splitlines()[3])
    policy & gap = 0.1 & gap = 0.5 \\
    """
    markup = {"best": r"\textbf{\boldmath %s}", "tie": r"\underline{%s}", "word": "Underlined"}
    columns, caption = _typeset(results, _escape_latex, markup, **options)
    rows = zip(*([column.heading, *column.cells] for column in columns), strict=True)
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    aligns = "".join("l" if column.align == "<" else "r" for column in columns)
    lines = [f"% {caption}"] * bool(caption) + [rf"\begin{{tabular}}{{{aligns}}}", r"\toprule"]
    if any(groups := Counter(column.group for column in columns)):
        spans = (rf"\multicolumn{{{size}}}{{c}}{{{group}}}" for group, size in groups.items())
        ends = zip(groups, itertools.accumulate(groups.values()), strict=True)
        rules = (rf"\cmidrule(lr){{{end - groups[x] + 1}-{end}}}" for x, end in ends if x)
        lines += [" & ".join(spans) + r" \\", " ".join(rules)]
    lines += [header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
    return _write(path, "\n".join(lines), overwrite)


def markdown_rows(
    headings: Sequence[str], rows: Sequence[Sequence[str]], aligns: Sequence[str] = ()
) -> list[str]:
    """The lines of a Markdown table, from cells that are already escaped."""
    return [
        f"| {' | '.join(row)} |" for row in (headings, aligns or ["---"] * len(headings), *rows)
    ]


def to_markdown(
    results: xr.Dataset | pd.DataFrame,
    path: _Path | None = None,
    /,
    *,
    overwrite: bool = False,
    **options: Any,
) -> str:
    """The table of `to_latex` as Markdown, with the ties in italics and the caption beneath.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> print(bw.stats.to_markdown(results).splitlines()[0])
    | gap | ucb | wiw |
    """
    markup = {"best": "**%s**", "tie": "*%s*", "word": "Italic"}
    columns, caption = _typeset(results, _escape_markdown, markup, **options)
    header = [", ".join(filter(None, [column.heading, column.group])) for column in columns]
    aligns = [":---" if column.align == "<" else "---:" for column in columns]
    lines = markdown_rows(header, list(zip(*(x.cells for x in columns), strict=True)), aligns)
    return _write(path, "\n".join([*lines, f"\n{caption}\n" if caption else ""]), overwrite)
