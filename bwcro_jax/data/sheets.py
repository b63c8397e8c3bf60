"""A table's cells as they were read, whatever the format, and how options find its columns."""

import collections
import dataclasses
import unicodedata
from collections.abc import Mapping, Sequence

import pyarrow as pa

from bwcro_jax.errors import InputError, unknown
from bwcro_jax.limits import MAX_CELLS, MAX_COLUMNS

# A column's name, or its position from 0; −1 is the last.
ColumnKey = str | int


@dataclasses.dataclass(frozen=True)
class Sheet:
    """One file or frame.

    Attributes:
        name: what messages call it.
        names: the columns' names, or their positions if the table has no header.
        columns: the cells.
        rows: the number by which the user knows each row.
        unit: what those numbers count, "line" or "row".
        sparse: whether its format leaves out zeros, and puts the class first, as LIBSVM does.
        digests: of cells that a stored sweep may have read another way, so that it cannot grow.
    """

    name: str
    names: Sequence[ColumnKey]
    columns: Sequence[pa.ChunkedArray]
    rows: Sequence[int]
    unit: str = "row"
    sparse: bool = False
    digests: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, count in collections.Counter(self.names).items():
            if count > 1:
                raise InputError(f"{self.name} has two columns named {name!r}: rename one")

    def matches(self, name: str) -> list[int]:
        """The positions of the columns so named. An exact match hides looser ones."""
        name = name.strip()
        if name in self.names:
            return [self.names.index(name)]
        folded = [fold(own) if isinstance(own, str) else None for own in self.names]
        return [position for position, own in enumerate(folded) if own == fold(name)]

    def find(self, key: ColumnKey, option: str) -> int:
        """The position of the column that an option names."""
        width = len(self.names)
        if not isinstance(key, str):
            if not -width <= key < width:
                raise InputError(
                    f"{option}: {self.name} has no column {key}; it has {width}, counted from 0"
                )
            return key % width
        found = self.matches(key)
        if len(found) == 1:
            return found[0]
        if not any(isinstance(name, str) for name in self.names):
            raise InputError(
                f"{option}: {self.name} has no header to name {key!r}: give a position from 0, "
                "or set header = true"
            )
        raise InputError(f"{option}: in {self.name}, {unknown('column', key, self.names)}")


def as_keys(keys: Sequence[ColumnKey] | ColumnKey) -> Sequence[ColumnKey]:
    return [keys] if isinstance(keys, str | int) else keys


def fold(name: ColumnKey) -> str:
    """A column's name without its styling.

    >>> fold("Item ID")
    'item_id'
    """
    return "_".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("-", " ").split())


def check_size(name: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{name} has {columns:,} columns; the limit is {MAX_COLUMNS:,}")
    if rows * columns > MAX_CELLS:
        raise InputError(f"{name} has over {MAX_CELLS:,} cells: use part of it")
