"""Encodes a table's rows as unit vectors of principal components, and new rows in the same way."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bwcro_jax.data.features.contexts import numerical_span, row_batches
from bwcro_jax.data.features.kinds import Categories, Feature, Numbers, Text, Vectors, fit_features
from bwcro_jax.data.tables.frames import RawRows, TableLayout, as_vector
from bwcro_jax.data.tables.parsing import ParsedTable
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_CELLS, MAX_FEATURES

PLAIN_NUMBERS = frozenset({bool, int, float, np.bool_, np.int32, np.int64, np.float32, np.float64})
_MAX_EXACT_INTEGER = 2**53
# The value of the constant feature. The others together have a mean squared length of 1.
_INTERCEPT = 0.5
_KINDS: dict[str, type[Feature]] = {
    kind.__name__.lower(): kind for kind in (Numbers, Vectors, Categories, Text)
}


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    """The encoding fitted to a table: each column's `features`, then `[width, rank]` PCA `axes`."""

    layout: TableLayout
    features: tuple[Feature, ...]
    axes: np.ndarray

    def encode(self, rows: RawRows) -> np.ndarray:
        """Encode a dict or a list of them, a frame, an array or text as `[rows, components]`.

        Columns are found by name. An unseen category and a missing number count as the average.
        """
        names = [feature.name for feature in self.features]
        texts = [feature.name for feature in self.features if isinstance(feature, Text)]
        vectors = [feature.name for feature in self.features if isinstance(feature, Vectors)]
        columns = self.layout.cells(rows, names, texts, vectors)
        compact = [
            feature.transform(feature.parse(cells))
            for feature, cells in zip(self.features, columns, strict=True)
        ]
        return _unit_rows(_project(self.features, compact, self.axes, len(compact[0])))

    def encode_plain_row(self, row: Any) -> np.ndarray | None:
        """Encode one row as `[components]`, without the DataFrame that costs `encode` milliseconds.

        Only the reading of cells differs. Returns None if one needs parsing, or is missing.
        """
        plan, values = self._row_plan, row
        is_floats = type(row) is np.ndarray and row.dtype.kind == "f"
        if plan.others or not is_floats or np.shape(values) != plan.numeric_positions.shape:
            cells = self._cells_by_name(row)
            values = list(map(cells.get, plan.numeric_names))
            if not PLAIN_NUMBERS.issuperset(map(type, values)):
                return None
        if not (np.abs(values := np.asarray(values)) < np.float64(_MAX_EXACT_INTEGER)).all():
            return None
        features = plan.template.copy()
        standardized = plan.numbers.standardize(values.astype(float))
        features[plan.numeric_positions] = standardized.astype(np.float32)
        for feature, block in plan.others:
            if (encoded := feature.encode_cell(cells.get(feature.name))) is None:
                return None
            features[block] = encoded
        return _unit_rows((features[None] @ self.axes).astype(np.float32))[0]

    def _cells_by_name(self, row: object) -> Mapping[str, Any]:
        if isinstance(row, dict):
            return row
        if isinstance(row, pd.DataFrame) and len(row) == 1 and row.columns.is_unique:
            return dict(zip(map(str, row.columns), row.to_numpy(object)[0], strict=True))
        if isinstance(row, pd.Series) and row.index.is_unique:
            return dict(zip(row.index.tolist(), row.tolist(), strict=True))
        if isinstance(row, str) and isinstance(self.features[0], Text):
            row = [row]
        if isinstance(self.features[0], Vectors) and as_vector(row) is not None:
            row = [row]
        cells = np.asanyarray(row).tolist() if hasattr(row, "__dlpack__") else row  # any array
        if isinstance(cells, list) and getattr(row, "shape", ()) == (1, len(self.features)):
            cells = cells[0]
        if isinstance(cells, list) and len(cells) == len(self.features):
            return {one.name: cell for one, cell in zip(self.features, cells, strict=True)}
        return {}

    @functools.cached_property
    def _row_plan(self) -> "_RowPlan":
        return _RowPlan(self.features)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Serialise as JSON-ready data and named arrays of numbers, for `from_parts`."""
        arrays, features = {"axes": self.axes}, []
        for position, feature in enumerate(self.features):
            entry = {"kind": type(feature).__name__.lower()}
            for field in dataclasses.fields(feature):
                value = getattr(feature, field.name)
                if isinstance(value, np.ndarray):
                    arrays[f"{position}.{field.name}"] = value
                else:
                    entry[field.name] = value
            features.append(entry)
        return {"layout": dataclasses.asdict(self.layout), "features": features}, arrays

    @staticmethod
    def from_parts(data: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Encoder":
        def build(cls: type[Any], entry: Mapping[str, object], prefix: str) -> Any:
            values = {
                name: entry[name] if name in entry else arrays[prefix + name]
                for name in (field.name for field in dataclasses.fields(cls))
            }
            return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in values.items()})

        try:
            features = tuple(
                build(_KINDS[entry["kind"]], entry, f"{position}.")
                for position, entry in enumerate(data["features"])
            )
            return Encoder(build(TableLayout, data["layout"], ""), features, arrays["axes"])
        except (KeyError, TypeError) as error:
            raise InputError(f"the saved encoder is incomplete: {error}") from None


class _RowPlan:
    """Where each column's features lie in a row. The numeric columns are scaled as one vector."""

    def __init__(self, features: Sequence[Feature]) -> None:
        bounds = [0, *itertools.accumulate(feature.width for feature in features)]
        blocks = list(zip(features, map(slice, bounds, bounds[1:]), strict=True))
        numeric = [(one, block) for one, block in blocks if isinstance(one, Numbers)]
        self.others = [(one, block) for one, block in blocks if not isinstance(one, Numbers)]
        self.numbers = Vectors.stack("", [one for one, _ in numeric])
        self.numeric_names = [one.name for one, _ in numeric]
        self.numeric_positions = np.array([block.start for _, block in numeric], int)
        self.template = np.zeros(bounds[-1])  # with the indicators of a row that misses no value
        for one, block in numeric:
            self.template[block] = one.expand(np.zeros(1))[0]


