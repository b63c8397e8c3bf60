"""Free text as numbers: TF-IDF weights of character n-grams, on their leading singular vectors."""

import dataclasses
import functools
import re
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_matrix

from bwcro_jax.data.columns import Cells, Column
from bwcro_jax.data.span import row_batches
from bwcro_jax.errors import InputError

if TYPE_CHECKING:
    from sklearn.feature_extraction.text import CountVectorizer

DEFAULT_WIDTH = 100
_VOCABULARY = 20_000
# More rows than this hardly move the leading vectors, and their n-grams would fill the memory.
_FITTED_ROWS = 50_000
_NGRAMS_PER_ROW = 200
# Kana and Chinese characters, in which most words have one or two and no spaces between them.
_CJK = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")


@dataclasses.dataclass(frozen=True, eq=False)
class Text:
    """A text column's `[n]` n-grams and their `idf`, its `[n, width]` axes and `[width]` mean."""

    name: str
    ngrams: tuple[str, ...]
    idf: np.ndarray
    axes: np.ndarray
    mean: np.ndarray

    @staticmethod
    def fit(column: Column, width: int, variance: float) -> "Text":
        """Up to `width` features, whose variances add up to `variance`."""
        is_cjk = 2 * sum(map(bool, map(_CJK.search, column.values))) > sum(map(bool, column.values))
        counter = _counter(is_cjk, min_df=2, max_features=_VOCABULARY)
        from sklearn.decomposition import TruncatedSVD
        from sklearn.feature_extraction.text import TfidfTransformer

        texts = column.values
        if len(texts) > _FITTED_ROWS:
            texts = texts[np.random.RandomState(0).permutation(len(texts))[:_FITTED_ROWS]]
        try:
            counts = counter.fit_transform(texts)
            idf = TfidfTransformer().fit(counts).idf_
            svd = TruncatedSVD(min(width, *counts.shape), random_state=0)
            with np.errstate(divide="ignore", invalid="ignore"):  # where all rows are the same
                scores = svd.fit_transform(_weights(counts, idf))
        except ValueError:
            raise InputError(
                f"text: the rows of column {column.name!r} share no words or parts of words"
            ) from None
        total = scores.var(axis=0).sum()
        scale = np.sqrt(variance / total) if total > 1e-12 else 0.0
        axes = np.ascontiguousarray(svd.components_.T * scale, np.float32)
        ngrams = tuple(counter.get_feature_names_out())
        return Text(str(column.name), ngrams, idf, axes, scores.mean(axis=0) * scale)

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def is_cjk(self) -> bool:
        return min(map(len, self.ngrams)) < 3

    def read(self, cells: Cells) -> np.ndarray:
        return cells.free_text().values

    def compact(self, texts: np.ndarray) -> np.ndarray:
        scores = np.empty((len(texts), self.width), np.float32)
        for batch in row_batches(len(texts), _NGRAMS_PER_ROW):
            weights = _weights(self._counter.transform(texts[batch]), self.idf)
            scores[batch] = weights.astype(np.float32) @ self.axes - self.mean
        return scores

    def centred(self, compact: np.ndarray) -> np.ndarray:
        return compact

    @functools.cached_property
    def _counter(self) -> "CountVectorizer":
        return _counter(self.is_cjk, vocabulary=self.ngrams)


def _counter(is_cjk: bool, **options: object) -> "CountVectorizer":
    try:
        from sklearn.feature_extraction.text import CountVectorizer
    except ImportError:
        raise InputError('text needs scikit-learn: pip install "bwcro_jax[text]"') from None
    # Parts of words survive misspellings, and need no stop words in any language.
    return CountVectorizer(analyzer="char_wb", ngram_range=(1, 3) if is_cjk else (3, 5), **options)


def _weights(counts: csr_matrix, idf: np.ndarray) -> csr_matrix:
    """(1 + ln count) · idf, with each row scaled to length 1."""
    from sklearn.preprocessing import normalize

    weights = (1 + np.log(counts.data)) * idf[counts.indices]
    return normalize(csr_matrix((weights, counts.indices, counts.indptr), counts.shape))
