"""CSV files that are safe to open in a spreadsheet."""

import csv
import os
import re
from pathlib import Path

import pandas as pd
import xarray as xr

from bwcro_jax.atomic import write_atomically
from bwcro_jax.errors import InputError
from bwcro_jax.stats.selection import Selection, select
from bwcro_jax.stats.tables import summary, trial_table

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_table(path: str | os.PathLike[str], content: bytes, overwrite: bool) -> None:
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; replace it with --overwrite (overwrite=True)")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)


def to_csv(
    results: xr.Dataset | pd.DataFrame,
    path: str | os.PathLike[str],
    /,
    *,
    per_trial: bool = False,
    overwrite: bool = False,
    **at: Selection,
) -> None:
    """Write the results' `summary`, or each finished trial, or a table that you already have.

    The file is UTF-8 with a byte-order mark, as Excel expects. Text that a spreadsheet would run as
    a formula, such as `=1+1`, gets an apostrophe in front.

    >>> import tempfile, bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bw.stats.to_csv(results, f"{folder}/trials.csv", per_trial=True, gap=0.1)
    ...     len(pd.read_csv(f"{folder}/trials.csv"))
    100
    """
    if not isinstance(results, pd.DataFrame):
        table = (trial_table if per_trial else summary)(select(results, at))
    elif per_trial or at:
        raise InputError("per_trial and selections apply to results, not to a finished table")
    else:
        table = results
    table = table.reset_index(drop=not any(table.index.names)).rename(columns=_as_text)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(_as_text)
    text = table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\r\n")
    write_table(path, text.encode("utf-8-sig"), overwrite)
