"""Encodes a table's rows at unit length, and new raw rows in the same way."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bwcro_jax.data.columns import Column
from bwcro_jax.data.features import Categories, Feature, Numbers, Vectors, fit_features
from bwcro_jax.data.raw_rows import Layout, RawRows
from bwcro_jax.data.span import numerical_span, row_batches
from bwcro_jax.data.tables import Table
from bwcro_jax.data.text import Text
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_CELLS, MAX_FEATURES

# The constant feature, beside others whose mean squared length is 1.
_INTERCEPT = 0.5
_KINDS: dict[str, type[Feature]] = {
    kind.__name__.lower(): kind for kind in (Numbers, Vectors, Categories, Text)
}


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    """What was fitted to a table: its columns' `features`, and `[width, rank]` principal `axes`."""

    layout: Layout
    features: tuple[Feature, ...]
    axes: np.ndarray

    @property
    def components(self) -> int:
        return 1 + self.axes.shape[1]

    def encode(self, rows: RawRows) -> np.ndarray:
        """`[rows, components]` from a dict or a list of them, a frame, an array or text.

        Columns are found by name. An unseen category and a missing number count as the average.
        """
        names = [feature.name for feature in self.features]
        texts = [feature.name for feature in self.features if isinstance(feature, Text)]
        vectors = [feature.name for feature in self.features if isinstance(feature, Vectors)]
        columns = self.layout.cells(rows, names, texts, vectors)
        compact = [
            feature.compact(feature.read(cells))
            for feature, cells in zip(self.features, columns, strict=True)
        ]
        return unit_rows(_scores(self.features, compact, self.axes, len(compact[0])))

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """JSON-ready data and named arrays of numbers, which `from_parts` takes back."""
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
            return Encoder(build(Layout, data["layout"], ""), features, arrays["axes"])
        except (KeyError, TypeError) as error:
            raise InputError(f"the saved encoder is incomplete: {error}") from None


def encode_table(table: Table, components: int | None) -> tuple[np.ndarray, Encoder]:
    """`[rows, components]` unit-length rows: a constant, then the leading principal scores."""
    features = fit_features(table.features, components)
    most = None if components is None else components - 1
    scores, axes = _fit_scores(features, table.features, table.rows, most)
    return unit_rows(scores), Encoder(table.layout, features, axes)


def principal_scores(table: Table, most: int) -> np.ndarray:
    """`[rows, rank]` scores on up to `most` principal axes, with a mean squared length of 1."""
    return _fit_scores(fit_features(table.features, most), table.features, table.rows, most)[0]


def _fit_scores(
    features: Sequence[Feature], columns: Sequence[Column], rows: int, most: int | None
) -> tuple[np.ndarray, np.ndarray]:
    width = sum(feature.width for feature in features)
    if width > MAX_FEATURES:
        widest = max(zip(features, columns, strict=True), key=lambda pair: pair[0].width)
        raise InputError(
            f"the columns give {width:,} features; the limit is {MAX_FEATURES:,}. "
            f"Use drop: column {widest[1].name!r} alone gives {widest[0].width:,}"
        )
    compact = [one.compact(column.values) for one, column in zip(features, columns, strict=True)]
    moment = np.zeros((width, width))
    for batch in row_batches(rows if features else 0, width):
        block = _centred(features, compact, batch)
        moment += block.T @ block / rows
    axes = numerical_span(moment)[:, :most]
    if rows * axes.shape[1] > MAX_CELLS:
        raise InputError(f"the encoded table has over {MAX_CELLS:,} cells: set components")
    if axes.size:
        axes = axes / np.sqrt(np.sum(axes * (moment @ axes)))
    return _scores(features, compact, axes, rows), axes


def _centred(
    features: Sequence[Feature], compact: Sequence[np.ndarray], batch: slice
) -> np.ndarray:
    blocks = [one.centred(values[batch]) for one, values in zip(features, compact, strict=True)]
    return np.concatenate(blocks, axis=1, dtype=float)


def _scores(
    features: Sequence[Feature], compact: Sequence[np.ndarray], axes: np.ndarray, rows: int
) -> np.ndarray:
    scores = np.empty((rows, axes.shape[1]), np.float32)
    for batch in row_batches(rows if axes.size else 0, len(axes)):
        scores[batch] = _centred(features, compact, batch) @ axes
    return scores


def unit_rows(scores: np.ndarray) -> np.ndarray:
    rows = np.concatenate([np.full((len(scores), 1), _INTERCEPT, np.float32), scores], axis=1)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows
