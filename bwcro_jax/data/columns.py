"""Turns batches of cells into numeric or categorical columns, naming any cell that is neither."""

import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bwcro_jax.data.numerals import looks_like_number, mostly_numbers, number_hint, parse_numbers
from bwcro_jax.data.source import ColumnKey, Dialect
from bwcro_jax.errors import InputError

# Names a batch's row for a message, such as "spam.csv, line 7".
Where = Callable[[int], str]

# Cells that are examined to decide a column's kind.
_SAMPLE = 2_000


class Column(NamedTuple):
    """Finite float64 `values`, or int16 codes into the sorted `levels` of a categorical column."""

    name: ColumnKey
    values: np.ndarray
    levels: tuple[str, ...] | None = None


def listing(option: str, name: ColumnKey) -> str:
    """An option that lists one column, as it is written in a spec."""
    return f'{option} = ["{name}"]' if isinstance(name, str) else f"{option} = [{name}]"


class ColumnBuilder:
    """Collects one column. Unless `numeric` says, its first batch decides its kind.

    A `key` column, such as the label, must be filled in every row.
    """

    def __init__(
        self, name: ColumnKey, dialect: Dialect, numeric: bool | None, key: bool, limit: int
    ) -> None:
        self.name, self.dialect, self.numeric, self.key = name, dialect, numeric, key
        self.inferred = numeric is None
        self.limit = limit
        self.parts: list[np.ndarray] = []
        self.codes: dict[str, int] = {}
        self.first_seen: list[str] = []

    def add(self, cells: pa.Array, where: Where) -> None:
        if pa.types.is_dictionary(cells.type):
            if self.numeric is None:
                self.numeric = self.inferred = False
            cells = cells.dictionary_decode()
        kind = cells.type
        typed = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        if self.numeric is None:
            self.numeric = typed or _holds_numbers(self._text(cells, where))
        if not self.numeric:
            self.parts.append(self._encode(self._text(cells, where), where))
            return
        if typed:
            values = pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        else:
            cells = self._text(cells, where)
            values = parse_numbers(cells if self.inferred else _truths(cells), self.dialect)
        finite = np.isfinite(values)
        if not finite.all():
            row = int(finite.argmin())
            cell = cells[row].as_py()
            raise self._not_a_number("" if cell is None else str(cell), where(row))
        self.parts.append(values)

    def _text(self, cells: pa.Array, where: Where) -> pa.Array:
        try:
            text = pc.cast(cells, pa.string())
        except pa.ArrowException:
            raise InputError(
                f"{where(0)}, column {self.name!r} holds {cells.type}, not numbers or text: "
                f"set {listing('drop', self.name)}"
            ) from None
        return pc.utf8_trim_whitespace(pc.fill_null(text, ""))

    def _not_a_number(self, cell: str, place: str) -> InputError:
        place = f"{place}, column {self.name!r}"
        fix = "Correct it"
        if options := number_hint(cell, self.dialect):
            fix = f"Set {options}"
        elif not self.key:
            fix += f", or set {listing('drop', self.name)}"
        if not cell:
            return InputError(f"{place} is empty. {fix}")
        if self.inferred:
            fix += f". If the column holds categories, set {listing('categorical', self.name)}"
        return InputError(f"{place}: {cell[:40]!r} is not a finite number. {fix}")

    def _encode(self, text: pa.Array, where: Where) -> np.ndarray:
        encoded = text.dictionary_encode()
        levels, indices = encoded.dictionary.tolist(), encoded.indices.to_numpy()
        # Spellings that look the same on screen are one value.
        levels = [" ".join(unicodedata.normalize("NFC", level).split()) for level in levels]
        if len(self.codes.keys() | levels) > self.limit:
            fix = "" if self.key else f": set {listing('drop', self.name)}"
            raise InputError(
                f"column {self.name!r} has over {self.limit:,} different values, such as "
                f"{levels[0][:40]!r} ({where(0)}). It looks like an ID, a date or free text{fix}"
            )
        if self.key and "" in levels:
            row = int(np.argmax(indices == levels.index("")))
            raise InputError(f"{where(row)}, column {self.name!r} is empty. Correct it")
        for index, level in enumerate(levels):
            if level not in self.codes:
                self.codes[level] = len(self.codes)
                self.first_seen.append(where(int(np.argmax(indices == index))))
        return np.array([self.codes[level] for level in levels], np.int16)[indices]

    def finish(self) -> Column:
        values = np.concatenate(self.parts)
        self.parts.clear()
        if self.numeric:
            return Column(self.name, values)
        if self.inferred:
            self._refuse_doubtful_levels(np.bincount(values).tolist())
        levels = sorted(self.codes)
        ranks = np.argsort([self.codes[level] for level in levels]).astype(np.int16)
        return Column(self.name, ranks[values], tuple(levels))

    def _refuse_doubtful_levels(self, counts: list[int]) -> None:
        if mostly_numbers(zip(self.codes, counts, strict=True)):
            code, cell = next(
                item for item in enumerate(self.codes) if not looks_like_number(item[1])
            )
            raise self._not_a_number(cell, self.first_seen[code])
        spellings: dict[str, str] = {}
        for level, code in self.codes.items():
            folded = unicodedata.normalize("NFKC", level).casefold().rstrip(".")
            other = spellings.setdefault(folded, level)
            if other != level:
                raise InputError(
                    f"{self.first_seen[code]}, column {self.name!r}: {level!r} and {other!r} "
                    "look like two spellings of one value. Correct one, or keep them apart with "
                    + listing("categorical", self.name)
                )


def _truths(text: pa.Array) -> pa.Array:
    """True and false as 1 and 0, for a column that has to be numeric, such as clicks."""
    lower = pc.ascii_lower(text)
    return pc.if_else(pc.equal(lower, "true"), "1", pc.if_else(pc.equal(lower, "false"), "0", text))


def _holds_numbers(text: pa.Array) -> bool:
    counted = text.take(np.linspace(0, len(text) - 1, min(len(text), _SAMPLE), dtype=int))
    counted = counted.value_counts()
    cells, counts = counted.field("values").tolist(), counted.field("counts").tolist()
    return mostly_numbers(zip(cells, counts, strict=True))
