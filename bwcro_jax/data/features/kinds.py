"""The kinds of features: how a column of numbers, vectors, categories or text is encoded."""

import abc
import collections
import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, eye_array, hstack, vstack

from bwcro_jax.data.features.contexts import leading_axes, row_batches
from bwcro_jax.data.tables.columns import ParsedColumn, RawColumn, is_missing, normalize_level
from bwcro_jax.data.tables.frames import as_vector
from bwcro_jax.data.tables.raw import Dialect
from bwcro_jax.errors import InputError

_DEFAULT_TEXT_WIDTH = 100
_MAX_NGRAMS = 20_000
# More rows than this hardly move the leading vectors, and their n-grams would fill the memory.
_MAX_FITTED_ROWS = 50_000
_NGRAMS_PER_ROW = 200
# Kana and Chinese characters, in which most words have one or two and no spaces between them.
_CJK = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")
_Codes = dict[str, int]


@dataclasses.dataclass(frozen=True, eq=False)
class Feature(abc.ABC):
    """The encoding of one column as `width` features, which have mean 0 over the fitted table.

    A column goes through `parse`, `transform` and `expand`. The result of `transform` is compact
    enough to hold for every row, and `expand` is applied to it in batches.

    The names of the subclasses and of their fields are stored in saved agents.
    """

    name: str

    @property
    @abc.abstractmethod
    def width(self) -> int: ...

    @abc.abstractmethod
    def parse(self, cells: RawColumn) -> np.ndarray: ...

    def transform(self, values: np.ndarray) -> np.ndarray:
        return values

    def expand(self, compact: np.ndarray) -> np.ndarray:
        return compact

    def encode_cell(self, cell: object) -> np.ndarray | None:
        """The `[width]` features of one cell, or None if it must be read through a DataFrame."""
        if type(cell) is not str:
            return None
        array = pa.chunked_array([[cell.encode(errors="backslashreplace")]], pa.string())
        values = self.parse(RawColumn(self.name, array, "row {}".format, Dialect()))
        return self.expand(self.transform(values))[0]


def _signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


@dataclasses.dataclass(frozen=True, eq=False)
class Numbers(Feature):
    """Standardised sign(x) · ln(1 + |x|), which shrinks heavy tails. A constant becomes 0.

    The logs have the range `spread`, and the standard deviation `spread` · `deviation`. A missing
    value takes the mean. If the table had any, `gaps` is their share, and an indicator is added.

    >>> values = np.array([-3.0, 0.0, np.nan, 3.0])
    >>> numbers = Numbers.fit("x", values)
    >>> numbers.expand(numbers.transform(values)).T.round(3).tolist()
    [[-1.225, 0.0, 0.0, 1.225], [-0.25, -0.25, 0.75, -0.25]]
    """

    mean: float = 0.0
    spread: float = 0.0
    deviation: float = 0.0
    gaps: float = 0.0

    @staticmethod
    def fit(name: str, values: np.ndarray) -> "Numbers":
        missing = np.isnan(values)
        logs, gaps = _signed_log(values[~missing]), float(missing.mean())
        if logs.size == 0 or np.ptp(logs) == 0:
            return Numbers(name, gaps=gaps)
        mean, spread = float(logs.mean()), float(np.ptp(logs))
        # In units of the spread, so that tiny values do not underflow when squared.
        return Numbers(name, mean, spread, float(((logs - mean) / spread).std()), gaps)

    @property
    def width(self) -> int:
        return 2 if self.gaps else 1

    def parse(self, cells: RawColumn) -> np.ndarray:
        return cells.numbers().values

    def transform(self, values: np.ndarray) -> np.ndarray:
        if self.spread == 0:
            return (0 * values).astype(np.float32) + 0
        return ((_signed_log(values) - self.mean) / self.spread / self.deviation).astype(np.float32)

    def expand(self, compact: np.ndarray) -> np.ndarray:
        missing = np.isnan(compact)
        features = [np.where(missing, 0, compact), missing - self.gaps]
        return np.stack(features[: self.width], axis=1, dtype=float)


@dataclasses.dataclass(frozen=True, eq=False)
class Vectors(Feature):
    """Lists of numbers, with each entry scaled as `Numbers` are. A missing list takes the mean."""

    mean: np.ndarray
    scale: np.ndarray

    @staticmethod
    def stack(name: str, entries: Sequence[Numbers]) -> "Vectors":
        mean = np.array([entry.mean for entry in entries])
        return Vectors(name, mean, np.array([entry.spread * entry.deviation for entry in entries]))

    @property
    def width(self) -> int:
        return len(self.mean)

    def parse(self, cells: RawColumn) -> np.ndarray:
        return cells.vectors(self.width).values

    def standardize(self, values: np.ndarray) -> np.ndarray:
        return (_signed_log(values) - self.mean) / self._divisor

    def expand(self, compact: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self.standardize(compact)).astype(np.float32)

    def encode_cell(self, cell: object) -> np.ndarray | None:
        vector = as_vector(cell)
        if vector is None or len(vector) != self.width or not np.isfinite(vector).all():
            return None
        return self.standardize(vector).astype(np.float32)

    @functools.cached_property
    def _divisor(self) -> np.ndarray:
        return np.where(self.scale, self.scale, np.inf)  # a constant entry becomes 0


