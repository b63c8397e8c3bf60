"""Tables for a paper, in LaTeX or Markdown."""

import os

import pandas as pd
import xarray as xr

from bwcro_jax.errors import InputError
from bwcro_jax.stats import markup
from bwcro_jax.stats.export import write_table
from bwcro_jax.stats.ranking import Entry, Sheet, ranking
from bwcro_jax.stats.selection import Selection
from bwcro_jax.stats.text import columns_of, printable

_Path = str | os.PathLike[str] | None


def _sheet(source: xr.Dataset | pd.DataFrame, options: dict[str, Selection]) -> Sheet:
    if not isinstance(source, pd.DataFrame):
        return ranking(source, **options)  # type: ignore[arg-type]  # each is checked where it is used
    if options:
        raise InputError(f"{', '.join(options)}: for results only, not for a finished table")
    headings, cells, aligns = zip(*columns_of(source), strict=True)
    rows = [list(map(Entry, row)) for row in zip(*cells, strict=True)]
    return Sheet(list(headings), "".join(aligns), rows, printable(source.attrs.get("note", "")))


def _saved(text: str, path: _Path, overwrite: bool) -> str:
    if path is not None:
        write_table(path, text.encode(), overwrite)
    return text


def to_latex(
    results: xr.Dataset | pd.DataFrame,
    path: _Path = None,
    /,
    *,
    overwrite: bool = False,
    **options: Selection,
) -> str:
    r"""A `tabular` for the booktabs package, which is also written to `path` if one is given.

    Results give each policy's mean and interval in each cell. The best is bold, and those that
    `compare` does not find worse than it are underlined. A table that you already have, such as
    that of `compare`, is set as it stands. A comment on the first line holds a caption.

    Args:
        options: for results, those of `compare` but `versus`, and `across`, the axis whose values
            head the columns. By default the policies do.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> print(bw.stats.to_latex(results, across="gap").splitlines()[3])
    policy & gap = 0.1 & gap = 0.5 \\
    """
    return _saved(markup.latex(_sheet(results, options)), path, overwrite)


def to_markdown(
    results: xr.Dataset | pd.DataFrame,
    path: _Path = None,
    /,
    *,
    overwrite: bool = False,
    **options: Selection,
) -> str:
    """The table of `to_latex` as Markdown, with the ties in italics and the caption beneath.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> print(bw.stats.to_markdown(results).splitlines()[0])
    | gap | ucb | wiw |
    """
    return _saved(markup.markdown(_sheet(results, options)), path, overwrite)
