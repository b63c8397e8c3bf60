"""Where a table comes from, several files or a frame, and its columns end to end."""

import dataclasses
import functools
from collections.abc import Callable, Container, Sequence
from pathlib import Path

import pyarrow as pa

from bwcro_jax.data.columns import Cells, is_number_type, is_vector_type
from bwcro_jax.data.files import Locations, find_files, fingerprints
from bwcro_jax.data.formats import Format, find_format, read_file, read_libsvm
from bwcro_jax.data.frames import InMemory, as_frame, frame_digest, frame_sheet
from bwcro_jax.data.numerals import Dialect
from bwcro_jax.data.sheets import ColumnKey, Sheet, check_size, fold
from bwcro_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class TableInput:
    """A table at `path` or in memory as `table`, and how to read it."""

    path: Locations | None = None
    table: InMemory | None = None
    dialect: Dialect = dataclasses.field(default_factory=Dialect)
    categorical: Sequence[ColumnKey] = ()
    drop: Sequence[ColumnKey] = ()
    text: Sequence[ColumnKey] = ()
    merge_spellings: bool = False
    format: Format | None = None


def read_sheets(
    given: TableInput,
    max_rows: int | None,
    wanted: Callable[[ColumnKey], bool],
    find_features: Callable[[Sheet], Container[int]] = lambda header: (),
) -> tuple[list[Sheet], dict[str, str]]:
    """The table's files, or its frame, and the SHA-256 of each.

    `find_features` gives the positions of a frame's columns that may hold vectors.
    """
    if given.path is None and given.table is not None:
        if given.format is not None:
            raise InputError("format is for files, and the table is in memory")
        frame = as_frame(given.table, "table")
        features = find_features(frame_sheet(frame.iloc[:0])) if len(frame) else ()
        sheets = [frame_sheet(frame.iloc[:max_rows], features)]
        digests = {"table": frame_digest(frame, features)}
    elif given.path is not None and given.table is None:
        files = find_files(given.path)
        sheets = _read_files(files, given, max_rows, wanted)
        digests = fingerprints(files[: len(sheets)])
        digests |= {name: digest for sheet in sheets for name, digest in sheet.digests.items()}
    else:
        raise InputError("give the data either as path or in memory")
    filled = [sheet for sheet in sheets if sheet.rows]
    if not filled:
        raise InputError(f"{sheets[0].name} has no rows of data")
    return filled, digests


def _read_files(
    files: Sequence[Path],
    given: TableInput,
    max_rows: int | None,
    wanted: Callable[[ColumnKey], bool],
) -> list[Sheet]:
    sheets: list[Sheet] = []
    rows = 0
    for file in files:
        format = find_format(file, given.format, given.dialect)
        if format == "libsvm":  # whose files share one set of columns
            if max_rows is not None:
                raise InputError("max_events does not apply to LIBSVM files, which are read whole")
            return read_libsvm(files, given.dialect)
        left = max_rows and max_rows - rows
        sheet = read_file(file, format, given.dialect, left, wanted, given.drop)
        sheets.append(sheet)
        if list(map(fold, sheet.names)) != list(map(fold, sheets[0].names)):
            raise InputError(f"{sheet.name} and {sheets[0].name} have different columns")
        rows += len(sheet.rows)
        check_size(sheet.name, rows, sum(map(wanted, sheet.names)))
        if rows == max_rows:
            break
    return sheets


def joined_cells(sheets: Sequence[Sheet], position: int, dialect: Dialect, key: bool) -> Cells:
    """One column of all the sheets, end to end."""
    chunks = [chunk for sheet in sheets for chunk in sheet.columns[position].chunks]
    kinds = {chunk.type for chunk in chunks}
    if len(kinds) > 1:
        common = pa.float64() if all(map(is_number_type, kinds)) else pa.string()
        if all(map(is_vector_type, kinds)):
            common = pa.large_list(pa.float64())
        elif any(map(pa.types.is_nested, kinds)):
            raise InputError(f"column {sheets[0].names[position]!r} has lists in only some files")
        chunks = [chunk.cast(common, safe=False) for chunk in chunks]
    where = functools.partial(_where, sheets)
    return Cells(sheets[0].names[position], pa.chunked_array(chunks), where, dialect, key, not key)


def _where(sheets: Sequence[Sheet], row: int) -> str:
    for sheet in sheets:
        if row < len(sheet.rows):
            break
        row -= len(sheet.rows)
    return f"{sheet.name}, {sheet.unit} {sheet.rows[row]}"
