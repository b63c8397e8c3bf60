"""Checks what a user's loop hands to an agent: its numbers, its labels, and its items.

Items are arrays, frames or a table's raw rows, and are turned into contexts.
"""

import dataclasses
import functools
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from pandas.api.types import infer_dtype, is_list_like

from bwcro_jax.atomic import Change, commit
from bwcro_jax.core import InputError, Problem
from bwcro_jax.data.features.encoder import PLAIN_NUMBERS, Encoder
from bwcro_jax.data.features.kinds import Categories, Text
from bwcro_jax.data.tables.columns import RawColumn
from bwcro_jax.data.tables.frames import TableLayout
from bwcro_jax.errors import naming, unknown
from bwcro_jax.limits import MAX_MAGNITUDE

_NUMERIC = {"boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty"}


def _checked_numbers(name: str, given: Any, shape: tuple[int, ...], wanted: str) -> np.ndarray:
    """Finite floats of this shape. `wanted` describes them for a message."""
    try:
        array = given if type(given) is np.ndarray else np.ma.asarray(given)
    except (ValueError, TypeError):  # rows of different lengths, for one
        array = None
    if array is None or array.dtype.kind not in "biuf":
        raise InputError(f"{name} should be {wanted}, not {reprlib.repr(given)}")
    if array.shape != shape:
        raise InputError(f"{name} should be {wanted}, not of shape {array.shape}")
    if array is not given or array.dtype.kind != "f" or array.itemsize < 4:
        array = np.asarray(np.ma.filled(array.astype(float), np.nan))
    if np.vdot(array, array) < MAX_MAGNITUDE**2:  # one call settles nearly every case
        return array
    for index in np.argwhere(~(np.abs(array) <= MAX_MAGNITUDE))[:1]:
        raise InputError(
            f"{name}{index.tolist() or ''} = {array[tuple(index)]}: should be finite, "
            f"and within ±{MAX_MAGNITUDE:g}"
        )
    return array


def is_many(given: object) -> TypeGuard[Collection[object]]:
    return given is not None and type(given) is not int and is_list_like(given)


def listed(name: str, given: Any, count: int, each: str) -> list[Any]:
    """One value for each of `count` things, paired by position. None stands for as many."""
    if given is None:
        return [None] * count
    if not is_many(given) or isinstance(given, Mapping | set | frozenset):
        raise InputError(f"{name} should list a value for each {each}, not {reprlib.repr(given)}")
    if len(values := list(given)) != count:
        raise InputError(f"{name} has {len(values):,} values for {count:,} {each}s")
    return values


class NameLookup:
    """Classes, arms or sources. Those that have names are given by name, and others by position."""

    def __init__(self, what: str, count: int, names: Sequence[str] = ()) -> None:
        levels = tuple(names or map(str, range(count)))
        self._what, self._categories = what, Categories(what, levels, np.zeros(0))

    def find(self, given: object) -> int:
        """Its position, or −1."""
        text = given.decode(errors="replace") if isinstance(given, bytes) else str(given)
        position = self._categories.code_of(" ".join(text.split()))
        is_flag = position < 0 and isinstance(given, bool | np.bool_)
        return self.find(int(bool(given))) if is_flag else position

    def position(self, given: object) -> int:
        if (position := self.find(given)) < 0:
            raise InputError(unknown(self._what, str(given), self._categories.levels))
        return position


class Label(NamedTuple):
    """The played arm's reward, and `[arms]` rewards if the class is known."""

    reward: float
    rewards: np.ndarray | None = None


