"""Sums over trials that no batch, shard or device can change a bit of.

Trials are summed pairwise along one fixed binary tree: trial 0 with 1, 2 with 3, then those pairs,
and so on. A subtree's *moments* are its sum S, and its sum of squared deviations from its mean, M2.
The device reduces the small subtrees, a job joins its own, and the result joins those of all jobs.
"""

from typing import Any

import numpy as np


def merge_moments(left: Any, right: Any, size: Any) -> tuple[Any, Any]:
    """For siblings of n = `size` trials, M2 = M2_a + M2_b + (S_b − S_a)² / 2n.

    Scaling by a power of two is exact, so it rounds alike with and without a fused multiply-add.
    """
    difference = right[0] - left[0]
    return left[0] + right[0], difference * difference * (0.5 / size) + (left[1] + right[1])


def subtree_edges(trials: range, most: int) -> list[int]:
    """Cut trials into the fewest subtrees of up to `most`: their first trials, then the end."""
    edges = [trials.start]
    while (start := edges[-1]) < trials.stop:
        fitting = 1 << (trials.stop - start).bit_length() - 1
        edges.append(start + min(start & -start or most, fitting, most))
    return edges


def join_subtrees(edges: list[int], moments: np.ndarray) -> tuple[list[int], np.ndarray]:
    """From the `[subtrees, 2, ...]` moments at `subtree_edges`, those of the largest subtrees."""
    sizes = np.diff(edges)
    (largest,) = np.nonzero(sizes == (size := int(sizes.max())))  # which follow each other
    found = {edges[index]: moments[index] for index in np.flatnonzero(sizes < size)}
    level, low = moments[largest[0] : largest[-1] + 1], edges[largest[0]] // size
    while len(level):
        if low % 2:
            found[low * size], level, low = level[0], level[1:], low + 1
        if len(level) % 2:
            found[(low + len(level) - 1) * size], level = level[-1], level[:-1]
        merged = merge_moments(level[0::2].swapaxes(0, 1), level[1::2].swapaxes(0, 1), size)
        level, low, size = np.stack(merged, axis=1), low // 2, 2 * size
    starts = sorted(found)
    return [*starts, edges[-1]], np.array([found[start] for start in starts])
