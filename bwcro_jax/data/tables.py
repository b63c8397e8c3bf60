"""Reads a table, from files or from memory, into typed columns."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bwcro_jax.data.columns import Column, ColumnBuilder, listing
from bwcro_jax.data.delimited import open_delimited
from bwcro_jax.data.files import Locations, find_files, fingerprints
from bwcro_jax.data.frames import as_frame, frame_digest, frame_source, is_parquet, open_parquet
from bwcro_jax.data.source import ColumnKey, Dialect, Source, fold
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_ARMS, MAX_CELLS, MAX_LEVELS

_ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|index|row))|.*[a-z](Id|ID)")
# With fewer rows than this, values may all differ by chance.
_FEWEST_IDS = 20


@dataclasses.dataclass(frozen=True)
class TableInput:
    """A table at `path` or in memory as `table`, and how to read it."""

    path: Locations | None = None
    table: Any = None
    dialect: Dialect = dataclasses.field(default_factory=Dialect)
    categorical: Sequence[ColumnKey] = ()
    drop: Sequence[ColumnKey] = ()


class Role(NamedTuple):
    """A column with a meaning of its own. An `optional` role lists the names it may go by."""

    key: ColumnKey | None = None
    numeric: bool | None = None
    optional: Sequence[str] = ()


class Table(NamedTuple):
    """The columns that play a role, the remaining `features`, and where they came from."""

    roles: dict[str, Column]
    features: list[Column]
    report: dict[str, Any]


def read_table(
    given: TableInput,
    roles: Mapping[str, Role],
    max_rows: int | None = None,
    is_feature: Callable[[str], bool] = lambda name: True,
) -> Table:
    """Read up to `max_rows` rows. Several files must have the same columns."""
    if (given.path is None) == (given.table is None):
        raise InputError("give the data either as path or in memory")
    reader = _Reader(given, roles, is_feature)
    if given.path is None:
        frame = as_frame(given.table, "table")
        reader.read(frame_source(frame), max_rows)
        return reader.finish({"table": frame_digest(frame)})
    files = []
    for file in find_files(given.path):
        if reader.rows != max_rows:
            opened = open_parquet(file) if is_parquet(file) else open_delimited(file, given.dialect)
            with opened as source:
                reader.read(source, max_rows)
            files.append(file)
    return reader.finish(fingerprints(files))


class _Reader:
    def __init__(
        self, given: TableInput, roles: Mapping[str, Role], is_feature: Callable[[str], bool]
    ) -> None:
        self.given, self.roles, self.is_feature = given, roles, is_feature
        self.first: Source | None = None
        self.role_at: dict[int, str] = {}
        self.builders: dict[int, ColumnBuilder] = {}
        self.rows = 0

    def plan(self, source: Source) -> None:
        for option, role in self.roles.items():
            usual = [position for name in role.optional for position in source.matches(name)]
            for position in usual[:1] if role.key is None else [source.find(role.key, option)]:
                if position in self.role_at:
                    raise InputError(f"{self.role_at[position]} and {option} name the same column")
                self.role_at[position] = option
        categorical = {source.find(key, "categorical") for key in _keys(self.given.categorical)}
        dropped = {source.find(key, "drop") for key in _keys(self.given.drop)}
        for position, name in enumerate(source.names):
            numeric = False if position in categorical else None
            if position in self.role_at:
                option = self.role_at[position]
                if position in dropped:
                    raise InputError(f"drop lists {name!r}, which {option} names too")
                numeric = self.roles[option].numeric or numeric
                builder = ColumnBuilder(name, self.given.dialect, numeric, True, MAX_ARMS)
            elif position in dropped or position in source.index or not self.is_feature(fold(name)):
                continue
            else:
                builder = ColumnBuilder(name, self.given.dialect, numeric, False, MAX_LEVELS)
            self.builders[position] = builder

    def read(self, source: Source, max_rows: int | None) -> None:
        if self.first is None:
            self.first = source
            self.plan(source)
        elif _folded(source) != _folded(self.first):
            raise InputError(f"{source.name} and {self.first.name} have different columns")
        for batch in source.batches(list(self.builders)):
            count = min(
                len(batch.rows), len(batch.rows) if max_rows is None else max_rows - self.rows
            )
            self.rows += count
            if self.rows * len(self.builders) > MAX_CELLS:
                raise InputError(f"{source.name} has over {MAX_CELLS:,} cells: use part of it")
            for builder, cells in zip(self.builders.values(), batch.columns, strict=True):
                builder.add(cells[:count], functools.partial(_where, source, batch.rows))
            if self.rows == max_rows:
                break

    def finish(self, digests: dict[str, str]) -> Table:
        assert self.first is not None
        if self.rows == 0:
            raise InputError(f"{self.first.name} has no rows of data")
        roles, features = {}, []
        for position, builder in self.builders.items():
            column = builder.finish()
            if position in self.role_at:
                roles[self.role_at[position]] = column
            elif builder.inferred and _is_id(column):
                raise InputError(
                    f"{self.first.name}: column {column.name!r} differs in nearly every row, like "
                    f"an ID, a date or numbers with units. Set {listing('drop', column.name)}"
                )
            else:
                features.append(column)
        report = {
            "numeric": [column.name for column in features if column.levels is None],
            "categorical": [column.name for column in features if column.levels is not None],
            "ignored": [
                name for at, name in enumerate(self.first.names) if at not in self.builders
            ],
            "sha256": digests,
        }
        return Table(roles, features, report)


def _keys(keys: Sequence[ColumnKey]) -> Sequence[ColumnKey]:
    return [keys] if isinstance(keys, str | int) else keys


def _folded(source: Source) -> list[str]:
    return [fold(name) for name in source.names]


def _where(source: Source, rows: Sequence[int], row: int) -> str:
    return f"{source.name}, {source.unit} {rows[row]}"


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
