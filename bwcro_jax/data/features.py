"""Each kind of column as centred features, fitted to a table.

`read` takes a column of new cells, `compact` gives what is small enough to hold for every row, and
`centred` expands some of that to `[rows, width]` features.
"""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from bwcro_jax.data.columns import Cells, Column, fold_spelling
from bwcro_jax.data.numerals import is_gap
from bwcro_jax.data.text import DEFAULT_WIDTH, Text


@dataclasses.dataclass(frozen=True, eq=False)
class Numbers:
    """Signed log1p, which tames heavy tails, then mean 0 and variance 1. A constant becomes 0.

    A gap takes the mean. If the table had any, their share is `gaps`, and a feature flags them.

    >>> values = np.array([-3.0, 0.0, np.nan, 3.0])
    >>> numbers = Numbers.fit(Column("x", values))
    >>> numbers.centred(numbers.compact(values)).T.round(3).tolist()
    [[-1.225, 0.0, 0.0, 1.225], [-0.25, -0.25, 0.75, -0.25]]
    """

    name: str
    mean: float = 0.0
    spread: float = 0.0
    deviation: float = 0.0
    gaps: float = 0.0

    @staticmethod
    def fit(column: Column) -> "Numbers":
        missing = np.isnan(column.values)
        logs, name, gaps = (
            signed_logs(column.values[~missing]),
            str(column.name),
            float(missing.mean()),
        )
        if logs.size == 0 or np.ptp(logs) == 0:
            return Numbers(name, gaps=gaps)
        mean, spread = float(logs.mean()), float(np.ptp(logs))
        # In units of the spread, so that tiny values do not underflow when squared.
        return Numbers(name, mean, spread, float(((logs - mean) / spread).std()), gaps)

    @property
    def width(self) -> int:
        return 2 if self.gaps else 1

    def read(self, cells: Cells) -> np.ndarray:
        return cells.numbers().values

    def compact(self, values: np.ndarray) -> np.ndarray:
        if self.spread == 0:
            return (0 * values).astype(np.float32) + 0
        return ((signed_logs(values) - self.mean) / self.spread / self.deviation).astype(np.float32)

    def centred(self, compact: np.ndarray) -> np.ndarray:
        missing = np.isnan(compact)
        features = [np.where(missing, 0, compact), missing - self.gaps]
        return np.stack(features[: self.width], axis=1, dtype=float)


def signed_logs(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


@dataclasses.dataclass(frozen=True, eq=False)
class Vectors:
    """Lists of numbers, whose entries are each scaled as `Numbers` are. A gap takes the mean."""

    name: str
    mean: np.ndarray
    scale: np.ndarray

    @staticmethod
    def fit(column: Column) -> "Vectors":
        entries = [Numbers.fit(Column(column.name, values)) for values in column.values.T]
        mean, scale = np.transpose([(one.mean, one.spread * one.deviation) for one in entries])
        return Vectors(str(column.name), mean, scale)

    @property
    def width(self) -> int:
        return len(self.mean)

    def read(self, cells: Cells) -> np.ndarray:
        return cells.vectors(self.width).values

    def compact(self, values: np.ndarray) -> np.ndarray:
        return values

    def centred(self, compact: np.ndarray) -> np.ndarray:
        scaled = (signed_logs(compact) - self.mean) / np.where(self.scale, self.scale, np.inf)
        return np.nan_to_num(scaled).astype(np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class Categories:
    """One-hot columns less their `shares`. An unseen category is the average one: all zeros."""

    name: str
    levels: tuple[str, ...]
    shares: np.ndarray

    @property
    def width(self) -> int:
        return len(self.levels)

    def read(self, cells: Cells) -> np.ndarray:
        spelt, codes = cells.distinct()
        return np.array(list(map(self.code_of, spelt)), np.int16)[codes]

    def exact_code(self, cell: object) -> int | None:
        """The position of the level that a plain value spells exactly, if there is one."""
        is_plain = isinstance(cell, str | int | np.integer | np.bool_)
        return self._codes[0].get(str(cell)) if is_plain else None

    def code_of(self, level: str) -> int:
        """Its position among the levels, or −1 if it is unseen."""
        exact, loose = self._codes
        return exact[level] if level in exact else loose.get(_loosely(level), -1)

    def compact(self, codes: np.ndarray) -> np.ndarray:
        return codes

    def centred(self, compact: np.ndarray) -> np.ndarray:
        codes = compact[:, None]
        return np.where(codes < 0, 0, (codes == np.arange(self.width)) - self.shares)

    @functools.cached_property
    def _codes(self) -> tuple[dict[str, int], dict[str, int]]:
        """By a level's own spelling, and by its loose one where no other level shares that."""
        loose = list(map(_loosely, self.levels))
        counts = collections.Counter(loose)
        return (
            {level: code for code, level in enumerate(self.levels)},
            {level: code for code, level in enumerate(loose) if counts[level] == 1},
        )


def _loosely(level: str) -> str:
    """What survives a trip through a DataFrame, where "TRUE" is True, "07" is 7 and "NA" is NaN."""
    if is_gap(level):
        return ""
    with contextlib.suppress(ValueError):
        if abs(float(level)) < 2**53:
            return repr(float(level))
    return fold_spelling(level)


Feature = Numbers | Vectors | Categories | Text


def _varying(values: np.ndarray) -> int:
    """Whether a column varies, or how many of its vectors' entries do."""
    return int(np.sum(np.fmin.reduce(values) < np.fmax.reduce(values)))


def fit_features(columns: Sequence[Column], components: int | None) -> tuple[Feature, ...]:
    # A text column has a variance of 1 for each other column that varies, so neither drowns.
    variance = max(1, sum(_varying(column.values) for column in columns if not column.is_text))

    def fit(column: Column) -> Feature:
        if column.is_text:
            return Text.fit(column, components or DEFAULT_WIDTH, variance)
        if column.levels is None:
            return Numbers.fit(column) if column.values.ndim == 1 else Vectors.fit(column)
        shares = np.bincount(column.values) / len(column.values)
        return Categories(str(column.name), column.levels, shares)

    return tuple(map(fit, columns))
