"""The linear algebra of contexts: the numerical span of the data, and the codes of the arms."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from scipy import linalg, sparse

from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_CONTEXT_SIZE, MAX_DIM

Coding = Literal["contrast", "block"]
_Sparse = sparse.csr_array | sparse.csc_array

# A direction this much weaker than the strongest is never learned, and keeps λmin(Σ) from growing.
_SPAN_TOLERANCE = 1e-3
_NUMBERS_PER_BATCH = 2_000_000


def numerical_span(moment: np.ndarray, tolerance: float = _SPAN_TOLERANCE) -> np.ndarray:
    """The `[d, rank]` principal axes of data X with XᵀX = `moment`, largest variance first.

    >>> numerical_span(np.diag([1.0, 1e-8, 4.0])).tolist()
    [[0.0, 1.0], [0.0, 0.0], [1.0, 0.0]]
    """
    if not moment.any():
        return np.zeros((len(moment), 0))
    squares, axes = np.linalg.eigh(moment)
    axes = axes[:, squares > tolerance**2 * squares[-1]][:, ::-1]
    # An eigenvector's sign depends on LAPACK, so make its largest entry positive.
    largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=0)[None], axis=0)
    return axes * np.sign(largest) + 0.0


def leading_axes(left: _Sparse, right: _Sparse, count: int) -> np.ndarray:
    """Up to `count` leading right singular vectors of `left @ right`, by a randomised SVD.

    Stored sweeps depend on its draws and steps, which are those of scikit-learn's `TruncatedSVD`.
    """
    if is_wide := left.shape[0] < right.shape[1]:
        left, right = right.T, left.T
    image = np.random.RandomState(0).normal(size=(right.shape[1], min(count, right.shape[1]) + 10))
    for step in range(6):
        basis = linalg.lu(image, permute_l=True)[0] if step else image
        blocks = np.split(basis, range(16, basis.shape[1], 16), axis=1)  # which stay in the cache
        image = np.hstack([right.T @ (left.T @ (left @ (right @ block))) for block in blocks])
    whiten = numerical_span(moment := basis.T @ image, 1e-7)
    whiten /= np.sqrt(np.sum(whiten * (moment @ whiten), axis=0))
    image = image @ whiten
    turn = numerical_span(image.T @ image, 1e-7)[:, :count]
    axes = left @ (right @ (basis @ (whiten @ turn))) if is_wide else image @ turn
    return axes / np.copysign(np.linalg.norm(axes, axis=0), axes.max(axis=0) + axes.min(axis=0))


def row_batches(rows: int, width: int) -> Iterator[slice]:
    """Slices that cover `rows`, each small enough to expand to `width` numbers a row."""
    size = max(1, _NUMBERS_PER_BATCH // max(width, 1))
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def simplex(arms: int) -> np.ndarray:
    """`[arms, arms − 1]` unit vectors that are equally far apart and sum to zero.

    >>> simplex(2).tolist()
    [[-1.0], [1.0]]
    """
    arm, axis = np.arange(arms)[:, None], np.arange(1, arms)
    helmert = np.where(arm == axis, axis, -1.0 * (arm < axis))
    return helmert * np.sqrt(arms / ((arms - 1) * axis * (axis + 1.0)))


def arm_codes(arms: int, coding: Coding, components: int) -> np.ndarray:
    """The `[arms, width]` codes. Arm a's context is the Kronecker product of code a and a row."""
    width = arms - 1 if coding == "contrast" else arms
    check_context_size(arms, width, components)
    return (simplex(arms) if coding == "contrast" else np.eye(arms)).astype(np.float32)


def check_context_size(arms: int, width: int, components: int) -> None:
    largest = min(MAX_DIM, MAX_CONTEXT_SIZE // arms)
    if width * components > largest:
        most = largest // width
        fix = f"set components = {most} or fewer" if most else "use fewer arms"
        raise InputError(
            f"{arms:,} arms and {components:,} features give contexts of length "
            f"{width * components:,}; the limit is {largest:,}: {fix}"
        )
