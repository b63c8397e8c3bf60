"""Reads a table of ratings, wide or long, in which candidates are rated on items."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bwcro_jax.data.columns import Cells, listing
from bwcro_jax.data.files import Report
from bwcro_jax.data.numerals import is_gap, looks_like_number
from bwcro_jax.data.sheets import ColumnKey, Sheet, check_size
from bwcro_jax.data.sources import TableInput, joined_cells, read_sheets
from bwcro_jax.data.tables import FEWEST_IDS, ID_NAME, Role, find_dropped, find_roles
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_MAGNITUDE

_ITEM_NAMES = ("item", "item_id", "id")
_CANDIDATE_NAMES = ("candidate", "model")
_SCORE_NAMES = ("score", "rating")
_SUMMARY_ROWS = 3
_SUMMARY_NAMES = ("total", "grand total", "sum", "mean", "average", "avg", "overall")


class Scores(NamedTuple):
    """`[items, candidates]` float64 ratings with NaN for gaps, both in order of appearance."""

    values: np.ndarray
    candidates: tuple[str, ...]
    report: Report


def read_scores(
    given: TableInput,
    item: ColumnKey | None = None,
    candidate: ColumnKey | None = None,
    score: ColumnKey | None = None,
) -> Scores:
    """A table is long if it has a `candidate` and a `score` column, and otherwise wide.

    Items that nobody rated are left out.
    """
    sheets, digests = read_sheets(given, None, lambda name: True)
    first = sheets[0]
    roles = {
        "item_column": Role(item, optional=_ITEM_NAMES),
        "candidate_column": Role(candidate, optional=_CANDIDATE_NAMES),
        "score_column": Role(score, optional=_SCORE_NAMES),
    }
    role_at = find_roles(first, roles)
    dropped = find_dropped(first, given.drop, role_at)
    at = {option: position for position, option in role_at.items()}
    is_long = "candidate_column" in at or score is not None
    if is_long:
        values, names = _long(sheets, given, at)
        ignored = [name for position, name in enumerate(first.names) if position not in role_at]
    else:
        columns = {
            position: joined_cells(sheets, position, given.dialect, key=False)
            for position in range(len(first.names))
            if position not in dropped and position != at.get("item_column")
        }
        leading = min(columns, default=None)
        if "item_column" not in at and leading is not None and _names_items(columns[leading]):
            at["item_column"] = leading
            del columns[leading]
        values, names = _wide(list(columns.values()))
        if "item_column" in at:
            _check_no_summary(joined_cells(sheets, at["item_column"], given.dialect, key=False))
        ignored = [name for position, name in enumerate(first.names) if position not in columns]
    rated = ~np.isnan(values)
    if not rated.any(axis=0).all():
        name = names[rated.any(axis=0).argmin()]
        fix = "remove its rows" if is_long else f"set {listing('drop', name)}"
        raise InputError(f"{first.name}: candidate {name!r} has no ratings: {fix}")
    if np.nanmax(np.abs(values)) > MAX_MAGNITUDE:
        raise InputError(f"ratings beyond ±{MAX_MAGNITUDE:g} are too large; rescale them")
    kept = rated.any(axis=1)
    report = {
        "items": int(kept.sum()),
        "candidates": list(names),
        "gaps": int(np.sum(~rated[kept])),
        "unrated_items": int(np.sum(~kept)),
        "ignored": ignored,
        "sha256": digests,
    }
    return Scores(values[kept], names, report)


def _names_items(cells: Cells) -> bool:
    """Whether a wide table's first column is an ID, or holds words and no rating."""
    if ID_NAME.fullmatch(str(cells.name)):
        return True
    filled = [cell for cell in cells.distinct()[0] if not is_gap(cell)]
    words = [c for c in filled if not looks_like_number(c) and c.lower() not in ("true", "false")]
    return 2 * len(words) > len(filled)


def _wide(columns: Sequence[Cells]) -> tuple[np.ndarray, tuple[str, ...]]:
    names = tuple(str(cells.name) for cells in columns)
    _check_candidates(names)
    values = np.column_stack([cells.numbers().values for cells in columns])
    for cells, ratings in zip(columns, values.T, strict=True):
        if len(ratings) >= FEWEST_IDS and np.all(np.diff(np.sort(ratings)) == 1):
            raise InputError(
                f"column {cells.name!r} numbers the rows, and is no candidate: "
                f"name it as item_column, or set {listing('drop', cells.name)}"
            )
    above, last = np.nan_to_num(values[:-1]), values[-1]
    if np.allclose(last, above.sum(axis=0), rtol=0.01) and np.any(last > above.max(initial=0)):
        raise InputError(f"{columns[0].where(len(above))} adds up the rows above it: remove it")
    return values, names


def _check_no_summary(items: Cells) -> None:
    """Only at the foot of the table, since a task may well be called "sum"."""
    names, rows = items.distinct()
    for row in range(len(rows))[-_SUMMARY_ROWS:]:
        if names[rows[row]].casefold() in _SUMMARY_NAMES:
            raise InputError(
                f"{items.where(row)}: {names[rows[row]]!r} looks like a summary of the other rows: "
                "remove it, or rename the item"
            )


def _long(
    sheets: Sequence[Sheet], given: TableInput, at: dict[str, int]
) -> tuple[np.ndarray, tuple[str, ...]]:
    for option in ("score_column", "candidate_column", "item_column"):
        if option not in at:
            raise InputError(
                f"set {option}: {sheets[0].name} is taken to hold one rating in each row. "
                "If it is wide, it needs a row for each item and a column for each candidate"
            )
    item, candidate, score = (
        joined_cells(sheets, at[option], given.dialect, key=option != "score_column")
        for option in ("item_column", "candidate_column", "score_column")
    )
    (items, rows), (names, columns) = item.distinct(), candidate.distinct()
    if at["candidate_column"] not in {sheets[0].find(k, "categorical") for k in given.categorical}:
        names, columns = candidate.one_spelling_each(names, columns, given.merge_spellings)
    _check_candidates(names)
    check_size(sheets[0].name, len(items), len(names))
    places = rows.astype(np.int64) * len(names) + columns
    repeated = np.ones(len(places), bool)
    repeated[np.unique(places, return_index=True)[1]] = False
    if repeated.any():
        row = int(repeated.argmax())
        raise InputError(
            f"{item.where(row)} rates {names[columns[row]]!r} on item {items[rows[row]][:40]!r} "
            "again: keep one rating, or their mean"
        )
    values = np.full((len(items), len(names)), np.nan)
    values[rows, columns] = dataclasses.replace(score, droppable=False).numbers().values
    return values, tuple(names)


def _check_candidates(names: Sequence[str]) -> None:
    if len(names) < 2:
        raise InputError(f"a choice needs two candidates or more, and the table has {len(names)}")
