"""Numba: `prange` over trials, `fastmath`, constant sizes and an inlined generator."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the trials already use every core

import numba
import numpy as np

from benchmarks.contenders import Run, numba_k_armed, numba_linear
from benchmarks.contenders.numba_random import seeded
from benchmarks.workloads import Workload


def prepare(workload: Workload, trials: int) -> Run:
    if workload.dim:
        trial = numba_linear.linear(workload)
    elif workload.policy == "ucb":
        trial = numba_k_armed.ucb(workload)
    else:
        trial = numba_k_armed.stopping_rule(workload)
    return in_parallel(trial, len(workload.means), trials)


def in_parallel(trial: numba_k_armed.Trial, cells: int, trials: int) -> Run:
    @numba.njit("float64[:, :](int64)", parallel=True)
    def regrets(seed: int) -> np.ndarray:
        result = np.empty((cells, trials))
        for index in numba.prange(trials):  # every thread gets every cell, so they end together
            for cell in range(cells):
                result[cell, index] = trial(seeded(seed, index), cell)
        return result

    return regrets
