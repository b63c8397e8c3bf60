"""Backward induction over the counts of two Bernoulli arms, on the host in float64.

An unlabelled step teaches nothing, so labels come first and the counts alone are the state. A
*block* holds the states with n₀ and n₁ labels, indexed by the two arms' successes, and a *level*
holds the blocks with the same n₀ + n₁.
"""

from typing import NamedTuple

import numpy as np

from bwcro_jax.policies.numerics.game import Game

STOP = -1
KEEP = -2  # stop, and play arm 0; KEEP − 1 plays arm 1
MAX_NODES = 4**12
Graph = tuple[np.ndarray, np.ndarray]


class Level(NamedTuple):
    """Two bits a state: whether to label, and whether arm 1. Block n₁ starts at `starts[n₁]`."""

    starts: np.ndarray
    bits: np.ndarray


def induct(game: Game, cap: int) -> tuple[float, list[Level]]:
    """The best expected net reward with at most `cap` labels, and the decisions of each level."""
    means = [game.means(arm, cap) for arm in range(2)]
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
                label0 = _labelled(same[:-1], same[1:], mean0, game)
                label1 = _labelled(more[:, :-1], more[:, 1:], mean1, game)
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


def _labelled(
    failed: np.ndarray, succeeded: np.ndarray, mean: np.ndarray, game: Game
) -> np.ndarray:
    """m − c + E V′, in place because these arrays are nearly all of the work."""
    value = succeeded - failed
    value *= game.flip + (1 - 2 * game.flip) * mean
    value += failed
    value += mean - game.cost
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
    Under `flip` the counts do not show which arm leads, so a node stops with `KEEP` but for a tie.
    """
    shape = (len(levels) + 1,) * 3
    states, first = np.zeros((3, 1), int), 0  # rows n₁, s₀, s₁
    arms, successors = [], []
    means = [np.concatenate(game.means(arm, len(levels))) for arm in range(2)]
    for labels in range(len(levels) + 1):
        count = states.shape[1]
        if first + count > MAX_NODES:
            return None
        arm = np.full(count, STOP)
        if labels < len(levels):
            arm = _decisions(game, levels[labels], labels, states)
        going = arm != STOP
        if game.flip:
            n, ones = np.array([labels - states[0], states[0]]), states[1:]
            lead = np.subtract(*map(np.take, means, n * (n + 1) // 2 + ones))
            arm = np.where(going | (np.abs(lead) < 1e-12), arm, KEEP - (lead < 0))
        (n1, s0, s1), second, reward = states[:, going, None], arm[going, None], np.arange(2)
        children = (n1 + second, s0 + (1 - second) * reward, s1 + second * reward)
        codes, child = np.unique(np.ravel_multi_index(children, shape), return_inverse=True)
        successor = np.repeat(first + np.arange(count), 2).reshape(count, 2)
        successor[going] = first + count + child.reshape(-1, 2)
        arms.append(arm.astype(np.int8))
        successors.append(successor.astype(np.int32))
        states, first = np.array(np.unravel_index(codes, shape)), first + count
    return np.concatenate(arms), np.concatenate(successors)