class LabelReader:
    """Turns a reward, or a true class, into what the policy learns."""

    def __init__(self, problem: Problem, classes: Sequence[str]) -> None:
        noisy = not problem.label_model.in_use.isdisjoint({"noise_var", "bias_sd"})
        self._rewards = "real" if noisy else problem.rewards
        self._needs_class = problem.reveals == "class"
        self._payoffs = None if problem.payoffs is None else np.asarray(problem.payoffs)
        self._classes = NameLookup(
            "class", 0 if self._payoffs is None else len(self._payoffs), classes
        )

    def label(self, action: int, reward: object, true_class: object) -> Label:
        if true_class is None:
            if self._needs_class:
                raise InputError("labels reveal the class here: give it as `true_class`")
            return tuple.__new__(Label, (self._reward(reward), None))  # in half the time
        if reward is not None:
            raise InputError("give a reward or a `true_class`, not both")
        rewards = self.payoffs_of(true_class)
        return Label(rewards.item(action), rewards)

    def payoffs_of(self, true_class: object) -> np.ndarray:
        if self._payoffs is None:
            raise InputError("this problem has no classes: give a reward, not a `true_class`")
        return self._payoffs[self._classes.position(true_class)]

    def _reward(self, given: Any) -> float:
        plain = type(given) in PLAIN_NUMBERS and -MAX_MAGNITUDE <= given <= MAX_MAGNITUDE
        reward = float(given if plain else _checked_numbers("reward", given, (), "one number"))
        if self._rewards == "binary" and reward not in (0, 1):
            raise InputError(
                f'reward = {reward}: should be 0 or 1, unless the Problem says "unit" or "real"'
            )
        if self._rewards == "unit" and not 0 <= reward <= 1:
            raise InputError(
                f"reward = {reward}: should be within [0, 1], unless the Problem has "
                'rewards = "real"'
            )
        return reward


class ItemBatch(NamedTuple):
    """Each item's `[arms, dim]` contexts, made as they are used, and the user's index of them."""

    size: int
    contexts: Iterable[np.ndarray | None]
    row_names: pd.Index | None = None


class _FilledRows(TableLayout):
    """Refuses a row with no text and nothing else, which would be answered as an average one."""

    def cells(self, *args: Any) -> list[RawColumn]:  # type: ignore[override]
        columns = super().cells(*args)
        gaps = [pc.is_null(cells.array, nan_is_null=True).to_numpy() for cells in columns]
        for row in np.flatnonzero(np.all(gaps, axis=0))[:1]:
            raise InputError(
                f"row {row} has no value for {columns[0].name!r} or any other feature, so "
                'there is nothing to answer: leave it out, or give "" for an empty text'
            )
        return columns


def _depth(given: object) -> int:
    if isinstance(given, list | tuple):
        return 1 + (_depth(given[0]) if given else 0)
    return getattr(given, "ndim", 0)


def _names(given: object) -> list[str]:
    """A frame's column names, unless they are mere positions."""
    named = isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex)
    return list(map(str, given.columns)) if named else []  # type: ignore[attr-defined]