@dataclasses.dataclass(frozen=True, eq=False)
class Categories(Feature):
    """One-hot columns minus the levels' `shares` of the table. An unseen category is all zeros."""

    levels: tuple[str, ...]
    shares: np.ndarray

    @property
    def width(self) -> int:
        return len(self.levels)

    def parse(self, cells: RawColumn) -> np.ndarray:
        levels, codes = cells.factorize()
        return np.array(list(map(self.code_of, levels)), np.int16)[codes]

    def code_of(self, level: str) -> int:
        """Its index in `levels`, or −1 if it is unseen."""
        exact, canonical = self._codes
        return exact[level] if level in exact else canonical.get(_canonical_level(level), -1)

    def expand(self, compact: np.ndarray) -> np.ndarray:
        codes = compact[:, None]
        return np.where(codes < 0, 0, (codes == np.arange(self.width)) - self.shares)

    def encode_cell(self, cell: object) -> np.ndarray | None:
        is_plain = isinstance(cell, str | int | np.integer | np.bool_)
        features = self._features_by_level.get(str(cell)) if is_plain else None
        return super().encode_cell(cell) if features is None else features

    @functools.cached_property
    def _features_by_level(self) -> dict[str, np.ndarray]:
        return dict(zip(self.levels, self.expand(np.arange(self.width)), strict=True))

    @functools.cached_property
    def _codes(self) -> tuple[dict[str, int], dict[str, int]]:
        """The codes by exact spelling, and by canonical spelling where that is unambiguous."""
        canonical = list(map(_canonical_level, self.levels))
        counts = collections.Counter(canonical)
        return (
            {level: code for code, level in enumerate(self.levels)},
            {level: code for code, level in enumerate(canonical) if counts[level] == 1},
        )


def _canonical_level(level: str) -> str:
    """A spelling that survives pandas, which reads "TRUE" as True, "07" as 7 and "NA" as NaN."""
    if is_missing(level):
        return ""
    with contextlib.suppress(ValueError):
        if abs(float(level)) < 2**53:
            return repr(float(level))
    return normalize_level(level)


