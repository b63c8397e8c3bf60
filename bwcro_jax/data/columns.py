"""Turns cells into a numeric or a categorical column, naming any cell that is neither."""

import dataclasses
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bwcro_jax.data.numerals import Dialect, find_gaps, mostly_numbers, number_hint, parse_numbers
from bwcro_jax.data.sheets import ColumnKey, check_size
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_ARMS, MAX_LEVELS


class Column(NamedTuple):
    """Float64 `values` with NaN for gaps, int16 codes into the sorted `levels`, or free text.

    Vectors are `[rows, length]` floats. `unseen` are the levels that only the column's type names.
    """

    name: ColumnKey
    values: np.ndarray
    levels: tuple[str, ...] | None = None
    unseen: tuple[str, ...] = ()

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object


def fold_spelling(level: str) -> str:
    """A category without its letter case and any final full stop."""
    return unicodedata.normalize("NFKC", level).casefold().rstrip(".")


def listing(option: str, name: ColumnKey) -> str:
    """An option that lists one column, as it is written in a spec."""
    return f'{option} = ["{name}"]' if isinstance(name, str) else f"{option} = [{name}]"


def is_number_type(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_vector_type(kind: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists) and is_number_type(kind.value_type)


@dataclasses.dataclass(frozen=True)
class Cells:
    """One column as it was read.

    Attributes:
        where: names a row for a message, such as "spam.csv, line 7".
        key: whether it plays a role, such as the class, and so must be filled in every row.
        droppable: whether a message may advise leaving it out.
    """

    name: ColumnKey
    array: pa.ChunkedArray
    where: Callable[[int], str]
    dialect: Dialect
    key: bool = False
    droppable: bool = False

    def infer(self, merge: bool = False) -> Column:
        """Numbers if the type says so or half the filled cells look it, and else categories."""
        if pa.types.is_dictionary(self.array.type):
            return self.categories(merge)
        if is_number_type(self.array.type):
            return self.numbers()
        if is_vector_type(self.array.type) and not self.key:
            return self.vectors()
        text = self.text()
        values = parse_numbers(text, self.dialect)
        if np.isfinite(values).all():
            return Column(self.name, values)
        cells, counts = text.value_counts().flatten()
        if mostly_numbers(zip(cells.tolist(), counts.tolist(), strict=True)):
            hint = f". If the column holds categories, set {listing('categorical', self.name)}"
            return self._checked(values, hint)
        return self.categories(merge, strict=True)

    def text(self) -> pa.ChunkedArray:
        try:
            text = pc.cast(self.array, pa.string())
        except pa.ArrowException:
            fix = f"set {listing('drop', self.name)}"
            raise InputError(
                f"{self._place(0)} holds {self.array.type}, not numbers or text: "
                + (fix if self.droppable else "give one value in each cell, not several choices")
            ) from None
        return pc.utf8_trim_whitespace(pc.fill_null(text, ""))

    def numbers(self, hint: str = "") -> Column:
        """True and false count as 1 and 0, as in a column of clicks."""
        if is_number_type(self.array.type):
            return self._checked(pc.cast(self.array, pa.float64(), safe=False).to_numpy())
        text = pc.ascii_lower(self.text())
        text = pc.if_else(pc.equal(text, "true"), "1", text)
        text = pc.if_else(pc.equal(text, "false"), "0", text)
        return self._checked(parse_numbers(text, self.dialect), hint)

    def vectors(self, length: int | None = None) -> Column:
        """Each has `length` numbers, by default the commonest. A gap becomes a row of NaN."""
        lengths, numbers = np.zeros(len(self.array), int), np.zeros(0)
        if is_vector_type(self.array.type):
            lengths = pc.list_value_length(self.array).fill_null(0).to_numpy()
            numbers = pc.cast(pc.list_flatten(self.array), pa.float64(), safe=False).to_numpy()
            wrong = np.searchsorted(
                lengths.cumsum(), np.flatnonzero(~np.isfinite(numbers)), "right"
            )
        else:
            wrong = np.flatnonzero(~find_gaps(pc.utf8_trim(self.text(), "[]")))
        for row in wrong[:1]:
            raise InputError(f"{self._place(row)} is not a list of finite numbers")
        filled = np.flatnonzero(lengths)
        length = length or int(np.bincount(lengths, minlength=2)[1:].argmax()) + 1
        for row in filled[lengths[filled] != length][:1]:
            raise InputError(
                f"{self._place(row)} lists {lengths[row]:,} numbers, and should list {length:,}"
            )
        check_size(f"column {self.name!r}", len(lengths), length)
        values = np.full((len(lengths), length), np.nan)
        values[filled] = numbers.reshape(-1, length)
        return Column(self.name, values)

    def free_text(self) -> Column:
        cells = self.text().to_pylist()
        texts = ["" if cell == "nan" else unicodedata.normalize("NFC", cell) for cell in cells]
        return Column(self.name, np.array(texts, object))

    def distinct(self) -> tuple[list[str], np.ndarray]:
        """The different values in order of appearance, and each row's place among them."""
        text = self.text()
        cells = text.unique()
        # Spellings that look the same on screen are one value.
        spelt = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in cells.tolist()]
        places = {level: place for place, level in enumerate(dict.fromkeys(spelt))}
        codes = np.array([places[level] for level in spelt])[pc.index_in(text, cells).to_numpy()]
        if self.key and "" in places:
            raise InputError(
                f"{self._place(int(np.argmax(codes == places[''])))} is empty. Correct it"
            )
        return list(places), codes

    def categories(self, merge: bool = False, strict: bool = False) -> Column:
        """Two spellings of one value are merged, or refused if `strict`, or else kept apart."""
        levels, codes = self.distinct()
        limit = MAX_ARMS if self.key else MAX_LEVELS
        if len(levels) > limit:
            fix = f": set {listing('drop', self.name)}, or for text, {listing('text', self.name)}"
            raise InputError(
                f"column {self.name!r} has over {limit:,} different values, such as "
                f"{levels[0][:40]!r} ({self.where(0)}). It looks like an ID, a date or free text"
                + ("" if self.key else fix)
            )
        if merge or strict:
            levels, codes = self.one_spelling_each(levels, codes, merge)
        ordered, ranks = np.unique(np.array(levels, object), return_inverse=True)
        return Column(
            self.name, ranks.astype(np.int16)[codes], tuple(ordered), self._unseen(levels)
        )

    def _unseen(self, levels: Sequence[str]) -> tuple[str, ...]:
        if not (self.key and pa.types.is_dictionary(self.array.type)):
            return ()
        named = pa.chunked_array([chunk.dictionary for chunk in self.array.chunks])
        seen = {"", *map(fold_spelling, levels)}
        every = dataclasses.replace(self, array=named, key=False).distinct()[0]
        return tuple(level for level in every if fold_spelling(level) not in seen)

    def one_spelling_each(
        self, levels: Sequence[str], codes: np.ndarray, merge: bool
    ) -> tuple[list[str], np.ndarray]:
        """Merge each value's spellings into its first, or refuse the second."""
        first: dict[str, str] = {}
        for code, level in enumerate(levels):
            other = first.setdefault(fold_spelling(level), level)
            if other != level and not merge:
                raise InputError(
                    f"{self._place(int(np.argmax(codes == code)))}: {level!r} and {other!r} look "
                    "like two spellings of one value. Merge them with merge_spellings = true, or "
                    f"keep them apart with {listing('categorical', self.name)}"
                )
        places = {folded: place for place, folded in enumerate(first)}
        return list(first.values()), np.array([places[fold_spelling(one)] for one in levels])[codes]

    def _checked(self, values: np.ndarray, hint: str = "") -> Column:
        wrong = ~np.isfinite(values)
        if wrong.any() and not self.key:
            wrong &= ~find_gaps(self.text())
        if not wrong.any():
            return Column(self.name, values)
        row = int(wrong.argmax())
        cell = self.text()[row].as_py()
        fix = "Correct it" + (f", or set {listing('drop', self.name)}" if self.droppable else "")
        if options := number_hint(cell, self.dialect):
            fix = f"Set {options}"
        if not cell or (cell == "nan" and is_number_type(self.array.type)):
            raise InputError(f"{self._place(row)} is empty. {fix}")
        raise InputError(f"{self._place(row)}: {cell[:40]!r} is not a finite number. {fix}{hint}")

    def _place(self, row: int) -> str:
        return f"{self.where(row)}, column {self.name!r}"
