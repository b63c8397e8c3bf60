"""Reads a table file in whichever format it has."""

import dataclasses
import io
import itertools
import json
import re
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import arff
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bwcro_jax.data.delimited import read_delimited
from bwcro_jax.data.files import digest_of, open_bytes, open_lines
from bwcro_jax.data.frames import frame_sheet
from bwcro_jax.data.numerals import Dialect
from bwcro_jax.data.sheets import ColumnKey, Sheet, check_size
from bwcro_jax.errors import InputError, unknown

Format = Literal["csv", "jsonl", "parquet", "arff", "libsvm"]

_EXTENSIONS: dict[str, Format] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".arff": "arff",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".svmlight": "libsvm",
}
_LIBSVM_LINE = re.compile(r"[-+.\d]+(\s+(\d+|qid):[-+.\deE]+)*")
_CLOCK_TIME = re.compile(r"\d\d?:[0-5]\d")
# What stands before a comment. A % within quotes, or at the end of a word as in 50%, starts none.
_ARFF_CODE = re.compile(r"""(?:'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|[^%]|(?<![ }'"])%)*+""")
_ARFF_INTEGER = re.compile(r"(@attribute .* )integer", re.IGNORECASE)
_OPENING_LINES = 500
_ROWS_PER_BATCH = 65_536


def find_format(path: Path, given: Format | None, dialect: Dialect) -> Format:
    """The format given, or the extension's, or the one that the file's start announces."""
    if given is not None and given not in typing.get_args(Format):
        raise InputError(unknown("format", given, typing.get_args(Format)))
    if named := given or _EXTENSIONS.get(Path(path.name.lower().removesuffix(".gz")).suffix):
        return named
    with open_bytes(path) as stream:
        if stream.read(4) == b"PAR1":
            return "parquet"
    # LIBSVM's own data sets have no extension, and as CSV each `index:value` would be a category.
    with open_lines(path, dialect.encoding) as lines:
        opening = itertools.islice(lines, dialect.skip_rows, dialect.skip_rows + _OPENING_LINES)
        said = [text for line in opening if (text := re.split("[#%]", line)[0].strip())]
    if said and said[0].lower().startswith("@relation"):
        return "arff"
    pairs = (pair for line in said for pair in line.split()[1:])
    if all(map(_LIBSVM_LINE.fullmatch, said)) and not all(map(_CLOCK_TIME.fullmatch, pairs)):
        return "libsvm"
    return "csv"


def read_file(
    path: Path,
    format: Format,
    dialect: Dialect,
    max_rows: int | None,
    wanted: Callable[[ColumnKey], bool],
    drop: Sequence[ColumnKey],
) -> Sheet:
    if format == "jsonl":
        return _read_json_lines(path, dialect, max_rows)
    if format == "parquet":
        return _read_parquet(path, max_rows)
    if format == "arff":
        return _read_arff(path, dialect, max_rows)
    return read_delimited(path, dialect, max_rows, wanted, drop)


def _read_json_lines(path: Path, dialect: Dialect, max_rows: int | None) -> Sheet:
    # pandas' read_json names no line in its errors, and Arrow's refuses a key of mixed types.
    records: dict[int, dict[str, object]] = {}
    with open_lines(path, dialect.encoding) as lines:
        numbered = itertools.islice(enumerate(lines, 1), dialect.skip_rows, None)
        for number, line in itertools.islice((n for n in numbered if n[1].strip()), max_rows):
            try:
                if not isinstance(record := json.loads(line), dict):
                    raise ValueError("it is another kind of value")
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"{path}, line {number} is not a JSON object ({getattr(error, 'msg', error)}). "
                    "JSON Lines has one whole object in each line"
                ) from None
            records[number] = record
    frame = pd.json_normalize(list(records.values()))
    sheet = frame_sheet(frame, range(frame.shape[1]), str(path))
    return dataclasses.replace(sheet, rows=list(records) if sheet.names else [], unit="line")


