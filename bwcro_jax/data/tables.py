"""Reads a table, from files or from memory, into typed columns."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from bwcro_jax.data.columns import Cells, Column, listing
from bwcro_jax.data.files import Report
from bwcro_jax.data.frames import as_frame
from bwcro_jax.data.raw_rows import Layout
from bwcro_jax.data.sheets import ColumnKey, Sheet, as_keys, fold
from bwcro_jax.data.sources import TableInput, joined_cells, read_sheets
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_ARMS

# What pandas calls an index that it saved as text, and calls it again after a round trip.
_INDEX_NAMES = ("", "Unnamed: 0")
ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|index|row))|.*[a-z](Id|ID)")
# With fewer rows than this, values may all differ by chance.
FEWEST_IDS = 20
# Lists as JSON, Python and NumPy write them: of two texts or more, and of whole numbers.
_TEXT_LIST = re.compile(r"""[\[{]\s*("[^"]*"|'[^']*')[,\s]+["']""")
_NUMBER_LIST = re.compile(r"\[([\d, ]+)\]")


class Role(NamedTuple):
    """A column with a meaning of its own. An `optional` role lists the names it may go by."""

    key: ColumnKey | None = None
    numeric: bool = False
    optional: Sequence[str] = ()


class Table(NamedTuple):
    """The columns that play a role, the remaining `features`, and where they came from.

    `values` has the different cells of each role that names arms, in the types that they came in.
    """

    roles: dict[str, Column]
    features: list[Column]
    rows: int
    layout: Layout
    report: Report
    values: dict[str, list[object]]


def read_table(
    given: TableInput,
    roles: Mapping[str, Role],
    max_rows: int | None = None,
    is_feature: Callable[[str], bool] = lambda name: True,
) -> Table:
    """Read up to `max_rows` rows. Several files must have the same columns."""

    def unlisted(header: Sheet) -> set[int]:
        options = {"drop": given.drop, "categorical": given.categorical, "text": given.text}
        listed = [_find_all(header, keys, option) for option, keys in options.items()]
        return set(range(len(header.names))).difference(find_roles(header, roles), *listed)

    sheets, digests = read_sheets(
        given, max_rows, lambda name: fold(name) in roles or is_feature(fold(name)), unlisted
    )
    first = sheets[0]
    if first.sparse and roles.get("label") == Role(-1):
        roles = {**roles, "label": Role(0)}
    role_at = find_roles(first, roles)
    dropped = find_dropped(first, given.drop, role_at)
    categorical = _find_all(first, given.categorical, "categorical")
    text = _find_all(first, given.text, "text")
    for position in text & (dropped | categorical | role_at.keys()):
        other = role_at.get(position, "drop" if position in dropped else "categorical")
        raise InputError(f"text lists {first.names[position]!r}, which {other} names too")
    found, values, features, ignored = {}, {}, [], []
    for position, name in enumerate(first.names):
        option = role_at.get(position)
        if option is None and (position in dropped or not is_feature(fold(name))):
            ignored.append(name)
            continue
        cells = joined_cells(sheets, position, given.dialect, key=option is not None)
        if option is not None and roles[option].numeric:
            column = cells.numbers()
        elif position in text:
            column = cells.free_text()
        elif position in categorical:
            column = cells.categories(given.merge_spellings)
        else:
            column = cells.infer(given.merge_spellings)
            if option == "label":
                _refuse_choices(cells, column)
                _refuse_total(cells, column)
            elif option is None and not pa.types.is_dictionary(cells.array.type):
                _refuse_id(first, column)
        if option is None:
            features.append(column)
        else:
            found[option] = column
            if not roles[option].numeric:
                values[option] = _given_values(given, first, position, cells, column)
    marks = given.dialect.decimal, given.dialect.thousands
    layout = Layout(tuple(map(str, first.names)), *marks, first.sparse)
    report = _describe(features) | {"ignored": ignored, "sha256": digests}
    return Table(found, features, sum(len(sheet.rows) for sheet in sheets), layout, report, values)


def _describe(features: Sequence[Column]) -> Report:
    numeric = [column for column in features if column.values.dtype == float]
    gaps = {
        str(name): int(np.isnan(values).reshape(len(values), -1)[:, 0].sum())
        for name, values, *_ in numeric
    }
    return {
        "numeric": [column.name for column in numeric if column.values.ndim == 1],
        "vectors": [column.name for column in numeric if column.values.ndim == 2],
        "categorical": [column.name for column in features if column.levels is not None],
        "text": [column.name for column in features if column.is_text],
        "missing": {name: count for name, count in gaps.items() if count},
    }


def _given_values(
    given: TableInput, sheet: Sheet, position: int, cells: Cells, column: Column
) -> list[object]:
    """A text file has no types, so its numbers, and its true and false, are taken to be those."""
    numbers, firsts = np.unique(column.values, return_index=True)
    if given.table is not None:
        return as_frame(given.table, "table").iloc[firsts, position].tolist()
    if sheet.unit == "line" and column.levels is None:
        return numbers.tolist() if np.any(numbers % 1) else list(map(int, numbers))
    is_nominal = pa.types.is_dictionary(cells.array.type)
    if not is_nominal and {level.lower() for level in column.levels or ()} == {"false", "true"}:
        return [False, True]
    return cells.array.take(firsts).to_pylist()


def find_roles(sheet: Sheet, roles: Mapping[str, Role]) -> dict[int, str]:
    role_at: dict[int, str] = {}
    for option, role in roles.items():
        usual = [position for name in role.optional for position in sheet.matches(name)]
        for position in usual[:1] if role.key is None else [sheet.find(role.key, option)]:
            if role_at.setdefault(position, option) != option:
                raise InputError(f"{role_at[position]} and {option} name the same column")
    return role_at


def find_dropped(sheet: Sheet, drop: Sequence[ColumnKey], role_at: Mapping[int, str]) -> set[int]:
    dropped = _find_all(sheet, drop, "drop")
    for position in dropped & role_at.keys():
        name = sheet.names[position]
        raise InputError(f"drop lists {name!r}, which {role_at[position]} names too")
    has_index = sheet.unit == "line" and sheet.names[0] in _INDEX_NAMES
    return dropped | {0} if has_index else dropped


def _find_all(sheet: Sheet, keys: Sequence[ColumnKey], option: str) -> set[int]:
    return {sheet.find(key, option) for key in as_keys(keys)}


def _refuse_id(sheet: Sheet, column: Column) -> None:
    """A row's ID teaches nothing, or in a sorted file gives the class away."""
    name, values, levels, _ = column
    if levels is not None:
        is_id = len(levels) > 0.9 * len(values)
    else:
        is_named = ID_NAME.fullmatch(str(name)) is not None and values.ndim == 1
        is_id = is_named and not np.any(values % 1) and len(np.unique(values)) == len(values)
    if is_id and len(values) >= FEWEST_IDS:
        raise InputError(
            f"{sheet.name}: column {name!r} differs in nearly every row, like an ID, a date or "
            f"numbers with units. Set {listing('drop', name)}"
            + (f", or for free text, {listing('text', name)}" if levels else "")
        )


def _refuse_choices(cells: Cells, column: Column) -> None:
    """Each set of choices, and each order of one set, would be a class of its own."""
    levels = column.levels or ()
    several = [code for code, level in enumerate(levels) if _TEXT_LIST.search(level)]
    lists = {
        code: frozenset(re.findall(r"\d+", found[1]))
        for code, level in enumerate(levels)
        if (found := _NUMBER_LIST.search(level))
    }
    # Intervals and one-hot codes are lists of numbers too, but of two different ones each.
    pairs = [numbers for numbers in lists.values() if numbers != {"0", "1"}]
    if len(set(pairs)) < len(pairs) or any(len(numbers) != 2 for numbers in pairs):
        several += [code for code, numbers in lists.items() if len(numbers) > 1]
    for row in np.flatnonzero(np.isin(column.values, several))[:1]:
        raise InputError(
            f"{cells.where(row)}, column {cells.name!r}: {levels[column.values[row]][:40]!r} holds "
            "several choices, and a row needs one. To count each such cell as a class of its own, "
            f"set {listing('categorical', cells.name)}"
        )


def _refuse_total(cells: Cells, column: Column) -> None:
    last = column.values[-1]
    is_total = column.levels and column.levels[last].casefold() in ("total", "grand total")
    if is_total and np.sum(column.values == last) == 1:
        raise InputError(
            f"{cells.where(len(column.values) - 1)} looks like the total of the other rows: remove "
            f"it, or if that is a class, set {listing('categorical', cells.name)}"
        )


def as_arms(
    column: Column, option: str, unseen: Sequence[str] = ()
) -> tuple[np.ndarray, tuple[str, ...]]:
    """A label or action column as `[rows]` arm indices, and each arm's name.

    Any of `unseen` that the column lacks are arms too, in their sorted places.
    """
    values, names = column.values, column.levels
    whole = names is not None or not np.any(values % 1)
    if names is None:
        numbers, values = np.unique(values, return_inverse=True)
        if np.abs(numbers).max() >= 2**53:
            raise InputError(
                f"{option}: column {column.name!r} has numbers too long to tell apart: "
                f"set {listing('categorical', column.name)}"
            )
        names = tuple(str(int(one) if whole else one) for one in numbers[: MAX_ARMS + 1].tolist())
    every = {*names, *unseen}
    if len(every) < 2:
        raise InputError(
            f"{option}: column {column.name!r} is {names[0]!r} in every row, "
            "and a bandit needs two arms or more"
        )
    if len(names) > min(MAX_ARMS, max(10, len(values) // 2) if whole else 20):
        raise InputError(
            f"{option}: column {column.name!r} has {values.max() + 1:,} different values in "
            f"{len(values):,} rows, like a measurement or an ID. Set {option} to a column of "
            "categories"
        )
    if len(every) == len(names):
        return values.astype(np.int16), names
    if len(every) > MAX_ARMS:
        raise InputError(f"{option}: {len(every):,} classes are past the limit of {MAX_ARMS:,}")
    ordered = sorted(every)
    if column.levels is None:  # numbers, with any words after them
        numbers = pd.to_numeric(np.array(ordered), errors="coerce")
        ordered = [ordered[at] for at in numbers.argsort(kind="stable")]
    return pd.Index(ordered).get_indexer(pd.Index(names)).astype(np.int16)[values], tuple(ordered)
