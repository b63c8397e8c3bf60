"""Reads data in memory: whole tables, and new rows that have the columns of a known table."""

import dataclasses
import hashlib
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from pandas.api.types import is_list_like

from bwcro_jax.data.tables.columns import RawColumn
from bwcro_jax.data.tables.raw import Dialect, RawTable, check_size, normalize_name
from bwcro_jax.errors import InputError, unknown

InMemory = pd.DataFrame | Mapping[str, ArrayLike] | ArrayLike
RawRows = str | Mapping[str, object] | Sequence[Mapping[str, object]] | InMemory


def from_frame(
    frame: pd.DataFrame, features: Container[int] = (), name: str = "the table"
) -> RawTable:
    """Convert a frame. Lists of numbers are vectors in the columns at `features`, or else text."""
    check_size(name, *frame.shape)
    columns = [
        pa.chunked_array([_to_arrow(column, at in features)])
        for at, (_, column) in enumerate(frame.items())
    ]
    names = [str(own).strip() for own in frame]
    return RawTable(name, names, columns, range(len(frame)))


def _to_arrow(column: pd.Series, is_feature: bool = False) -> pa.Array:
    if column.dtype.kind in "iuf":
        numbers = column.to_numpy(float, na_value=np.nan) if column.hasnans else column.to_numpy()
        return pa.array(numbers.astype(f"={numbers.dtype.kind}8"))  # Arrow needs native byte order
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy(np.int32)
        each = pd.Categorical.from_codes(range(len(column.cat.categories)), dtype=column.dtype)
        return pa.DictionaryArray.from_arrays(
            codes, _to_arrow_text(pd.Series(each)), mask=codes < 0
        )
    vectors = _to_arrow_vectors(column) if is_feature else None
    return _to_arrow_text(column) if vectors is None else vectors


def _to_arrow_text(column: pd.Series) -> pa.Array:
    words = (
        cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
        for cell in column
    )
    cells = [word.encode(errors="backslashreplace") for word in words]
    return pa.array(cells, pa.string(), mask=column.isna().to_numpy())


def _to_arrow_vectors(column: pd.Series) -> pa.Array | None:
    """A column of lists, or None if no cell lists numbers. Any other cell becomes `[NaN]`."""
    vectors = list(map(as_vector, column))
    if not any(vector is not None and vector.size for vector in vectors):
        return None
    cells = [np.array([np.nan]) if vector is None else vector for vector in vectors]
    return pa.array(cells, pa.large_list(pa.float64()), mask=column.isna().to_numpy())


def as_vector(cell: Any) -> np.ndarray | None:
    """Convert a flat list or array of numbers to floats. Anything else gives None."""
    if not (isinstance(cell, list | tuple) or hasattr(cell, "__array__")):
        return None
    try:
        vector = np.asarray(cell, float)
    except (TypeError, ValueError, OverflowError):
        return None
    return vector if vector.ndim == 1 else None


