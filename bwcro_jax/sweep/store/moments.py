"""Means and standard errors of curves that do not depend on how trials were cut into shards.

Trials are always joined along one binary tree: 0 with 1, 2 with 3, then those pairs, and so on. A
shard keeps the largest whole subtrees among its trials, and the assembly goes on from there. A
subtree's *moments* are its sum, and its sum of squared deviations from its mean.
"""

from collections.abc import Sequence

import numpy as np

Moments = Sequence[np.ndarray] | np.ndarray  # the two of them, along the first axis


def _paired(left: Moments, right: Moments, size: int) -> Moments:
    """The moments of two subtrees of `size` trials each. Their order makes no difference."""
    squares = right[0] - left[0]
    squares *= squares
    squares *= 0.5 / size
    if size > 1:
        squares += left[1] + right[1]
    return left[0] + right[0], squares


def subtrees(curves: np.ndarray, first_trial: int) -> tuple[list[int], np.ndarray]:
    """From `[..., trials]`, the subtrees' edges, and their `[subtrees, 2, ...]` moments."""
    level: Moments = curves.astype(np.float64, copy=False), np.broadcast_to(0.0, curves.shape)
    low, high, size = first_trial, first_trial + curves.shape[-1], 1
    edge, found = high, {}
    while low < high:
        skipped = low % 2
        if skipped:
            found[low * size] = [moment[..., 0] for moment in level]
        if high % 2:
            found[(high - 1) * size] = [moment[..., -1] for moment in level]
        low, high = (low + 1) // 2, high // 2
        end = skipped + 2 * (high - low)
        left, right = ([m[..., skipped + side : end : 2] for m in level] for side in (0, 1))
        level, size = _paired(left, right, size), 2 * size
    starts = sorted(found)
    return [*starts, edge], np.array([found[start] for start in starts])


class Tree:
    """One curve in each of some cells. It holds the subtrees whose siblings have not arrived."""

    def __init__(self, cells: int, points: int) -> None:
        self._shape = (cells, points)
        self._waiting: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}

    def add(self, start: int, size: int, cells: np.ndarray, moments: np.ndarray) -> None:
        """Take the `[2, cells, points]` moments of `size` trials."""
        is_subtree = size.bit_count() == 1 and start % size == 0  # format 1 has other ranges
        if is_subtree and (sibling := (start ^ size, size)) in self._waiting:
            held, theirs = self._waiting[sibling]
            pairs = held[cells]
            held[cells] = False
            if not held.any():
                del self._waiting[sibling]
            if pairs.any():
                parent = np.array(_paired(moments[:, pairs], theirs[:, cells[pairs]], size))
                self.add(start & ~size, 2 * size, cells[pairs], parent)
            cells, moments = cells[~pairs], moments[:, ~pairs]
        if len(cells):
            if (start, size) not in self._waiting:
                self._waiting[start, size] = (
                    np.zeros(self._shape[0], bool),
                    np.zeros((2, *self._shape)),
                )
            held, ours = self._waiting[start, size]
            held[cells], ours[:, cells] = True, moments

    def mean_and_error(self) -> tuple[np.ndarray, np.ndarray]:
        """Each `[cells, points]`, and NaN below one and two trials."""
        counts = np.zeros((self._shape[0], 1))
        sums, squares = np.zeros((2, *self._shape))
        for start, size in sorted(self._waiting):
            held, moments = self._waiting[start, size]
            before, (added, deviations) = counts[held], moments[:, held]
            shift = added / size - sums[held] / np.maximum(before, 1)
            squares[held] += deviations + shift * shift * (before * size / (before + size))
            sums[held] += added
            counts[held] += size
        pairs = np.where(counts > 1, counts * (counts - 1), np.nan)
        return sums / np.where(counts > 0, counts, np.nan), np.sqrt(squares / pairs)
