"""Turns cells into a numeric or a categorical column, naming any cell that is neither."""

import dataclasses
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bwcro_jax.data.numerals import Dialect, mostly_numbers, number_hint, parse_numbers
from bwcro_jax.data.sheets import ColumnKey
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_ARMS, MAX_LEVELS


class Column(NamedTuple):
    """Finite float64 `values`, or int16 codes into the sorted `levels` of a categorical column."""

    name: ColumnKey
    values: np.ndarray
    levels: tuple[str, ...] | None = None


def listing(option: str, name: ColumnKey) -> str:
    """An option that lists one column, as it is written in a spec."""
    return f'{option} = ["{name}"]' if isinstance(name, str) else f"{option} = [{name}]"


def is_number_type(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


@dataclasses.dataclass(frozen=True)
class Cells:
    """One column as it was read.

    Attributes:
        where: names a row for a message, such as "spam.csv, line 7".
        key: whether it plays a role, such as the class, and so must be filled in every row.
    """

    name: ColumnKey
    array: pa.ChunkedArray
    where: Callable[[int], str]
    dialect: Dialect
    key: bool = False

    def infer(self) -> Column:
        """Numbers if the type says so or half the filled cells look it, and else categories."""
        if pa.types.is_dictionary(self.array.type):
            return self.categories()
        if is_number_type(self.array.type):
            return self.numbers()
        text = self.text()
        values = parse_numbers(text, self.dialect)
        if np.isfinite(values).all():
            return Column(self.name, values)
        cells, counts = text.value_counts().flatten()
        if mostly_numbers(zip(cells.tolist(), counts.tolist(), strict=True)):
            hint = f". If the column holds categories, set {listing('categorical', self.name)}"
            return self._checked(values, hint)
        return self._one_spelling_each(self.categories())

    def text(self) -> pa.ChunkedArray:
        try:
            text = pc.cast(self.array, pa.string())
        except pa.ArrowException:
            raise InputError(
                f"{self._place(0)} holds {self.array.type}, not numbers or text: "
                f"set {listing('drop', self.name)}"
            ) from None
        return pc.utf8_trim_whitespace(pc.fill_null(text, ""))

    def numbers(self) -> Column:
        """True and false count as 1 and 0, as in a column of clicks."""
        if is_number_type(self.array.type):
            return self._checked(pc.cast(self.array, pa.float64(), safe=False).to_numpy())
        text = pc.ascii_lower(self.text())
        text = pc.if_else(pc.equal(text, "true"), "1", text)
        text = pc.if_else(pc.equal(text, "false"), "0", text)
        return self._checked(parse_numbers(text, self.dialect))

    def categories(self) -> Column:
        text = self.text()
        distinct = text.unique()
        # Spellings that look the same on screen are one value.
        spelt = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in distinct.tolist()]
        levels, codes = np.unique(np.array(spelt, object), return_inverse=True)
        limit = MAX_ARMS if self.key else MAX_LEVELS
        if len(levels) > limit:
            fix = "" if self.key else f": set {listing('drop', self.name)}"
            raise InputError(
                f"column {self.name!r} has over {limit:,} different values, such as "
                f"{spelt[0][:40]!r} ({self.where(0)}). It looks like an ID, a date or free "
                f"text{fix}"
            )
        values = codes.astype(np.int16)[pc.index_in(text, distinct).to_numpy()]
        if self.key and levels[0] == "":
            raise InputError(f"{self._place(int(values.argmin()))} is empty. Correct it")
        return Column(self.name, values, tuple(levels))

    def _checked(self, values: np.ndarray, hint: str = "") -> Column:
        finite = np.isfinite(values)
        if finite.all():
            return Column(self.name, values)
        row = int(finite.argmin())
        cell = self.text()[row].as_py()
        fix = "Correct it" + ("" if self.key else f", or set {listing('drop', self.name)}")
        if options := number_hint(cell, self.dialect):
            fix = f"Set {options}"
        if not cell:
            raise InputError(f"{self._place(row)} is empty. {fix}")
        raise InputError(f"{self._place(row)}: {cell[:40]!r} is not a finite number. {fix}{hint}")

    def _one_spelling_each(self, column: Column) -> Column:
        assert column.levels is not None
        spellings: dict[str, str] = {}
        for row in np.sort(np.unique(column.values, return_index=True)[1]):
            level = column.levels[column.values[row]]
            folded = unicodedata.normalize("NFKC", level).casefold().rstrip(".")
            other = spellings.setdefault(folded, level)
            if other != level:
                raise InputError(
                    f"{self._place(row)}: {level!r} and {other!r} look like two spellings of one "
                    f"value. Correct one, or keep them apart with "
                    + listing("categorical", self.name)
                )
        return column

    def _place(self, row: int) -> str:
        return f"{self.where(row)}, column {self.name!r}"
