"""Streams CSV and TSV files, as text."""

import contextlib
import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from bwcro_jax.data.files import open_lines
from bwcro_jax.data.layout import Row, filled_width, find_separator, has_header, refuse_title
from bwcro_jax.data.source import Batch, ColumnKey, Dialect, Source, rows_per_batch
from bwcro_jax.errors import InputError

_SAMPLE_LINES = 200
# What pandas calls a saved index, and calls it again after a round trip.
_INDEX_NAMES = ("", "Unnamed: 0")


@contextlib.contextmanager
def open_delimited(path: Path, dialect: Dialect) -> Iterator[Source]:
    name = str(path)
    with open_lines(path, dialect.encoding) as lines:
        lines = itertools.islice(lines, dialect.skip_rows, None)
        opening = list(itertools.islice(lines, _SAMPLE_LINES))
        separator = dialect.separator or find_separator(opening)
        rows = _rows(name, itertools.chain(opening, lines), separator, dialect.skip_rows)
        sample = [
            (line, [cell.strip() for cell in cells])
            for line, cells in itertools.islice(rows, _SAMPLE_LINES)
        ]
        if not sample:
            raise InputError(f"{name} is empty" + (" after skip_rows" if dialect.skip_rows else ""))
        refuse_title(name, sample)
        header = has_header(name, sample) if dialect.header is None else dialect.header
        names: Sequence[ColumnKey]
        if header:
            names = _column_names(name, sample.pop(0))
        else:
            filled = max(filled_width(cells) for _, cells in sample)
            names = range(min(filled, len(sample[0][1])))
        body = _even_rows(name, itertools.chain(sample, rows), list(names))

        def batches(positions: Sequence[int]) -> Iterator[Batch]:
            while chunk := list(itertools.islice(body, rows_per_batch(len(names)))):
                columns = [pa.array([row[at] for _, row in chunk], pa.string()) for at in positions]
                yield Batch(columns, [line for line, _ in chunk])

        yield Source(name, "line", names, batches, [0] if names[0] in _INDEX_NAMES else [])


def _rows(name: str, lines: Iterable[str], separator: str, skipped: int) -> Iterator[Row]:
    """The rows that hold anything, each with the line on which it starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: a quote is misplaced or never closed, or the separator is not "
            f"{separator!r} ({error})"
        ) from None


def _column_names(name: str, header: Row) -> list[str]:
    line, cells = header
    names = cells[: filled_width(cells)]
    if "" in names[1:]:
        raise InputError(
            f"{name}, line {line}: column {names.index('', 1)} has no name. Name it, or if this "
            f"line is a title, set skip_rows = {line}"
        )
    return names


def _even_rows(name: str, rows: Iterator[Row], names: list[ColumnKey]) -> Iterator[Row]:
    width = len(names)
    for line, cells in rows:
        if len(cells) != width and (len(cells) < width or filled_width(cells) > width):
            if len(cells) > width:
                cause = "quote any value that holds the separator, and name every column"
            elif next(rows, None) is None:
                cause = "the file is truncated, or ends in a note"
            else:
                cause = "complete or remove the line"
            raise InputError(
                f"{name}, line {line} has {len(cells)} fields where the table has {width}: {cause}"
            )
        if cells[-1] == names[-1] and cells[1:] == names[1:]:
            raise InputError(f"{name}, line {line} repeats the header: remove it")
        yield line, cells