def as_frame(table: InMemory, option: str) -> pd.DataFrame:
    """Convert a 2-D array, a dict of columns or an Arrow table to a DataFrame."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, str | Path):
        raise InputError(f"{option} is for data in memory: give a file as path")
    if callable(to_pandas := getattr(table, "to_pandas", None)):
        return to_pandas()
    if hasattr(table, "toarray"):
        raise InputError(f"{option} is a sparse matrix: pass its toarray()")
    if isinstance(table, Mapping):  # in which a 2-D array is a column of vectors
        table = {k: [*np.asarray(v)] if getattr(v, "ndim", 0) == 2 else v for k, v in table.items()}
    try:
        return pd.DataFrame(np.asarray(table) if hasattr(table, "__array__") else table)  # type: ignore[arg-type]
    except (TypeError, ValueError) as error:
        raise InputError(f"{option} must be a DataFrame or a 2-D array ({error})") from None


def join_labels(features: InMemory, labels: InMemory) -> pd.DataFrame:
    """Append `labels` as the last column. Rows are paired by position, not by a pandas index."""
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
            cells = _to_arrow(column, at in features)
            if pa.types.is_large_list(cells.type):
                digest.update(repr(cells.value_lengths().tolist()).encode())
                cells = cells.flatten()
            is_number = pa.types.is_primitive(cells.type)
            digest.update(
                cells.to_numpy().tobytes() if is_number else repr(cells.tolist()).encode()
            )
    return digest.hexdigest()


@dataclasses.dataclass(frozen=True)
class TableLayout:
    """What is needed to find a table's columns in new rows, and to parse them.

    Attributes:
        names: all the table's columns, whether or not they are features.
        decimal, thousands: the marks inside its numbers.
        sparse: whether an absent column means 0, as in LIBSVM, and not a missing value.
    """

    names: tuple[str, ...]
    decimal: str = "."
    thousands: str | None = None
    sparse: bool = False

    def cells(
        self, rows: RawRows, features: Sequence[str], texts: Sequence[str], vectors: Sequence[str]
    ) -> list[RawColumn]:
        """Find the columns named `features`, of which some hold `texts` or `vectors`."""
        listed = set(map(normalize_name, vectors))
        frame = self._to_frame(rows, features, texts, listed)
        vector_at = [at for at, name in enumerate(frame.columns) if normalize_name(name) in listed]
        table = from_frame(frame, vector_at)
        if not table.rows:
            raise InputError("there are no rows to encode")
        found = {name: table.matches(name) for name in features}
        for name, positions in found.items():
            # A loose match must not take a column that is another feature's by its exact name.
            if name not in table.names:
                positions[:] = [at for at in positions if table.names[at] not in self.names]
        absent = [name for name in features if len(found[name]) != 1]
        if absent and not self.sparse:
            known = set(map(normalize_name, self.names))
            # If a column is absent, an unknown one is probably its misspelling.
            for own in table.names:
                if normalize_name(own) not in known:
                    raise InputError(
                        f"the rows lack {absent[0]!r}, and have an {unknown('column', own, absent)}"
                    )
            if len(absent) == len(features):
                raise InputError(f"the rows have none of the table's features, like {absent[0]!r}")
        filler = pa.chunked_array([np.full(len(table.rows), 0 if self.sparse else np.nan)])
        dialect = Dialect(decimal=self.decimal, thousands=self.thousands)
        arrays = {name: table.columns[at[0]] for name, at in found.items() if name not in absent}
        return [
            RawColumn(name, arrays.get(name, filler), "row {}".format, dialect) for name in features
        ]

    def _to_frame(
        self, rows: RawRows, features: Sequence[str], texts: Sequence[str], vectors: set[str]
    ) -> pd.DataFrame:
        if isinstance(rows, pd.Series) and not any(isinstance(key, str) for key in rows.index):
            rows = rows.to_numpy()
        if isinstance(rows, str):
            if len(texts) != 1 or len(features) != 1:
                raise InputError(f"give a dict by column name, such as {{{features[0]!r}: ...}}")
            return pd.DataFrame({texts[0]: [rows]})
        if isinstance(rows, Mapping | pd.Series):
            cells = dict(rows.items())
            if not any(
                is_list_like(cell)
                and (normalize_name(str(name)) not in vectors or as_vector(cell) is None)
                for name, cell in cells.items()
            ):
                return pd.DataFrame([cells])
        frame = as_frame(rows, "a row")  # type: ignore[arg-type]
        if isinstance(rows, pd.DataFrame | Mapping) or not isinstance(frame.columns, pd.RangeIndex):
            return frame
        is_one_vector = (
            len(features) == len(vectors) == 1 and as_vector(frame.to_numpy().ravel()) is not None
        )
        if frame.shape[1] == 1 and (len(features) > 1 or is_one_vector):  # a flat list is one row
            frame = frame.T
        if is_one_vector:
            return pd.DataFrame({features[0]: list(frame.to_numpy())})
        for names in (features, self.names):
            if frame.shape[1] == len(names):
                return frame.set_axis(list(names), axis=1)
        raise InputError(
            f"a row without names needs the table's {len(features)} features in order, "
            f"but has {frame.shape[1]} values"
        )
