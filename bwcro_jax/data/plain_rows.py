"""Encodes one complete row of plain values, as `Encoder.encode` does, without building a frame."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bwcro_jax.data.columns import Cells
from bwcro_jax.data.encoder import Encoder, unit_rows
from bwcro_jax.data.features import Categories, Numbers, Vectors, signed_logs
from bwcro_jax.data.frames import as_vector
from bwcro_jax.data.numerals import Dialect
from bwcro_jax.data.text import Text

PLAIN_NUMBERS = frozenset({bool, int, float, np.bool_, np.int32, np.int64, np.float32, np.float64})
_LARGEST_EXACT = 2**53


class PlainRows:
    """A frame costs milliseconds, which is too long for an agent's step."""

    def __init__(self, encoder: Encoder) -> None:
        self._axes, self._features = encoder.axes, encoder.features
        starts = np.cumsum([0, *(feature.width for feature in encoder.features)]).tolist()
        placed = list(zip(encoder.features, starts, strict=False))
        numbers = [(one, start) for one, start in placed if isinstance(one, Numbers)]
        self._others = [(one, start) for one, start in placed if not isinstance(one, Numbers)]
        self._names = [one.name for one, _ in numbers]
        self._places = np.array([start for _, start in numbers], int)
        self._means = np.array([one.mean for one, _ in numbers])
        self._scales = np.array([one.spread * one.deviation or math.inf for one, _ in numbers])
        self._blank = np.zeros(starts[-1])  # the features of a row at the mean, with no gaps
        for one, start in numbers:
            self._blank[start + 1 : start + one.width] = -one.gaps

    def _by_name(self, row: object) -> Mapping[str, Any]:
        if isinstance(row, dict):
            return row
        if isinstance(row, pd.DataFrame) and len(row) == 1 and row.columns.is_unique:
            return dict(zip(map(str, row.columns), row.to_numpy(object)[0], strict=True))
        if isinstance(row, pd.Series) and row.index.is_unique:
            return dict(zip(row.index.tolist(), row.tolist(), strict=True))
        if isinstance(row, str) and isinstance(self._features[0], Text):
            row = [row]
        if isinstance(self._features[0], Vectors) and as_vector(row) is not None:
            row = [row]
        cells = row.tolist() if isinstance(row, np.ndarray) else row
        if isinstance(cells, list) and len(cells) == len(self._features):
            return {one.name: cell for one, cell in zip(self._features, cells, strict=True)}
        return {}

    def encode(self, given: object) -> np.ndarray | None:
        """`[components]`. None if a cell is absent, a gap, or needs the encoder's own reading."""
        row = self._by_name(given)
        values: list[Any] = list(map(row.get, self._names))
        if not all(
            type(value) in PLAIN_NUMBERS and abs(value) < _LARGEST_EXACT for value in values
        ):
            return None
        features = self._blank.copy()
        standard = (signed_logs(np.array(values, float)) - self._means) / self._scales
        features[self._places] = standard.astype(np.float32)
        for feature, start in self._others:
            cell, block = row.get(feature.name), features[start : start + feature.width]
            if isinstance(feature, Categories) and (code := feature.exact_code(cell)) is not None:
                block -= feature.shares
                block[code] += 1
            elif isinstance(feature, Vectors):
                vector = as_vector(cell)
                if vector is None or len(vector) != len(block) or not np.isfinite(vector).all():
                    return None
                block[...] = feature.centred(vector)
            elif type(cell) is str:
                column = pa.chunked_array([[cell.encode(errors="backslashreplace")]], pa.string())
                cells = Cells(feature.name, column, "row {}".format, Dialect())
                block[...] = feature.centred(feature.compact(feature.read(cells)))[0]
            else:
                return None
        return unit_rows((features[None] @ self._axes).astype(np.float32))[0]
