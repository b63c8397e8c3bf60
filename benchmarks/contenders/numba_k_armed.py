"""Scalar loops for one k-armed trial. Only the played arm's bounds are refreshed."""

import math
from collections.abc import Callable

import numba
import numpy as np

from benchmarks.contenders.numba_random import uniform
from benchmarks.workloads import Workload

# From a generator's state and a cell to the trial's regret. Sizes are compiled in as constants.
Trial = Callable[[np.uint64, int], float]
compiled = numba.njit(fastmath=True, error_model="numpy")
_UNKNOWN = 1e30  # fastmath assumes that there are no infinities


def ucb(workload: Workload) -> Trial:
    arms, horizon, scale, cost = (
        workload.arms,
        workload.horizon,
        workload.unit_radius,
        workload.cost,
    )
    all_means = workload.means

    @compiled
    def trial(state: np.uint64, cell: int) -> float:
        state, u = uniform(state)
        means = np.roll(all_means[cell], int(u * arms))  # so that ties favour no arm
        counts, totals, upper = np.zeros(arms), np.zeros(arms), np.full(arms, _UNKNOWN)
        for _ in range(horizon):
            arm, top = np.uint64(0), upper[0]
            for other in range(1, arms):
                if upper[other] > top:
                    arm, top = np.uint64(other), upper[other]
            state, u = uniform(state)
            n, total = counts[arm] + 1, totals[arm] + (u < means[arm])
            counts[arm], totals[arm], upper[arm] = n, total, (total + scale * math.sqrt(n)) / n
        return np.sum(counts * (means.max() - means)) + cost * horizon

    return trial


def stopping_rule(workload: Workload) -> Trial:
    """Two-armed WiW or DMR, which leaves its loop on commitment."""
    horizon, scale, cost = workload.horizon, workload.unit_radius, workload.cost
    width, is_dmr = (4 * cost * scale**2 / horizon) ** (1 / 3), workload.policy == "dmr"
    all_means = workload.means

    @compiled
    def trial(state: np.uint64, cell: int) -> float:
        state, u = uniform(state)
        means = np.roll(all_means[cell], int(u * 2))
        counts, totals = np.zeros(2), np.zeros(2)
        upper, lower = np.full(2, _UNKNOWN), np.full(2, -_UNKNOWN)
        holdout = 0
        for t in range(1, horizon + 1):
            holdout = int(lower[1] > lower[0])
            if upper[1 - holdout] - lower[holdout] <= width:
                break
            arm = holdout if counts[holdout] < counts[1 - holdout] else 1 - holdout
            n = counts[arm] + 1
            radius = scale / math.sqrt(n)
            if is_dmr and (horizon - t) * ((upper[arm] - lower[arm]) / 2 - radius) <= cost:
                break
            state, u = uniform(state)
            total = totals[arm] + (u < means[arm])
            counts[arm], totals[arm] = n, total
            upper[arm], lower[arm] = total / n + radius, total / n - radius
        labels = counts.sum()
        counts[holdout] += horizon - labels
        return np.sum(counts * (means.max() - means)) + cost * labels

    return trial