@dataclasses.dataclass(frozen=True, eq=False)
class Text(Feature):
    """Latent semantic analysis: TF-IDF of character n-grams, projected by a truncated SVD.

    Attributes:
        ngrams, idf: the `[n]` n-grams and their inverse document frequencies.
        axes, mean: the `[n, width]` projection, and the `[width]` mean that is then subtracted.
    """

    ngrams: tuple[str, ...]
    idf: np.ndarray
    axes: np.ndarray
    mean: np.ndarray

    @staticmethod
    def fit(column: ParsedColumn, width: int, variance: float) -> tuple["Text", np.ndarray]:
        """Fit up to `width` features, whose variances add up to `variance`, and transform."""
        name, texts = str(column.name), column.values
        is_cjk = 2 * sum(map(bool, map(_CJK.search, texts))) > sum(map(bool, texts))
        if is_sampled := len(texts) > _MAX_FITTED_ROWS:
            texts = texts[np.random.RandomState(0).permutation(len(texts))[:_MAX_FITTED_ROWS]]
        uses, words = _tally(text.lower().split() for text in texts)
        parts, found = _tally(_ngrams(word, is_cjk) for word in words)
        counts, ngrams = uses @ parts, np.array(list(found), object)
        rows_with = np.bincount(counts.indices)
        kept = np.array(sorted(np.flatnonzero(rows_with > 1), key=ngrams.__getitem__), int)
        if len(kept) < 2:
            raise InputError(f"text: the rows of column {name!r} share no words or parts of words")
        # Stored sweeps depend on how this sort breaks ties.
        kept = kept[np.sort((-counts.sum(axis=0)[kept]).argsort()[:_MAX_NGRAMS])]
        idf = np.log((len(texts) + 1) / (rows_with[kept] + 1)) + 1
        logs, lengths = _sublinear(counts[:, kept], idf)
        # The SVD's time goes with the entries of `left @ right`, which is the TF-IDF matrix. There
        # a repeated word stands for its n-grams, and an n-gram for its prefixes too.
        repeated, codes = uses.sum(axis=0) > 1, {one: at for at, one in enumerate(ngrams[kept])}
        uses, parts, same = uses[:, repeated], parts[repeated][:, kept], eye_array(len(kept))
        prefix, _ = _tally((filter(codes.__contains__, [one[:-1]]) for one in codes), codes)
        left = (hstack([uses, (logs - uses @ parts) @ (same - prefix)]) / lengths[:, None]).tocsr()
        right = (vstack([parts, same + prefix + prefix @ prefix]) * idf).tocsr()
        axes = leading_axes(left, right, width)
        scores = left @ (right @ axes)
        total = scores.var(axis=0).sum()
        scale = np.sqrt(variance / total) if total > 1e-12 else 0.0
        axes = np.ascontiguousarray(axes * scale, np.float32)
        text = Text(name, tuple(codes), idf, axes, scores.mean(axis=0) * scale)
        return text, text.transform(column.values) if is_sampled else text._score(logs, lengths)

    @property
    def width(self) -> int:
        return len(self.mean)

    @functools.cached_property
    def is_cjk(self) -> bool:
        return min(map(len, self.ngrams)) < 3

    def parse(self, cells: RawColumn) -> np.ndarray:
        return cells.free_text().values

    def transform(self, texts: np.ndarray) -> np.ndarray:
        scores = np.empty((len(texts), self.width), np.float32)
        for batch in row_batches(len(texts), _NGRAMS_PER_ROW):
            uses, words = _tally(text.lower().split() for text in texts[batch])
            known = (filter(self._codes.__contains__, _ngrams(one, self.is_cjk)) for one in words)
            counts = uses @ _tally(known, self._codes)[0]
            scores[batch] = self._score(*_sublinear(counts, self.idf))
        return scores

    def _score(self, logs: csr_array, lengths: np.ndarray) -> np.ndarray:
        weights = logs.data * self.idf[logs.indices] / lengths.repeat(np.diff(logs.indptr))
        tfidf = csr_array((weights.astype(np.float32), logs.indices, logs.indptr), logs.shape)
        return (tfidf @ self.axes - self.mean).astype(np.float32)

    @functools.cached_property
    def _codes(self) -> _Codes:
        return {ngram: code for code, ngram in enumerate(self.ngrams)}


def _ngrams(word: str, is_cjk: bool) -> list[str]:
    # Character n-grams tolerate misspellings, and need no stop words in any language.
    word, sizes = f" {word} ", (1, 2, 3) if is_cjk else (3, 4, 5)
    return [word[at : at + size] for size in sizes for at in range(len(word) - size + 1)]


def _tally(rows: Iterable[Iterable[str]], codes: _Codes | None = None) -> tuple[csr_array, _Codes]:
    """Count each row's strings, in the columns that `codes` gives or in order of appearance."""
    codes = codes or collections.defaultdict(itertools.count().__next__)
    columns, ends = list[int](), [0]
    for row in rows:
        columns += map(codes.__getitem__, row)
        ends.append(len(columns))
    shape = len(ends) - 1, len(codes)
    return csr_array((np.ones(len(columns), int), columns, ends), shape), codes


def _sublinear(counts: csr_array, idf: np.ndarray) -> tuple[csr_array, np.ndarray]:
    """1 + ln count, and each row's length once it is weighted by `idf`, or 1 if it is empty."""
    counts.sort_indices()  # so that a row's rounding does not depend on its batch
    logs = csr_array((1 + np.log(counts.data), counts.indices, counts.indptr), counts.shape)
    return logs, np.sqrt(logs.power(2) @ idf**2).clip(1)


def fit_features(
    columns: Sequence[ParsedColumn], components: int | None
) -> list[tuple[Feature, np.ndarray]]:
    """Each column's feature, and the column transformed by it."""
    # A text column gets as much variance as the other columns together, so that neither dominates.
    variance = max(1, sum(_count_varying(one.values) for one in columns if not one.is_text))

    def fit(column: ParsedColumn) -> tuple[Feature, np.ndarray]:
        name, values = str(column.name), column.values
        if column.is_text:
            return Text.fit(column, components or _DEFAULT_TEXT_WIDTH, variance)
        if column.levels is not None:
            return Categories(name, column.levels, np.bincount(values) / len(values)), values
        if values.ndim == 2:
            return Vectors.stack(name, [Numbers.fit(name, entry) for entry in values.T]), values
        return (numbers := Numbers.fit(name, values)), numbers.transform(values)

    return list(map(fit, columns))


def _count_varying(values: np.ndarray) -> int:
    """1 for a column that varies, or for vectors, the number of entries that do."""
    return int(np.sum(np.fmin.reduce(values) < np.fmax.reduce(values)))
