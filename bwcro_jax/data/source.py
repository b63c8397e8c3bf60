"""What the readers of text, Parquet and in-memory tables have in common."""

import dataclasses
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from bwcro_jax.errors import InputError, unknown
from bwcro_jax.limits import MAX_COLUMNS

# A column's name, or its position from 0; −1 is the last.
ColumnKey = str | int

CELLS_PER_BATCH = 500_000


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How a text table is written. `header` and `separator` are inferred where they are None."""

    header: bool | None = None
    separator: str | None = None
    decimal: str = "."
    thousands: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0

    def __post_init__(self) -> None:
        separator = self.separator
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise InputError(f'separator must be one character, such as ";", not {separator!r}')
        if self.decimal not in (".", ","):
            raise InputError(f'decimal must be "." or ",", not {self.decimal!r}')
        thousands = self.thousands
        if thousands is not None and (len(thousands) != 1 or thousands in f"{self.decimal}+-e"):
            raise InputError(f"thousands must be one character other than decimal: {thousands!r}")


class Batch(NamedTuple):
    """Some rows of the chosen columns, and the number by which the user knows each row."""

    columns: list[pa.Array]
    rows: Sequence[int]


@dataclasses.dataclass(frozen=True)
class Source:
    """An open table.

    Attributes:
        name: what messages call it.
        unit: what they call a row, "line" or "row".
        names: the columns' names, or their positions if the table has no header.
        batches: goes once through the columns at these positions.
        index: positions of row labels that a library saved along with the data.
    """

    name: str
    unit: str
    names: Sequence[ColumnKey]
    batches: Callable[[Sequence[int]], Iterator[Batch]]
    index: Sequence[int] = ()

    def __post_init__(self) -> None:
        if len(self.names) > MAX_COLUMNS:
            raise InputError(
                f"{self.name} has {len(self.names):,} columns; the limit is {MAX_COLUMNS:,}"
            )
        seen = set()
        for name in self.names:
            if name in seen:
                raise InputError(f"{self.name} has two columns named {name!r}: rename one")
            seen.add(name)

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


def fold(name: ColumnKey) -> str:
    """A column's name without its styling.

    >>> fold("Item ID")
    'item_id'
    """
    return "_".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("-", " ").split())


def rows_per_batch(columns: int) -> int:
    return max(CELLS_PER_BATCH // max(columns, 1), 1000)
