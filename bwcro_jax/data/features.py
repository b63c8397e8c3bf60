"""Encodes a table's columns as unit-length rows, and its arms as codes to multiply them by."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from bwcro_jax.data.columns import Column
from bwcro_jax.data.span import numerical_span, row_batches
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_CELLS, MAX_CONTEXT_SIZE, MAX_DIM, MAX_FEATURES

Coding = Literal["contrast", "block"]

# The constant feature, beside others whose mean squared length is 1.
_INTERCEPT = 0.5


def _width(column: Column) -> int:
    return 1 if column.levels is None else len(column.levels)


def standardise(values: np.ndarray) -> np.ndarray:
    """Signed log1p, which tames heavy tails, then mean 0 and variance 1. A constant becomes 0.

    >>> standardise(np.array([-3.0, 0.0, 3.0])).round(3).tolist()
    [-1.225, 0.0, 1.225]
    """
    logs = np.sign(values) * np.log1p(np.abs(values))
    spread = np.ptp(logs)
    if spread == 0:
        return np.zeros(len(logs))
    centred = (logs - logs.mean()) / spread  # so that tiny values do not underflow when squared
    return centred / centred.std()


def principal_scores(columns: Sequence[Column], rows: int, most: int | None) -> np.ndarray:
    """Standardised numbers and centred one-hot categories, on up to `most` principal axes.

    The `[rows, rank]` result is scaled so that its rows' mean squared length is 1.
    """
    width = sum(map(_width, columns))
    if width > MAX_FEATURES:
        widest = max(columns, key=_width)
        raise InputError(
            f"one-hot coding gives {width:,} features; the limit is {MAX_FEATURES:,}. "
            f"Use drop: column {widest.name!r} alone gives {_width(widest):,}"
        )
    if not columns:
        return np.zeros((rows, 0), np.float32)
    stored = [
        standardise(values).astype(np.float32) if levels is None else values
        for _, values, levels in columns
    ]
    shares = [
        None if levels is None else np.bincount(values) / rows for _, values, levels in columns
    ]

    def centred(batch: slice) -> np.ndarray:
        blocks = [
            values[batch, None]
            if share is None
            else (values[batch, None] == np.arange(len(share))) - share
            for values, share in zip(stored, shares, strict=True)
        ]
        return np.concatenate(blocks, axis=1, dtype=float)

    moment = np.zeros((width, width))
    for batch in row_batches(rows, width):
        block = centred(batch)
        moment += block.T @ block / rows
    axes = numerical_span(moment)[:, :most]
    if rows * axes.shape[1] > MAX_CELLS:
        raise InputError(f"the encoded table has over {MAX_CELLS:,} cells: set components")
    scores = np.empty((rows, axes.shape[1]), np.float32)
    if axes.size:
        axes = axes / np.sqrt(np.sum(axes * (moment @ axes)))
        for batch in row_batches(rows, width):
            scores[batch] = centred(batch) @ axes
    return scores


def encode_rows(columns: Sequence[Column], rows: int, components: int | None) -> np.ndarray:
    """`[rows, components]` unit-length rows: a constant, then the leading principal scores."""
    scores = principal_scores(columns, rows, None if components is None else components - 1)
    encoded = np.concatenate([np.full((rows, 1), _INTERCEPT, np.float32), scores], axis=1)
    encoded /= np.sqrt(np.einsum("ij,ij->i", encoded, encoded))[:, None]
    return encoded


def simplex(arms: int) -> np.ndarray:
    """`[arms, arms − 1]` unit vectors that are equally far apart and sum to zero.

    >>> simplex(2).tolist()
    [[-1.0], [1.0]]
    """
    arm, axis = np.arange(arms)[:, None], np.arange(1, arms)
    helmert = np.where(arm == axis, axis, -1.0 * (arm < axis))
    return helmert * np.sqrt(arms / ((arms - 1) * axis * (axis + 1.0)))


def arm_codes(arms: int, coding: Coding, components: int) -> np.ndarray:
    """Each arm's code. Its context is the Kronecker product of that and an encoded row."""
    width = arms - 1 if coding == "contrast" else arms
    check_context_size(arms, width, components)
    return (simplex(arms) if coding == "contrast" else np.eye(arms)).astype(np.float32)


def check_context_size(arms: int, width: int, components: int) -> None:
    largest = min(MAX_DIM, MAX_CONTEXT_SIZE // arms)
    if width * components > largest:
        fix = (
            f"set components = {largest // width} or fewer"
            if width <= largest
            else "use fewer arms"
        )
        raise InputError(
            f"{arms:,} arms and {components:,} features give contexts of length "
            f"{width * components:,}; the limit is {largest:,}: {fix}"
        )
