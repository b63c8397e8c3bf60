"""Tables whose columns have types already: Parquet files, DataFrames and arrays."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bwcro_jax.data.files import open_bytes
from bwcro_jax.data.source import Batch, Source, rows_per_batch
from bwcro_jax.errors import InputError


def is_parquet(path: Path) -> bool:
    with open_bytes(path) as stream:
        return stream.read(4) == b"PAR1" or ".parquet" in path.suffixes[-1:]


@contextlib.contextmanager
def open_parquet(path: Path) -> Iterator[Source]:
    with open_bytes(path) as stream:
        try:
            file = pq.ParquetFile(stream)
            names = file.schema_arrow.names
            saved_index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            # pandas saves its index last, where it would be taken for column −1.
            names = [name for name in names if name not in saved_index]

            def batches(positions: Sequence[int]) -> Iterator[Batch]:
                chosen, start = [names[position] for position in positions], 0
                for batch in file.iter_batches(rows_per_batch(len(chosen)), columns=chosen):
                    yield Batch([batch[name] for name in chosen], range(start, start + len(batch)))
                    start += len(batch)

            yield Source(str(path), "row", [name.strip() for name in names], batches)
        except pa.ArrowException as error:
            raise InputError(f"{path} is truncated, or is not a Parquet file ({error})") from None


def frame_source(frame: pd.DataFrame) -> Source:
    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        size = rows_per_batch(len(positions))
        for start in range(0, len(frame), size):
            rows = frame.iloc[start : start + size]
            columns = [_arrow(rows.iloc[:, position]) for position in positions]
            yield Batch(columns, range(start, start + len(rows)))

    return Source("the table", "row", [str(name).strip() for name in frame.columns], batches)


def _arrow(column: "pd.Series[Any]") -> pa.Array:
    if column.dtype.kind in "iuf":
        numbers = column.to_numpy(float, na_value=np.nan) if column.hasnans else column.to_numpy()
        return pa.array(numbers.astype(f"={numbers.dtype.kind}8"))  # Arrow needs native byte order
    cells = [str(cell).encode(errors="backslashreplace") for cell in column]
    text = pa.array(cells, pa.string(), mask=column.isna().to_numpy())
    return text.dictionary_encode() if isinstance(column.dtype, pd.CategoricalDtype) else text


def as_frame(table: Any, option: str) -> pd.DataFrame:
    """A DataFrame from one, or from a 2-D array, a dict of columns or an Arrow table."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, str | Path):
        raise InputError(f"{option} is for data in memory: give a file as path")
    if hasattr(table, "to_pandas"):
        return table.to_pandas()
    if hasattr(table, "toarray"):
        raise InputError(f"{option} is a sparse matrix: pass its toarray()")
    try:
        return pd.DataFrame(np.asarray(table) if hasattr(table, "__array__") else table)
    except (TypeError, ValueError) as error:
        raise InputError(f"{option} must be a DataFrame or a 2-D array ({error})") from None


def join_labels(features: Any, labels: Any) -> pd.DataFrame:
    """One table, with the labels last. Rows are paired by position, not by a pandas index."""
    left, right = as_frame(features, "features"), as_frame(labels, "labels")
    if right.shape != (len(left), 1):
        raise InputError(
            f"labels must hold one class for each of the {len(left):,} rows of features, "
            f"but has shape {np.shape(labels)}"
        )
    right = right.set_axis(["(labels)"], axis=1)
    return pd.concat([left.reset_index(drop=True), right.reset_index(drop=True)], axis=1)


def frame_digest(frame: pd.DataFrame) -> str:
    """A SHA-256 of the names and values, which the pandas version does not affect."""
    digest = hashlib.sha256(repr([str(name) for name in frame.columns]).encode())
    for batch in frame_source(frame).batches(range(frame.shape[1])):
        for cells in batch.columns:
            is_number = pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)
            digest.update(
                cells.to_numpy().tobytes() if is_number else repr(cells.tolist()).encode()
            )
    return digest.hexdigest()
