"""Reads CSV and TSV files as text, with the line on which each row starts."""

import collections
import csv
import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from bwcro_jax.data.files import open_lines
from bwcro_jax.data.numerals import Dialect, is_gap, looks_like_number, mostly_numbers
from bwcro_jax.data.sheets import ColumnKey, Sheet, check_size
from bwcro_jax.errors import InputError

# A row's line number and its cells.
Row = tuple[int, list[str]]

# The comma comes last: where two fit equally well, it is the decimal mark.
_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 200
_LONGEST_TITLE = 20
# Python's strings are large, so they are handed to Arrow this many at a time.
_CELLS_PER_BATCH = 500_000


def read_delimited(
    path: Path, dialect: Dialect, max_rows: int | None, wanted: Callable[[ColumnKey], bool]
) -> Sheet:
    """The columns that are not `wanted` are left empty."""
    with open_lines(path, dialect.encoding) as lines:
        lines = itertools.islice(lines, dialect.skip_rows, None)
        opening = list(itertools.islice(lines, _SAMPLE_LINES))
        separator = dialect.separator or _find_separator(opening)
        rows = _rows(path, itertools.chain(opening, lines), separator, dialect.skip_rows)
        sample = [
            (line, [cell.strip() for cell in cells])
            for line, cells in itertools.islice(rows, _SAMPLE_LINES)
        ]
        if not sample:
            raise InputError(f"{path} is empty" + (" after skip_rows" if dialect.skip_rows else ""))
        names = _take_names(path, sample, dialect.header)
        body = itertools.islice(_even_rows(path, itertools.chain(sample, rows), names), max_rows)
        numbers = array("q")
        parts: dict[int, list[pa.Array]] = {at: [] for at, name in enumerate(names) if wanted(name)}
        while batch := list(itertools.islice(body, _CELLS_PER_BATCH // len(names) + 1)):
            numbers.extend(line for line, _ in batch)
            check_size(str(path), len(numbers), len(parts))
            for at, column in parts.items():
                column.append(pa.array([cells[at] for _, cells in batch], pa.string()))
    columns = [pa.chunked_array(parts.get(at, []), pa.string()) for at in range(len(names))]
    return Sheet(str(path), names, columns, numbers, "line")


def _find_separator(lines: Sequence[str]) -> str:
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


def _rows(path: Path, lines: Iterable[str], separator: str, skipped: int) -> Iterator[Row]:
    """The rows that hold anything."""
    # The fast parsers of pandas and Arrow let a stray quote swallow rows without a word.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quote is misplaced or never closed, or the separator is not "
            f"{separator!r} ({error})"
        ) from None


def _even_rows(path: Path, rows: Iterator[Row], names: Sequence[ColumnKey]) -> Iterator[Row]:
    width = len(names)
    for line, cells in rows:
        if len(cells) != width and not _filled(cells) <= width < len(cells):
            cause = "complete or remove it. If it is the last, the file may be truncated"
            if len(cells) > width:
                cause = "quote any value that holds the separator, and name every column"
            raise InputError(
                f"{path}, line {line} has {len(cells)} fields where the table has {width}: {cause}"
            )
        if cells[-1] == names[-1] and cells[1:] == names[1:]:
            raise InputError(f"{path}, line {line} repeats the header: remove it")
        yield line, cells


def _filled(cells: Sequence[str]) -> int:
    """The number of cells, not counting empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _take_names(path: Path, sample: list[Row], header: bool | None) -> Sequence[ColumnKey]:
    """The columns' names, whose row leaves the sample, or else their positions."""
    line, first = sample[0]
    widths = [_filled(cells) for _, cells in sample]
    usual = collections.Counter(reversed(widths)).most_common(1)[0][0]
    if usual == 1 and widths[0] == 1:
        raise InputError(
            f"{path} has one column (line {sample[-1][0]} is {sample[-1][1][0][:40]!r}): "
            'set separator, such as " " for spaces'
        )
    start = next(place for place, width in enumerate(widths) if width >= usual)
    is_padded_title = 2 * widths[0] <= usual and header is not False
    if 0 < start <= _LONGEST_TITLE and (len(first) < usual or is_padded_title):
        raise InputError(
            f"{path}, line {line} fills {widths[0]} of the table's {usual} columns. "
            f"If it is a title, set skip_rows = {sample[start][0] - 1}"
            + ("" if len(first) < usual else ". If it is a row with gaps, set header = false")
        )
    if not (_has_header(path, sample) if header is None else header):
        return range(min(max(widths), len(first)))
    names = sample.pop(0)[1][: widths[0]]
    if "" in names[1:]:
        raise InputError(
            f"{path}, line {line}: column {names.index('', 1)} has no name. Name it, or if this "
            f"line is a title, set skip_rows = {line}"
        )
    return names


def _has_header(path: Path, rows: Sequence[Row]) -> bool:
    """Whether the first row names the columns. Every column that can tell must agree."""
    line, first = rows[0]
    if len(rows) == 1:
        return not any(map(looks_like_number, first))
    others = [cells for _, cells in rows if cells != first]  # joined files repeat their header
    votes: dict[bool, str] = {}
    for position, cell in enumerate(first):
        below = collections.Counter(row[position] for row in others if position < len(row))
        if mostly_numbers(below.items()):
            is_name = not looks_like_number(cell)
        elif 0 < 2 * len(below) <= below.total():  # categories, which recur
            is_name = cell not in below
        else:
            continue
        if cell and not (is_name and is_gap(cell)):
            votes.setdefault(is_name, cell)
    # pandas heads unnamed columns 0, 1, 2, ...
    named = [cell for cell in first if cell]
    numbered = len(named) > 2 and any(
        named == [str(start + step) for step in range(len(named))] for start in (0, 1)
    )
    if len(votes) == 1 and not numbered:
        return True in votes
    doubt = ""
    if len(votes) == 2:
        doubt = f" ({votes[True]!r} looks like a name, {votes[False]!r} like data)"
    raise InputError(
        f"{path}: cannot tell whether line {line} is a header{doubt}: set header = true or false"
    )
