"""Tables in memory: DataFrames, arrays and dicts of columns."""

import hashlib
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from bwcro_jax.data.sheets import Sheet, check_size
from bwcro_jax.errors import InputError

InMemory = pd.DataFrame | Mapping[str, ArrayLike] | ArrayLike


def frame_sheet(
    frame: pd.DataFrame, features: Container[int] = (), name: str = "the table"
) -> Sheet:
    """Lists of numbers are vectors in the columns at `features`, and text in the others."""
    check_size(name, *frame.shape)
    columns = [
        pa.chunked_array([_arrow(column, at in features)])
        for at, (_, column) in enumerate(frame.items())
    ]
    names = [str(own).strip() for own in frame]
    return Sheet(name, names, columns, range(len(frame)))


def _arrow(column: pd.Series, is_feature: bool = False) -> pa.Array:
    if column.dtype.kind in "iuf":
        numbers = column.to_numpy(float, na_value=np.nan) if column.hasnans else column.to_numpy()
        return pa.array(numbers.astype(f"={numbers.dtype.kind}8"))  # Arrow needs native byte order
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy(np.int32)
        each = pd.Categorical.from_codes(range(len(column.cat.categories)), dtype=column.dtype)
        return pa.DictionaryArray.from_arrays(codes, _text(pd.Series(each)), mask=codes < 0)
    vectors = _vectors(column) if is_feature else None
    return _text(column) if vectors is None else vectors


def _text(column: pd.Series) -> pa.Array:
    words = (
        cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
        for cell in column
    )
    cells = [word.encode(errors="backslashreplace") for word in words]
    return pa.array(cells, pa.string(), mask=column.isna().to_numpy())


def _vectors(column: pd.Series) -> pa.Array | None:
    """None if no cell lists numbers. Beside one that does, any other value is the vector [NaN]."""
    vectors = list(map(as_vector, column))
    if not any(vector is not None and vector.size for vector in vectors):
        return None
    cells = [np.array([np.nan]) if vector is None else vector for vector in vectors]
    return pa.array(cells, pa.large_list(pa.float64()), mask=column.isna().to_numpy())


def as_vector(cell: Any) -> np.ndarray | None:
    """A flat list or array of numbers as floats, and None for anything else."""
    if not (isinstance(cell, list | tuple) or hasattr(cell, "__array__")):
        return None
    try:
        vector = np.asarray(cell, float)
    except (TypeError, ValueError, OverflowError):
        return None
    return vector if vector.ndim == 1 else None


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


def frame_digest(frame: pd.DataFrame, features: Container[int] = ()) -> str:
    """A SHA-256 of the names and values, which the pandas version does not affect."""
    digest = hashlib.sha256(repr([str(name) for name in frame]).encode())
    size = max(500_000 // max(frame.shape[1], 1), 1000)  # stored sweeps depend on these blocks
    for start in range(0, len(frame), size):
        for at, (_, column) in enumerate(frame.iloc[start : start + size].items()):
            cells = _arrow(column, at in features)
            if pa.types.is_large_list(cells.type):
                digest.update(repr(cells.value_lengths().tolist()).encode())
                cells = cells.flatten()
            is_number = pa.types.is_primitive(cells.type)
            digest.update(
                cells.to_numpy().tobytes() if is_number else repr(cells.tolist()).encode()
            )
    return digest.hexdigest()
