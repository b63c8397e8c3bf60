"""Reads a table file in whichever format it has."""

import itertools
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bwcro_jax.data.delimited import read_delimited
from bwcro_jax.data.files import open_bytes
from bwcro_jax.data.numerals import Dialect
from bwcro_jax.data.sheets import ColumnKey, Sheet, check_size
from bwcro_jax.errors import InputError

_ROWS_PER_BATCH = 65_536


def read_file(
    path: Path, dialect: Dialect, max_rows: int | None, wanted: Callable[[ColumnKey], bool]
) -> Sheet:
    with open_bytes(path) as stream:
        is_parquet = stream.read(4) == b"PAR1" or path.suffix == ".parquet"
    if is_parquet:
        return _read_parquet(path, max_rows)
    return read_delimited(path, dialect, max_rows, wanted)


def _read_parquet(path: Path, max_rows: int | None) -> Sheet:
    max_batches = None if max_rows is None else max_rows // _ROWS_PER_BATCH + 1
    with open_bytes(path) as stream:
        try:
            file = pq.ParquetFile(stream)
            rows = min(file.metadata.num_rows, max_rows or file.metadata.num_rows)
            check_size(str(path), rows, len(file.schema_arrow))
            batches = itertools.islice(file.iter_batches(_ROWS_PER_BATCH), max_batches)
            table = pa.Table.from_batches(batches, file.schema_arrow).slice(0, rows)
        except pa.ArrowException as error:
            raise InputError(f"{path} is truncated, or is not a Parquet file ({error})") from None
    # pandas saves its index last, where it would be taken for column −1.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    table = table.drop_columns([name for name in table.column_names if name in index])
    names = [name.strip() for name in table.column_names]
    return Sheet(str(path), names, table.columns, range(rows))
