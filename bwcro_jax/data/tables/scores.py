"""Reads a table of ratings, wide or long, in which candidates are rated on items."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bwcro_jax.data.files import Report
from bwcro_jax.data.tables.columns import RawColumn, as_option, is_missing, looks_like_number
from bwcro_jax.data.tables.loading import TableInput, concatenate_column, read_raw_tables
from bwcro_jax.data.tables.parsing import ID_NAME, MIN_ID_ROWS, Role, find_columns
from bwcro_jax.data.tables.raw import ColumnKey, RawTable, check_size
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_MAGNITUDE

_ITEM_NAMES = ("item", "item_id", "id")
_CANDIDATE_NAMES = ("candidate", "model")
_SCORE_NAMES = ("score", "rating")
_COUNTER_NAMES = ("idx", "epoch", "seed")
_SUMMARY_ROWS = 3
_SUMMARY_NAMES = ("total", "grand total", "sum", "mean", "average", "avg", "overall")

Grades = Mapping[str, float]


class ScoreTable(NamedTuple):
    """`[items, candidates]` float64 ratings with NaN if missing, in order of appearance.

    Where sources have their own columns, `by_source` has such ratings for each, `values` first.
    """

    values: np.ndarray
    candidates: tuple[str, ...]
    report: Report
    by_source: Mapping[str, np.ndarray]


def read_scores(
    given: TableInput,
    item: ColumnKey | None = None,
    candidate: ColumnKey | None = None,
    score: ColumnKey | Mapping[str, ColumnKey] | None = None,
    grades: Grades | None = None,
    average_repeats: bool = False,
) -> ScoreTable:
    """Read a long table, which has a `candidate` and a `score` column, or else a wide one.

    Items that have no rating, or none from the first source, are left out.
    """
    numbers = None if grades is None else _validate_grades(grades)
    tables, digests = read_raw_tables(given, None, lambda name: True)
    first = tables[0]
    sources = _validate_sources(score) if isinstance(score, Mapping) else {}
    truth, *others = sources.values() if isinstance(score, Mapping) else [score]
    roles = {
        "item_column": Role(item, aliases=_ITEM_NAMES),
        "candidate_column": Role(candidate, aliases=_CANDIDATE_NAMES),
        "score_column": Role(truth, aliases=_SCORE_NAMES),
        **{
            f"score_column.{name}": Role(key)
            for name, key in zip([*sources][1:], others, strict=True)
        },
    }
    role_at, dropped = find_columns(first, roles, given.drop)
    at = {option: position for position, option in role_at.items()}
    is_long = "candidate_column" in at or score is not None
    if is_long:
        scores = [option for option in roles if option.startswith("score_column")]
        ratings, names = _read_long(tables, given, at, scores, numbers, average_repeats)
        ignored = [name for position, name in enumerate(first.names) if position not in role_at]
    else:
        columns = {
            position: concatenate_column(tables, position, given.dialect, has_role=False)
            for position in range(len(first.names))
            if position not in dropped
        }
        if "item_column" not in at and columns and _is_item_column(columns[min(columns)], numbers):
            at["item_column"] = min(columns)
        items = columns.pop(at.get("item_column", -1), None)
        values, names = _read_wide(items, list(columns.values()), numbers, average_repeats)
        ratings = values[None]
        ignored = [name for position, name in enumerate(first.names) if position not in columns]
    rated = ~np.isnan(ratings[0])
    ratings = ratings[:, kept := rated.any(axis=1)]
    for source, candidate_at in np.argwhere(np.isnan(ratings).all(axis=1)):
        name, by = names[candidate_at], f" from {[*sources][source]}" if sources else ""
        fix = "remove its rows" if is_long else f"set {as_option('drop', name)}"
        raise InputError(f"{first.name}: candidate {name!r} has no ratings{by}: {fix}")
    if np.nanmax(np.abs(ratings)) > MAX_MAGNITUDE:
        raise InputError(f"ratings beyond ±{MAX_MAGNITUDE:g} are too large; rescale them")
    report = {
        "items": int(kept.sum()),
        "candidates": list(names),
        "gaps": int(np.sum(~rated[kept])),
        "unrated_items": int(np.sum(~kept)),
        "score_column": first.names[at["score_column"]] if is_long else None,
        "ignored": ignored,
        "sha256": digests,
    }
    return ScoreTable(ratings[0], names, report, dict(zip(sources, ratings, strict=False)))


def _validate_sources(given: Mapping[str, ColumnKey]) -> Mapping[str, ColumnKey]:
    if not given or not all(isinstance(x, str) and isinstance(given[x], ColumnKey) for x in given):
        raise InputError('score_column should give each source a column, as in { judge = "gpt" }')
    return given


def _validate_grades(grades: object) -> Grades:
    if not isinstance(grades, Mapping) or not all(
        isinstance(number, int | float | np.number) and np.abs(number) <= MAX_MAGNITUDE
        for number in grades.values()
    ):
        raise InputError("grades should give each grade a number, such as { C = 1, I = 0 }")
    return {str(grade).strip(): float(number) for grade, number in grades.items()}


def _parse_ratings(cells: RawColumn, grades: Grades | None) -> np.ndarray:
    if grades is None:
        return cells.numbers(". If it is a grade, set grades, as in { C = 1, I = 0 }").values
    levels, codes = cells.factorize()
    for code, grade in enumerate(levels):
        if grade not in grades and not is_missing(grade):
            raise InputError(
                f"{cells.locate(int(np.argmax(codes == code)))}: "
                f"{grade[:40]!r} is not in grades, which has {list(grades)[:20]}"
            )
    return np.array([grades.get(grade, np.nan) for grade in levels])[codes]


def _is_item_column(cells: RawColumn, grades: Grades | None) -> bool:
    """Whether a wide table's first column is an ID, or holds words and no rating."""
    if ID_NAME.fullmatch(str(cells.name)):
        return True
    filled = [cell for cell in cells.factorize()[0] if not is_missing(cell)]
    words = [c for c in filled if not looks_like_number(c) and c.lower() not in ("true", "false")]
    return 2 * sum(word not in (grades or ()) for word in words) > len(filled)


