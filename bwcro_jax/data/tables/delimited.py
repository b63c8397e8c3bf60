"""Reads CSV and TSV files as text, with the line on which each row starts."""

import collections
import contextlib
import csv
import dataclasses
import itertools
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from bwcro_jax.data.files import open_lines
from bwcro_jax.data.tables.columns import is_missing, looks_like_number, mostly_numbers
from bwcro_jax.data.tables.raw import ColumnKey, Dialect, RawTable, check_size, normalize_name
from bwcro_jax.errors import InputError, naming

# A row's line number and its cells.
Row = tuple[int, list[str]]

# The comma comes last: where two fit equally well, it is the decimal mark.
_SEPARATORS = "\t;|,"
_QUOTED_CELL = re.compile(r'\s*"[^"\n]*"\t')
_SAMPLE_LINES = 200
_MAX_TITLE_ROWS = 20
# Python's strings are large, so they are handed to Arrow this many at a time.
_CELLS_PER_BATCH = 500_000


def read_delimited(
    path: Path,
    dialect: Dialect,
    max_rows: int | None,
    wanted: Callable[[ColumnKey], bool],
    drop: Sequence[ColumnKey],
) -> RawTable:
    """Read the `wanted` columns, leaving the rest empty. An unnamed column must be in `drop`."""
    source = open_lines(path, dialect.encoding, dialect.skip_rows)
    with contextlib.suppress(csv.Error), source as lines:
        opening = list(itertools.islice(lines, _SAMPLE_LINES))
        separator = dialect.separator or _find_separator(opening, dialect.quote)
        is_quoted = dialect.quote is not None or _QUOTED_CELL.match("".join(opening))
        may_be_plain = separator == "\t" and not is_quoted
        rows = _parse_rows(path, itertools.chain(opening, lines), separator, dialect, may_be_plain)
        sample = [
            (line, [cell.strip() for cell in cells])
            for line, cells in itertools.islice(rows, _SAMPLE_LINES)
        ]
        if not sample:
            raise InputError(f"{path} is empty" + (" after skip_rows" if dialect.skip_rows else ""))
        first_row = sample[0][1]
        names = _pop_header(path, sample, dialect.header, drop)
        body = itertools.islice(_pad_rows(path, sample, rows, names, first_row), max_rows)
        numbers = array("q")
        parts: dict[int, list[pa.Array]] = {at: [] for at, name in enumerate(names) if wanted(name)}
        while batch := list(itertools.islice(body, _CELLS_PER_BATCH // len(names) + 1)):
            numbers.extend(line for line, _ in batch)
            check_size(str(path), len(numbers), len(parts))
            for at, column in parts.items():
                column.append(pa.array([cells[at] for _, cells in batch], pa.string()))
        columns = [pa.chunked_array(parts.get(at, []), pa.string()) for at in range(len(names))]
        return RawTable(str(path), names, columns, numbers, "line")
    # Many tools write TSV with no quoting, which is the only interpretation left.
    with naming("with its quotes read as text, since some enclose no cell"):
        plain = dataclasses.replace(dialect, separator="\t", quote="")
        return read_delimited(path, plain, max_rows, wanted, drop)


def _csv_reader(lines: Iterable[str], separator: str, quote: str | None) -> Any:
    # The fast parsers of pandas and Arrow let a stray quote swallow rows silently.
    return csv.reader(
        lines,
        delimiter=separator,
        quotechar=quote or '"',
        quoting=csv.QUOTE_NONE if quote == "" else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )


def _find_separator(lines: Sequence[str], quote: str | None) -> str:
    """The separator that gives the most lines the same number of fields."""

    def agreement(separator: str) -> tuple[int, int]:
        widths = collections.Counter[int]()
        with contextlib.suppress(csv.Error):  # the rows before a misplaced quote still count
            widths.update(len(row) for row in _csv_reader(lines, separator, quote) if len(row) > 1)
        return max(widths.values(), default=0), widths.total()

    tabs = {line.count("\t") for line in lines if line.strip()}
    if len(tabs) == 1 and 0 not in tabs:  # whatever its quotes are
        return "\t"
    best = max(_SEPARATORS, key=agreement)
    return best if any(agreement(best)) else ","


def _parse_rows(
    path: Path, lines: Iterable[str], separator: str, dialect: Dialect, may_be_plain: bool
) -> Iterator[Row]:
    """Yield the rows that are not blank. If `may_be_plain`, a stray quote raises `csv.Error`."""
    reader, line, width = _csv_reader(lines, separator, dialect.quote), dialect.skip_rows + 1, 0
    try:
        for cells in reader:
            last, width = dialect.skip_rows + reader.line_num, width or len(cells)
            if last > line and may_be_plain:
                tabs = {part.count("\t") for part in "\t".join(cells).split("\n") if part.strip()}
                if tabs == {width - 1}:
                    raise InputError(
                        f"{path}, lines {line} to {last} are either one row with a quoted cell, or "
                        """rows whose quotes are text: set quote = '"', or quote = "" for text"""
                    )
            if any(map(str.strip, cells)):
                yield line, cells
            line = last + 1
    except csv.Error as error:
        if may_be_plain:
            raise
        raise InputError(
            f"{path}, line {line}: a quote is misplaced or never closed, or the separator is not "
            f'{separator!r} ({error}). If quotes are plain text in this file, set quote = ""'
        ) from None


def _pad_rows(
    path: Path,
    sample: Sequence[Row],
    rest: Iterator[Row],
    names: Sequence[ColumnKey],
    first_row: Sequence[str],
) -> Iterator[Row]:
    """Check and pad the rows. All may be shorter than the header, as Mechanical Turk's are."""
    named = _filled_width(first_row) if isinstance(names[0], str) else len(names)
    least = min(named, max((len(cells) for _, cells in sample), default=named))
    most, titles = len(names) if least == named else least, names[1:named]
    for line, cells in itertools.chain(sample, rest):
        if len(cells) < least or (len(cells) > most and _filled_width(cells) > most):
            cause = "complete or remove it. If it is the last, the file may be truncated"
            if len(cells) > most:
                cause = "quote any value that holds the separator, and name every column"
            if named < _filled_width(cells) <= len(first_row) and isinstance(names[0], str):
                cause += f", or set drop = {list(range(named, len(first_row)))}"
            raise InputError(
                f"{path}, line {line} has {len(cells)} fields where the table has {most}: {cause}"
            )
        if cells[named - 1 : named] == titles[-1:] and cells[1:named] == titles:
            raise InputError(f"{path}, line {line} repeats the header: remove it")
        yield line, cells if len(cells) >= len(names) else cells + [""] * (len(names) - len(cells))


def _filled_width(cells: Sequence[str]) -> int:
    """The number of cells, not counting empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _pop_header(
    path: Path, sample: list[Row], header: bool | None, drop: Sequence[ColumnKey]
) -> Sequence[ColumnKey]:
    """Remove the header from `sample` and return its names, or without one, the positions."""
    line, first = sample[0]
    widths = [_filled_width(cells) for _, cells in sample]
    usual = collections.Counter(reversed(widths)).most_common(1)[0][0]
    if usual == 1 and widths[0] == 1:
        raise InputError(
            f"{path} has one column (line {sample[-1][0]} is {sample[-1][1][0][:40]!r}): "
            'set separator, such as " " for spaces'
        )
    start = next(place for place, width in enumerate(widths) if width >= usual)
    is_padded_title = 2 * widths[0] <= usual and header is not False
    if 0 < start <= _MAX_TITLE_ROWS and (len(first) < usual or is_padded_title):
        raise InputError(
            f"{path}, line {line} fills {widths[0]} of the table's {usual} columns. "
            f"If it is a title, set skip_rows = {sample[start][0] - 1}"
            + ("" if len(first) < usual else ". If it is a row with blanks, set header = false")
        )
    if not (_has_header(path, sample) if header is None else header):
        return range(min(max(widths), len(first)))
    del sample[0]
    # Columns without a name get the names that pandas would give them.
    names = [first[0], *(name or f"Unnamed: {at}" for at, name in enumerate(first[1:], 1))]
    keys = {normalize_name(key) if isinstance(key, str) else key for key in drop}
    known = [at for at, name in enumerate(names) if first[at] or keys & {at, normalize_name(name)}]
    if unnamed := sorted(set(range(1, known[-1])) - set(known)):
        raise InputError(
            f"{path}, line {line}: column {unnamed[0]} has no name. Name it, or set drop = "
            f"{unnamed}. If this line is a title, set skip_rows = {line}"
        )
    return names[: known[-1] + 1]


def _has_header(path: Path, rows: Sequence[Row]) -> bool:
    """Whether the first row names the columns. All columns that give evidence must agree."""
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
        if cell and not (is_name and is_missing(cell)):
            votes.setdefault(is_name, cell)
    # pandas names unnamed columns 0, 1, 2, ...
    named = [cell for cell in first if cell]
    numbered = len(named) > 2 and any(
        named == [str(start + step) for step in range(len(named))] for start in (0, 1)
    )
    if len(votes) == 1 and not numbered:
        return True in votes
    conflict = ""
    if len(votes) == 2:
        conflict = f" ({votes[True]!r} looks like a name, {votes[False]!r} like data)"
    raise InputError(
        f"{path}: cannot tell whether line {line} is a header{conflict}: set header = true or false"
    )