def encode_table(table: ParsedTable, components: int | None) -> tuple[np.ndarray, Encoder]:
    """Fit an encoder. Each `[components]` row is a constant and PCA scores, scaled to length 1."""
    scores, encoder = fit_pca(table, components, None if components is None else components - 1)
    return _unit_rows(scores), encoder


def fit_pca(
    table: ParsedTable, components: int | None, max_rank: int | None
) -> tuple[np.ndarray, Encoder]:
    """`[rows, rank]` scores with a mean squared length of 1, and the encoder with their axes."""
    fitted, rows = fit_features(table.features, components), table.rows
    features, compact = tuple(one for one, _ in fitted), [values for _, values in fitted]
    width = sum(feature.width for feature in features)
    if width > MAX_FEATURES:
        widest = max(zip(features, table.features, strict=True), key=lambda pair: pair[0].width)
        raise InputError(
            f"the columns give {width:,} features; the limit is {MAX_FEATURES:,}. "
            f"Use drop: column {widest[1].name!r} alone gives {widest[0].width:,}"
        )
    moment = np.zeros((width, width))
    for batch in row_batches(rows if features else 0, width):
        block = _expand(features, compact, batch)
        moment += block.T @ block / rows
    axes = numerical_span(moment)[:, :max_rank]
    if rows * axes.shape[1] > MAX_CELLS:
        raise InputError(f"the encoded table has over {MAX_CELLS:,} cells: set components")
    if axes.size:
        axes = axes / np.sqrt(np.sum(axes * (moment @ axes)))
    return _project(features, compact, axes, rows), Encoder(table.layout, features, axes)


def _expand(features: Sequence[Feature], compact: Sequence[np.ndarray], batch: slice) -> np.ndarray:
    blocks = [one.expand(values[batch]) for one, values in zip(features, compact, strict=True)]
    return np.concatenate(blocks, axis=1, dtype=float)


def _project(
    features: Sequence[Feature], compact: Sequence[np.ndarray], axes: np.ndarray, rows: int
) -> np.ndarray:
    scores = np.empty((rows, axes.shape[1]), np.float32)
    for batch in row_batches(rows if axes.size else 0, len(axes)):
        scores[batch] = _expand(features, compact, batch) @ axes
    return scores


def _unit_rows(scores: np.ndarray) -> np.ndarray:
    rows = np.concatenate([np.full((len(scores), 1), _INTERCEPT, np.float32), scores], axis=1)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows
