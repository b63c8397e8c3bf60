"""Works out a text table's separator and header from its first rows, or says what to set."""

import collections
import csv
from collections.abc import Sequence

from bwcro_jax.data.numerals import looks_like_number, mostly_numbers
from bwcro_jax.errors import InputError

# A row's line number and its trimmed cells.
Row = tuple[int, list[str]]

# The comma comes last: where two fit equally well, it is the decimal mark.
_SEPARATORS = ("\t", ";", "|", ",")
_LONGEST_TITLE = 20


def find_separator(lines: Sequence[str]) -> str:
    """The separator that gives the most lines the same number of fields."""

    def agreement(separator: str) -> int:
        try:
            rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            widths = collections.Counter(len(row) for row in rows if len(row) > 1)
        except csv.Error:
            return 0
        return max(widths.values(), default=0)

    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) else ","


def filled_width(cells: Sequence[str]) -> int:
    """The number of cells, not counting empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def refuse_title(name: str, rows: Sequence[Row]) -> None:
    """Refuse a table that has only one column, or lines above its first full row."""
    widths = [filled_width(cells) for _, cells in rows]
    usual = collections.Counter(reversed(widths)).most_common(1)[0][0]
    if usual == 1:
        raise InputError(
            f"{name} has one column (line {rows[-1][0]} is {rows[-1][1][0][:40]!r}): "
            'set separator, such as " " for spaces'
        )
    if widths[0] < usual:
        start = next(place for place, width in enumerate(widths) if width >= usual)
        line, cells = rows[0]
        if start <= _LONGEST_TITLE and (len(cells) < usual or 2 * widths[0] <= usual):
            raise InputError(
                f"{name}, line {line} fills {widths[0]} of the table's {usual} columns. "
                f"If it is a title, set skip_rows = {rows[start][0] - 1}"
            )


def has_header(name: str, rows: Sequence[Row]) -> bool:
    """Whether the first row names the columns. Every column that can tell must agree."""
    line, first = rows[0]
    others = [cells for _, cells in rows if cells != first]  # joined files repeat their header
    votes: dict[bool, str] = {}
    for position, cell in enumerate(first):
        below = collections.Counter(row[position] for row in others if position < len(row))
        if cell and mostly_numbers(below.items()):
            votes.setdefault(not looks_like_number(cell), cell)
        elif cell and 0 < 2 * len(below) <= below.total():  # categories, which recur
            votes.setdefault(cell not in below, cell)
    # pandas heads unnamed columns 0, 1, 2, ...
    named = [cell for cell in first if cell]
    numbered = len(named) > 2 and any(
        named == [str(start + step) for step in range(len(named))] for start in (0, 1)
    )
    if len(rows) == 1:
        return not any(map(looks_like_number, first))
    if len(votes) == 1 and not numbered:
        return True in votes
    doubt = ""
    if len(votes) == 2:
        doubt = f" ({votes[True]!r} looks like a name, {votes[False]!r} like data)"
    raise InputError(
        f"{name}: cannot tell whether line {line} is a header{doubt}: set header = true or false"
    )