def _read_parquet(path: Path, max_rows: int | None) -> Sheet:
    max_batches = None if max_rows is None else max_rows // _ROWS_PER_BATCH + 1
    with open_bytes(path) as stream:
        try:
            file = pq.ParquetFile(stream)
            rows = min(file.metadata.num_rows, max_rows or file.metadata.num_rows)
            check_size(str(path), rows, len(file.schema_arrow))
            batches = itertools.islice(file.iter_batches(_ROWS_PER_BATCH), max_batches)
            table = pa.Table.from_batches(batches, file.schema_arrow).slice(0, rows)
        except pa.ArrowException as error:
            raise InputError(f"{path} is truncated, or is not a Parquet file ({error})") from None
    # pandas saves its index last, where it would be taken for column −1.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    table = table.drop_columns([name for name in table.column_names if name in index])
    names = [name.strip() for name in table.column_names]
    return Sheet(str(path), names, table.columns, range(rows))


def _read_arff(path: Path, dialect: Dialect, max_rows: int | None) -> Sheet:
    # SciPy's reader refuses strings, sparse rows and accents, and drops a row's surplus values.
    with open_lines(path, dialect.encoding) as lines:
        text = [line.strip().expandtabs(1) for line in lines]
    text[: dialect.skip_rows] = [""] * min(dialect.skip_rows, len(text))
    text = [_without_comment(line) if "%" in line else line for line in text]
    filled = [number for number, line in enumerate(text, 1) if line]
    if not filled:
        raise InputError(f"{path} is empty")
    # A sparse row is short in the file, and whole in memory.
    declared = [line for line in text if line.lower().startswith("@attribute")]
    check_size(str(path), len(filled) - len(declared), len(declared))
    try:
        # To Weka an integer is any number, and liac-arff would cut off its fraction.
        content = arff.load(
            f"{found[1]}numeric" if (found := _ARFF_INTEGER.fullmatch(line)) else line
            for line in text
        )
    except arff.ArffException as error:
        cause = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(error).__name__).lower()
        shown = text[error.line - 1][:60]
        raise InputError(f"{path}, line {error.line} is not ARFF ({cause}): {shown!r}") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} is not an ARFF file ({error})") from None
    rows, columns, digests = content["data"][:max_rows], [], {}
    for position, (name, kind) in enumerate(content["attributes"]):
        cells = [row[position] for row in rows]
        if kind in ("NUMERIC", "REAL"):
            column = pa.array(np.array(cells, float))
            if _ARFF_INTEGER.fullmatch(declared[position]) and any(c and c % 1 for c in cells):
                digests[f"column {name!r}"] = digest_of(cells)
        else:
            column = pa.array(cells, pa.string())
        if isinstance(kind, list):
            levels = pa.array(filter(None, kind), pa.string())
            column = pa.DictionaryArray.from_arrays(pc.index_in(column, levels), levels)
        columns.append(pa.chunked_array([column]))
    names = [name.strip() for name, _ in content["attributes"]]
    lines_of_rows = filled[len(filled) - len(content["data"]) :][:max_rows]
    return Sheet(str(path), names, columns, lines_of_rows, "line", digests=digests)


def _without_comment(line: str) -> str:
    return _ARFF_CODE.findall(f" {line}")[0].strip()


def read_libsvm(paths: Sequence[Path], dialect: Dialect) -> list[Sheet]:
    """The class comes first, and then each index that any of the files uses, as its name."""
    try:
        from sklearn.datasets import load_svmlight_file
    except ImportError:
        raise InputError('LIBSVM files need scikit-learn: pip install "bwcro_jax[text]"') from None
    loaded = []
    for path in paths:
        with open_lines(path, dialect.encoding) as lines:
            content = "".join(itertools.islice(lines, dialect.skip_rows, None)).encode()
        try:
            loaded.append(load_svmlight_file(io.BytesIO(content), zero_based=True))
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"{path} is not in LIBSVM format, whose lines read '1 3:0.5 7:2' ({error})"
            ) from None
    used = np.unique(np.concatenate([features.indices for features, _ in loaded]))
    check_size(str(paths[0]), sum(len(classes) for _, classes in loaded), len(used) + 1)
    sheets = []
    for path, (features, classes) in zip(paths, loaded, strict=True):
        entries, dense = features.tocoo(), np.zeros((len(used), len(classes)))
        dense[np.searchsorted(used, entries.col), entries.row] = entries.data
        columns = [pa.chunked_array([values]) for values in (classes, *dense)]
        names = ["class", *map(str, used)]
        sheets.append(Sheet(str(path), names, columns, range(len(classes)), sparse=True))
    return sheets
