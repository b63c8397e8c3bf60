"""How a text table is written: telling its numbers from its words, and reading them strictly."""

import dataclasses
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bwcro_jax.errors import InputError

# Wider than what is read as a number: "1,5", "12%" and "3 kg" must not pass for categories.
_SIGN, _UNIT = r"[-+−–(']*", r"[$€£¥%‰]?"
_NUMBER_LIKE = re.compile(
    rf"{_SIGN}{_UNIT}\s?{_SIGN}[.,]?\d[\d.,'’_\s]*([eE][-+]?\d{{1,3}})?{_UNIT}[-)]?"
    r"(\s[^\W\d]{1,3})?"
)
_GAPS = ("", "?", "-", "--", "–", "—", ".", "na", "n/a", "#n/a", "nan", "null", "none")
_NO_NUMBER = frozenset([*_GAPS, "inf", "-inf"])
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How a text table is written. `header`, `separator` and `quote` are inferred if None."""

    header: bool | None = None
    separator: str | None = None
    decimal: str = "."
    thousands: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    quote: str | None = None

    def __post_init__(self) -> None:
        separator = self.separator
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise InputError(f'separator must be one character, such as ";", not {separator!r}')
        if self.quote not in (None, '"', "'", "") or self.quote == (separator or ","):
            raise InputError(f"""quote must be '"', "'", or "" for none, not {self.quote!r}""")
        if self.decimal not in (".", ","):
            raise InputError(f'decimal must be "." or ",", not {self.decimal!r}')
        thousands = self.thousands
        if thousands is not None and (len(thousands) != 1 or thousands in f"{self.decimal}+-e"):
            raise InputError(f"thousands must be one character other than decimal: {thousands!r}")


def is_gap(cell: str) -> bool:
    return cell.lower() in _GAPS


def find_gaps(cells: pa.ChunkedArray) -> np.ndarray:
    return pc.is_in(pc.ascii_lower(cells), pa.array(_GAPS)).to_numpy()


def looks_like_number(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell) is not None


def mostly_numbers(counts: Iterable[tuple[str, int]]) -> bool:
    """Whether half of the cells, given with their counts, look like numbers. Gaps abstain."""
    numbers = words = 0
    for cell, count in counts:
        if looks_like_number(cell):
            numbers += count
        elif cell.lower() not in _NO_NUMBER:
            words += count
    return numbers > 0 and numbers >= words


def parse_numbers(cells: pa.Array | pa.ChunkedArray, dialect: Dialect) -> np.ndarray:
    """Trimmed text as float64, with NaN for each cell that is not a number in this dialect."""
    if dialect.thousands is not None:
        group, point = (f"\\x{{{ord(mark):x}}}" for mark in (dialect.thousands, dialect.decimal))
        grouped = pc.match_substring_regex(
            cells, rf"^[-+]?\d{{1,3}}({group}\d{{3}})+({point}\d*)?$"
        )
        cells = pc.if_else(grouped, pc.replace_substring(cells, dialect.thousands, ""), cells)
    if dialect.decimal == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    try:
        numbers = pc.cast(cells, pa.float64())
    except pa.ArrowInvalid:
        valid = pc.match_substring_regex(cells, _NUMBER)
        numbers = pc.cast(pc.if_else(valid, cells, "nan"), pa.float64())
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def number_hint(cell: str, dialect: Dialect) -> str | None:
    """The options under which a cell would be a number, if there are any."""
    fixes = []
    for decimal in (".", ","):
        for thousands in (None, *sorted(set(cell) & set(".,'’ \xa0\u202f") - {decimal})):
            other = Dialect(decimal=decimal, thousands=thousands)
            if np.isfinite(parse_numbers(pa.array([cell]), other)[0]):
                options = [f'decimal = "{decimal}"'] * (decimal != dialect.decimal)
                options += [f'thousands = "{thousands}"'] * (thousands is not None)
                fixes.append(" and ".join(options))
                break
    return ", or ".join(fixes) or None
