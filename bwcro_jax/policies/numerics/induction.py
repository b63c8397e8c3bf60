"""Backward induction over the counts of two Bernoulli arms, on the host in float64.

An unlabelled step teaches nothing, so labels come first and the counts alone are the state. A
*block* holds the states with n₀ and n₁ labels, indexed by the two arms' successes, and a *level*
holds the blocks with the same n₀ + n₁.
"""

from typing import NamedTuple

import numpy as np
from scipy import integrate, special

STOP = -1
MAX_NODES = 4**12
Graph = tuple[np.ndarray, np.ndarray]


class Game(NamedTuple):
    """Each arm's prior is `weights` imagined labels with `totals` successes."""

    totals: tuple[float, float]
    weights: tuple[float, float]
    cost: float
    horizon: int

    @property
    def exchangeable(self) -> bool:
        return self.totals[0] == self.totals[1] and self.weights[0] == self.weights[1]

    def clairvoyant_reward(self) -> float:
        """T·E[max θ]."""
        a, weights = np.array(self.totals), np.array(self.weights)
        a, b = np.maximum(a, 1e-12), np.maximum(weights - a, 1e-12)
        # Quantiles as break points, or the quadrature could step over a narrow prior.
        quantiles = special.betaincinv(a, b, np.array([[1e-9], [0.5], [1 - 1e-9]]))
        both_below, _ = integrate.quad(
            lambda x: special.betainc(a, b, x).prod(),
            0,
            1,
            points=np.unique(quantiles.round(9)),
            epsabs=1e-11,
            limit=200,
        )
        return self.horizon * (1 - both_below)


class Level(NamedTuple):
    """Two bits a state: whether to label, and whether arm 1. Block n₁ starts at `starts[n₁]`."""

    starts: np.ndarray
    bits: np.ndarray


def induct(game: Game, cap: int) -> tuple[float, list[Level]]:
    """The best expected net reward with at most `cap` labels, and the decisions of each level."""
    means = [
        [(total + np.arange(n + 1)) / (weight + n) for n in range(cap + 1)]
        for total, weight in zip(game.totals, game.weights, strict=True)
    ]
    levels: list[Level] = []
    after: list[np.ndarray] = []
    for labels in range(cap, -1, -1):
        values, bits, left = [], [], game.horizon - labels
        # Between exchangeable arms, the blocks with n₁ > n₀ mirror the others.
        for n1 in range(labels // 2 + 1 if game.exchangeable else labels + 1):
            mean0, mean1 = means[0][labels - n1][:, None], means[1][n1][None, :]
            value = np.maximum(left * mean0, left * mean1)
            if after:
                same, more = after[n1], after[n1 + 1] if n1 + 1 < len(after) else after[n1].T
                label0 = _labelled(same[:-1], same[1:], mean0, game.cost)
                label1 = _labelled(more[:, :-1], more[:, 1:], mean1, game.cost)
                second = label1 > label0
                best = np.maximum(label0, label1, out=label0)
                bits.append(np.packbits([(best > value).ravel(), second.ravel()], axis=1))
                np.maximum(value, best, out=value)
            values.append(value)
        if after:
            starts = np.cumsum([0, *(block.shape[1] for block in bits)])
            levels.append(Level(8 * starts, np.concatenate(bits, axis=1)))
        after = values
    return float(after[0][0, 0]), levels[::-1]


def _labelled(failed: np.ndarray, succeeded: np.ndarray, mean: np.ndarray, c: float) -> np.ndarray:
    """m − c + E V′, in place because these arrays are nearly all of the work."""
    value = succeeded - failed
    value *= mean
    value += failed
    value += mean - c
    return value


def _decisions(game: Game, level: Level, labels: int, states: np.ndarray) -> np.ndarray:
    n1, s0, s1 = states
    mirrored = game.exchangeable & (2 * n1 > labels)
    n1, s0, s1 = np.where(mirrored, (labels - n1, s1, s0), states)
    position = level.starts[n1] + s0 * (n1 + 1) + s1
    label, second = (level.bits[:, position >> 3] >> (7 - (position & 7))) & 1
    return np.where(label, second ^ mirrored, STOP)


def reachable(game: Game, levels: list[Level]) -> Graph | None:
    """The few states that the optimal policy can reach, as a graph that starts at node 0.

    Returns each node's arm or `STOP`, and its `[nodes, 2]` successors after a reward of 0 and of 1.
    A node that stops is its own successor. Past `MAX_NODES`, as when labels are free, it is None.
    """
    shape = (len(levels) + 1,) * 3
    states, first = np.zeros((3, 1), int), 0  # rows n₁, s₀, s₁
    arms, successors = [], []
    for labels in range(len(levels) + 1):
        count = states.shape[1]
        if first + count > MAX_NODES:
            return None
        arm = np.full(count, STOP)
        if labels < len(levels):
            arm = _decisions(game, levels[labels], labels, states)
        going = arm != STOP
        (n1, s0, s1), second, reward = states[:, going, None], arm[going, None], np.arange(2)
        children = (n1 + second, s0 + (1 - second) * reward, s1 + second * reward)
        codes, child = np.unique(np.ravel_multi_index(children, shape), return_inverse=True)
        successor = np.repeat(first + np.arange(count), 2).reshape(count, 2)
        successor[going] = first + count + child.reshape(-1, 2)
        arms.append(arm.astype(np.int8))
        successors.append(successor.astype(np.int32))
        states, first = np.array(np.unravel_index(codes, shape)), first + count
    return np.concatenate(arms), np.concatenate(successors)