@dataclasses.dataclass
class ItemReader:
    """With an `encoder`, an arm's context is its row of `[arms, width]` `codes` ⊗ an encoded row.

    `columns` are those of the first frame of contexts that the agent accepted.
    """

    arms: int
    dim: int
    encoder: Encoder | None = None
    codes: np.ndarray | None = None
    columns: list[str] = dataclasses.field(default_factory=list)

    def one(self, given: Any) -> np.ndarray | None:
        if not self.dim:
            if given is not None:
                raise InputError(
                    "this problem has no contexts; to use them, set `dim` in its Problem"
                )
            return None
        if self.encoder is None or given is None or self._is_contexts(given):
            return self._numbers(given, (self.arms, self.dim), self._wanted)
        if (row := self.encoder.encode_plain_row(given)) is not None:
            return self._crossed(row)
        rows = self._strict_encoder.encode(given)
        if len(rows) != 1:
            raise InputError(f"`act` takes one row, and these are {len(rows):,}: use `act_batch`")
        return self._crossed(rows[0])

    def many(self, given: Any, labelled: bool = False) -> ItemBatch:
        """A row that is `labelled` may be empty, as it may in the table."""
        if not self.dim:
            if isinstance(given, bool) or not isinstance(given, int | np.integer) or given < 0:
                raise InputError(
                    "this problem has no contexts, so a batch is a number of steps, "
                    f"not {reprlib.repr(given)}"
                )
            return ItemBatch(int(given), (None for _ in range(given)))
        index = given.index if isinstance(given, pd.DataFrame | pd.Series) else None
        if isinstance(given, Sized) and _depth(given) and not len(given):
            return ItemBatch(0, (), index)
        if _depth(given) == 3:
            return ItemBatch(len(given), map(self._noted_one, range(len(given)), given))
        if self.encoder is None or given is None:
            rows = "rows of the table, or " if self.encoder else ""
            raise InputError(
                f"a batch should be {rows}a list of contexts, of shape (items, arms, dim) = "
                f"(n, {self.arms}, {self.dim}), not {reprlib.repr(given)}"
            )
        is_column = isinstance(given, pd.Series) and given.name in self.encoder.layout.names
        encoder = self.encoder if labelled else self._strict_encoder
        encoded = encoder.encode(given.to_frame() if is_column else given)
        same = index is not None and len(index) == len(encoded)
        return ItemBatch(len(encoded), map(self._crossed, encoded), index if same else None)

    def played(self, given: Any) -> np.ndarray | None:
        """`[items, dim]`, if these are the contexts of only the arms that were played."""
        if self.encoder is not None or not self.dim or _depth(given) != 2:
            return None
        shape = len(given), self.dim
        contexts = self._numbers(given, shape, f"numbers of shape (items, dim) = {shape}")
        commit(self.note(given))
        return contexts

    def note(self, given: object) -> list[Change]:
        """The change that remembers the columns of the first frame of contexts."""
        if self.columns or not (names := _names(given)):
            return []
        is_contexts = self.encoder is None or self._is_contexts(given)
        return [(setattr, self, "columns", names)] if is_contexts else []

    @functools.cached_property
    def _wanted(self) -> str:
        row = "a row of the table, or " if self.encoder else ""
        return f"{row}numbers of shape (arms, dim) = {self.arms, self.dim}"

    @functools.cached_property
    def _strict_encoder(self) -> Encoder:
        assert self.encoder is not None
        if not any(isinstance(feature, Text) for feature in self.encoder.features):
            return self.encoder
        return dataclasses.replace(self.encoder, layout=_FilledRows(**vars(self.encoder.layout)))

    def _noted_one(self, position: int, given: object) -> np.ndarray | None:
        with naming(f"item {position}"):
            contexts = self.one(given)
        commit(self.note(given))
        return contexts

    def _is_contexts(self, given: Any) -> bool:
        assert self.encoder is not None
        fits = _depth(given) == 2 and len(given) == self.arms
        return fits and set(_names(given)).isdisjoint(self.encoder.layout.names)

    def _crossed(self, row: np.ndarray) -> np.ndarray:
        assert self.codes is not None
        return (self.codes[:, :, None] * row).reshape(self.arms, self.dim)

    def _numbers(self, given: Any, shape: tuple[int, int], wanted: str) -> np.ndarray:
        if type(given) is not np.ndarray and isinstance(given, pd.DataFrame):
            given = self._by_name(given)
        return _checked_numbers("contexts", given, shape, wanted)

    def _by_name(self, frame: pd.DataFrame) -> np.ndarray:
        names = _names(frame)
        if names and self.columns and names != self.columns:
            for name in self.columns:
                if names.count(name) != 1:
                    fault = f"two columns are named {name!r}"
                    raise InputError(
                        f"contexts should have the first frame's columns, {self.columns[:30]}: "
                        + (fault if name in names else unknown("column", name, names))
                    )
            frame = frame.iloc[:, [names.index(name) for name in self.columns]]
        for position, (column, dtype) in enumerate(frame.dtypes.items()):
            if dtype.kind not in "biuf" and infer_dtype(frame.iloc[:, position]) not in _NUMERIC:
                raise InputError(
                    f"column {column!r} of contexts should hold numbers; for categories or text, "
                    "make the agent from a `Classification` table"
                )
        return frame.to_numpy(float, na_value=np.nan)
