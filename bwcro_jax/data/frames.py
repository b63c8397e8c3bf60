"""Tables in memory: DataFrames, arrays and dicts of columns."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from bwcro_jax.data.sheets import Sheet, check_size
from bwcro_jax.errors import InputError

InMemory = pd.DataFrame | Mapping[str, ArrayLike] | ArrayLike


def frame_sheet(frame: pd.DataFrame) -> Sheet:
    check_size("the table", *frame.shape)
    columns = [pa.chunked_array(_arrow(column)) for _, column in frame.items()]
    return Sheet("the table", [str(name).strip() for name in frame], columns, range(len(frame)))


def _arrow(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "iuf":
        numbers = column.to_numpy(float, na_value=np.nan) if column.hasnans else column.to_numpy()
        return pa.array(numbers.astype(f"={numbers.dtype.kind}8"))  # Arrow needs native byte order
    words = (
        cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
        for cell in column
    )
    cells = [word.encode(errors="backslashreplace") for word in words]
    text = pa.array(cells, pa.string(), mask=column.isna().to_numpy())
    return text.dictionary_encode() if isinstance(column.dtype, pd.CategoricalDtype) else text


def as_frame(table: InMemory, option: str) -> pd.DataFrame:
    """A DataFrame from one, or from a 2-D array, a dict of columns or an Arrow table."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, str | Path):
        raise InputError(f"{option} is for data in memory: give a file as path")
    if callable(to_pandas := getattr(table, "to_pandas", None)):
        return to_pandas()
    if hasattr(table, "toarray"):
        raise InputError(f"{option} is a sparse matrix: pass its toarray()")
    try:
        return pd.DataFrame(np.asarray(table) if hasattr(table, "__array__") else table)  # type: ignore[arg-type]
    except (TypeError, ValueError) as error:
        raise InputError(f"{option} must be a DataFrame or a 2-D array ({error})") from None


def join_labels(features: InMemory, labels: InMemory) -> pd.DataFrame:
    """One table, with the classes last. Rows are paired by position, not by a pandas index."""
    left, right = as_frame(features, "features"), as_frame(labels, "labels")
    if right.shape != (len(left), 1):
        raise InputError(
            f"labels must hold one class for each of the {len(left):,} rows of features, "
            f"but has shape {right.shape}"
        )
    right = right.set_axis(["(labels)"], axis=1)
    return pd.concat([left.reset_index(drop=True), right.reset_index(drop=True)], axis=1)


def frame_digest(frame: pd.DataFrame) -> str:
    """A SHA-256 of the names and values, which the pandas version does not affect."""
    digest = hashlib.sha256(repr([str(name) for name in frame]).encode())
    size = max(500_000 // max(frame.shape[1], 1), 1000)  # stored sweeps depend on these blocks
    for start in range(0, len(frame), size):
        for _, column in frame.iloc[start : start + size].items():
            cells, is_number = _arrow(column), column.dtype.kind in "iuf"
            digest.update(
                cells.to_numpy().tobytes() if is_number else repr(cells.tolist()).encode()
            )
    return digest.hexdigest()
