"""The directions in which data really varies."""

from collections.abc import Iterator

import numpy as np

# Directions this much weaker than the strongest are never learned, and would pin λmin(Σ).
SPAN_TOLERANCE = 1e-3
_NUMBERS_PER_BATCH = 2_000_000


def numerical_span(moment: np.ndarray) -> np.ndarray:
    """Orthonormal `[d, rank]` axes of data X with XᵀX = `moment`, strongest first.

    >>> numerical_span(np.diag([1.0, 1e-8, 4.0])).tolist()
    [[0.0, 1.0], [0.0, 0.0], [1.0, 0.0]]
    """
    if not moment.any():
        return np.zeros((len(moment), 0))
    squares, axes = np.linalg.eigh(moment)
    axes = axes[:, squares > SPAN_TOLERANCE**2 * squares[-1]][:, ::-1]
    # An eigenvector's sign is LAPACK's choice; fix it.
    largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=0)[None], axis=0)
    return axes * np.sign(largest) + 0.0


def row_batches(rows: int, width: int) -> Iterator[slice]:
    """Slices that cover `rows`, each small enough to expand to `width` numbers a row."""
    size = max(1, _NUMBERS_PER_BATCH // max(width, 1))
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))
