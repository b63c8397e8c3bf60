"""Reads a table, from files or from memory, into typed columns."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bwcro_jax.data.columns import Cells, Column, is_number_type, listing
from bwcro_jax.data.files import Locations, Report, find_files, fingerprints
from bwcro_jax.data.formats import read_file
from bwcro_jax.data.frames import InMemory, as_frame, frame_digest, frame_sheet
from bwcro_jax.data.numerals import Dialect
from bwcro_jax.data.sheets import ColumnKey, Sheet, check_size, fold
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_ARMS

# What pandas calls an index that it saved as text, and calls it again after a round trip.
_INDEX_NAMES = ("", "Unnamed: 0")
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|index|row))|.*[a-z](Id|ID)")
# With fewer rows than this, values may all differ by chance.
_FEWEST_IDS = 20


@dataclasses.dataclass(frozen=True)
class TableInput:
    """A table at `path` or in memory as `table`, and how to read it."""

    path: Locations | None = None
    table: InMemory | None = None
    dialect: Dialect = dataclasses.field(default_factory=Dialect)
    categorical: Sequence[ColumnKey] = ()
    drop: Sequence[ColumnKey] = ()


class Role(NamedTuple):
    """A column with a meaning of its own. An `optional` role lists the names it may go by."""

    key: ColumnKey | None = None
    numeric: bool = False
    optional: Sequence[str] = ()


class Table(NamedTuple):
    """The columns that play a role, the remaining `features`, and where they came from."""

    roles: dict[str, Column]
    features: list[Column]
    report: Report


def read_table(
    given: TableInput,
    roles: Mapping[str, Role],
    max_rows: int | None = None,
    is_feature: Callable[[str], bool] = lambda name: True,
) -> Table:
    """Read up to `max_rows` rows. Several files must have the same columns."""
    sheets, digests = read_sheets(
        given, max_rows, lambda name: fold(name) in roles or is_feature(fold(name))
    )
    first = sheets[0]
    role_at = _find_roles(first, roles)
    categorical = _find_all(first, given.categorical, "categorical")
    dropped = _find_all(first, given.drop, "drop")
    for position in dropped & role_at.keys():
        raise InputError(
            f"drop lists {first.names[position]!r}, which {role_at[position]} names too"
        )
    if first.unit == "line" and first.names[0] in _INDEX_NAMES:
        dropped.add(0)
    found, features, ignored = {}, [], []
    for position, name in enumerate(first.names):
        option = role_at.get(position)
        if option is None and (position in dropped or not is_feature(fold(name))):
            ignored.append(name)
            continue
        cells = joined_cells(sheets, position, given.dialect, key=option is not None)
        if option is not None and roles[option].numeric:
            column = cells.numbers()
        else:
            column = cells.categories() if position in categorical else cells.infer()
        if option is not None:
            found[option] = column
            continue
        declared = position in categorical or pa.types.is_dictionary(cells.array.type)
        if not declared and _is_id(column):
            raise InputError(
                f"{first.name}: column {name!r} differs in nearly every row, like an ID, a date "
                f"or numbers with units. Set {listing('drop', name)}"
            )
        features.append(column)
    report = {
        "numeric": [column.name for column in features if column.levels is None],
        "categorical": [column.name for column in features if column.levels is not None],
        "ignored": ignored,
        "sha256": digests,
    }
    return Table(found, features, report)


def read_sheets(
    given: TableInput, max_rows: int | None, wanted: Callable[[ColumnKey], bool]
) -> tuple[list[Sheet], dict[str, str]]:
    """The table's files, or its frame, and the SHA-256 of each."""
    if given.path is None and given.table is not None:
        frame = as_frame(given.table, "table")
        sheets, digests = [frame_sheet(frame.iloc[:max_rows])], {"table": frame_digest(frame)}
    elif given.path is not None and given.table is None:
        sheets, rows, files = [], 0, find_files(given.path)
        for file in files:
            sheet = read_file(file, given.dialect, max_rows and max_rows - rows, wanted)
            sheets.append(sheet)
            if list(map(fold, sheet.names)) != list(map(fold, sheets[0].names)):
                raise InputError(f"{sheet.name} and {sheets[0].name} have different columns")
            rows += len(sheet.rows)
            check_size(sheet.name, rows, sum(map(wanted, sheet.names)))
            if rows == max_rows:
                break
        digests = fingerprints(files[: len(sheets)])
    else:
        raise InputError("give the data either as path or in memory")
    filled = [sheet for sheet in sheets if sheet.rows]
    if not filled:
        raise InputError(f"{sheets[0].name} has no rows of data")
    return filled, digests


def joined_cells(sheets: Sequence[Sheet], position: int, dialect: Dialect, key: bool) -> Cells:
    """One column of all the sheets, end to end."""
    chunks = [chunk for sheet in sheets for chunk in sheet.columns[position].chunks]
    kinds = {chunk.type for chunk in chunks}
    if len(kinds) > 1:
        common = pa.float64() if all(map(is_number_type, kinds)) else pa.string()
        chunks = [chunk.cast(common, safe=False) for chunk in chunks]
    where = functools.partial(_where, sheets)
    return Cells(sheets[0].names[position], pa.chunked_array(chunks), where, dialect, key)


def _where(sheets: Sequence[Sheet], row: int) -> str:
    for sheet in sheets:
        if row < len(sheet.rows):
            break
        row -= len(sheet.rows)
    return f"{sheet.name}, {sheet.unit} {sheet.rows[row]}"


def _find_roles(sheet: Sheet, roles: Mapping[str, Role]) -> dict[int, str]:
    role_at: dict[int, str] = {}
    for option, role in roles.items():
        usual = [position for name in role.optional for position in sheet.matches(name)]
        for position in usual[:1] if role.key is None else [sheet.find(role.key, option)]:
            if role_at.setdefault(position, option) != option:
                raise InputError(f"{role_at[position]} and {option} name the same column")
    return role_at


def _find_all(sheet: Sheet, keys: Sequence[ColumnKey], option: str) -> set[int]:
    return {sheet.find(key, option) for key in ([keys] if isinstance(keys, str | int) else keys)}


def _is_id(column: Column) -> bool:
    """A row's ID teaches nothing, or in a sorted file gives the label away."""
    rows = len(column.values)
    if rows < _FEWEST_IDS:
        return False
    if column.levels is not None:
        return len(column.levels) > 0.9 * rows
    if not _ID_NAME.fullmatch(str(column.name)) or np.any(column.values % 1):
        return False
    return len(np.unique(column.values)) == rows


def as_arms(column: Column, option: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """A label or action column as `[rows]` arm indices, and each arm's name."""
    values, names = column.values, column.levels
    whole = names is not None or not np.any(values % 1)
    if names is None:
        numbers, values = np.unique(values, return_inverse=True)
        if np.abs(numbers).max() >= 2**53:
            raise InputError(
                f"{option}: column {column.name!r} has numbers too long to tell apart: "
                f"set {listing('categorical', column.name)}"
            )
        names = tuple(str(int(one) if whole else one) for one in numbers[: MAX_ARMS + 1].tolist())
    if len(names) < 2:
        raise InputError(
            f"{option}: column {column.name!r} is {names[0]!r} in every row, "
            "and a bandit needs two arms or more"
        )
    if len(names) > min(MAX_ARMS, max(10, len(values) // 2) if whole else 20):
        raise InputError(
            f"{option}: column {column.name!r} has {values.max() + 1:,} different values in "
            f"{len(values):,} rows, like a measurement or an ID. Set {option} to a column of "
            "categories"
        )
    return values.astype(np.int16), names