def _read_wide(
    items: RawColumn | None,
    columns: Sequence[RawColumn],
    grades: Grades | None,
    average_repeats: bool,
) -> tuple[np.ndarray, tuple[str, ...]]:
    names = tuple(str(cells.name) for cells in columns)
    _check_candidates(names)
    values = np.column_stack([_parse_ratings(cells, grades) for cells in columns])
    _check_no_id(columns, values)
    _check_no_summary(items, columns[0], values)
    if not average_repeats:
        return values, names
    if items is None:
        raise InputError("average_repeats needs to know each row's item: set item_column")
    rows = dataclasses.replace(items, has_role=True).factorize()[1]
    return pd.DataFrame(values).groupby(rows).mean().to_numpy(), names


def _check_no_id(columns: Sequence[RawColumn], values: np.ndarray) -> None:
    for at, (cells, ratings) in enumerate(zip(columns, values.T, strict=True)):
        name = str(cells.name)
        fix = f"name it as item_column, or set {as_option('drop', cells.name)}"
        if len(ratings) >= MIN_ID_ROWS and np.all(np.diff(np.sort(ratings)) == 1):
            raise InputError(f"column {cells.name!r} numbers the rows, and is no candidate: {fix}")
        is_counter = name.lower() in _COUNTER_NAMES
        if (is_counter or ID_NAME.fullmatch(name)) and not np.any(ratings % 1 > 0):
            # A candidate may be called llama_index, but then its ratings are on the others' scale.
            highest = np.fmax.reduce(np.delete(values, at, axis=1), axis=None)
            if is_counter or name.lower().endswith("id") or np.any(ratings > highest):
                raise InputError(
                    f"column {name!r} looks like an ID: {fix}. If it is a candidate, rename it"
                )


def _check_no_summary(items: RawColumn | None, candidate: RawColumn, values: np.ndarray) -> None:
    above, last = np.nan_to_num(values[:-1]), values[-1]
    if np.allclose(last, above.sum(axis=0), rtol=0.01) and np.any(last > above.max(initial=0)):
        raise InputError(f"{candidate.where(len(above))} adds up the rows above it: remove it")
    # Only the last rows are checked, since a task may well be called "sum".
    last_names = [] if items is None else items.text()[-_SUMMARY_ROWS:].to_pylist()
    for row, name in enumerate(last_names, len(values) - len(last_names)):
        if name.casefold() in _SUMMARY_NAMES:
            raise InputError(
                f"{candidate.where(row)}: {name!r} looks like a summary of the other rows: "
                "remove it, or rename the item"
            )


def _read_long(
    tables: Sequence[RawTable],
    given: TableInput,
    at: dict[str, int],
    scores: Sequence[str],
    grades: Grades | None,
    average_repeats: bool,
) -> tuple[np.ndarray, tuple[str, ...]]:
    """`[scores, items, candidates]` ratings, and the candidates."""
    for option in ("score_column", "candidate_column", "item_column"):
        if option not in at:
            raise InputError(
                f"set {option}: {tables[0].name} is taken to hold one rating in each row. "
                "If it is wide, it needs a row for each item and a column for each candidate"
            )
    item, candidate, *ratings = (
        concatenate_column(tables, at[option], given.dialect, has_role=option not in scores)
        for option in ("item_column", "candidate_column", *scores)
    )
    (items, rows), (names, columns) = item.factorize(), candidate.factorize()
    if at["candidate_column"] not in {tables[0].find(k, "categorical") for k in given.categorical}:
        names, columns = candidate.unify_spellings(names, columns, given.merge_spellings)
    _check_candidates(names)
    check_size(tables[0].name, len(items), len(names))
    index = pd.Index(rows.astype(np.int64) * len(names) + columns)
    if index.has_duplicates and not average_repeats:
        row = int(index.duplicated().argmax())
        raise InputError(
            f"{item.where(row)} rates {names[columns[row]]!r} on item {items[rows[row]][:40]!r} "
            "again. If that is the same item, set average_repeats = true"
        )
    values = np.full((len(scores), len(items), len(names)), np.nan)
    for table, cells in zip(values, ratings, strict=True):
        found = pd.Series(
            _parse_ratings(dataclasses.replace(cells, droppable=False), grades), index
        )
        means = found.groupby(level=0).mean() if average_repeats else found
        table.flat[means.index] = means.to_numpy()
    return values, tuple(names)


def _check_candidates(names: Sequence[str]) -> None:
    if len(names) < 2:
        raise InputError(f"a choice needs two candidates or more, and the table has {len(names)}")
