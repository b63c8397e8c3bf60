"""LinUCB for wide contexts, in float32: BLAS for the products, and one loop for the update."""

import math

import numba
import numpy as np

from benchmarks.contenders.numba_k_armed import Trial, compiled
from benchmarks.contenders.numba_random import inlined, normal
from benchmarks.workloads import Workload


def linucb(workload: Workload, square_root: bool) -> Trial:
    """`matrix` is the transpose of bwcro_jax's root of Σ⁻¹, or else Σ⁻¹ by Sherman–Morrison."""
    arms, dim, horizon, cost = workload.arms, workload.dim, workload.horizon, workload.cost
    noise_var, betas = workload.noise_var, workload.betas
    prior = np.float32(noise_var ** (-0.5 if square_root else -1))

    @inlined
    def dot(left: np.ndarray, right: np.ndarray) -> np.float32:
        total = np.float32(0)
        for i in range(dim):
            total += left[i] * right[i]
        return total

    @inlined
    def fill_with_unit_rows(state: np.uint64, rows: np.ndarray) -> np.uint64:
        for row in rows:
            for i in range(dim):
                state, row[i] = normal(state)
            inverse_length = np.float32(1 / math.sqrt(dot(row, row)))
            for i in range(dim):
                row[i] *= inverse_length
        return state

    @compiled
    def trial(state: np.uint64, cell: int) -> float:
        truth, weights = np.empty((1, dim), np.float32), np.zeros(dim, np.float32)
        contexts, products = np.empty((arms, dim), np.float32), np.empty((arms, dim), np.float32)
        matrix, direction = prior * np.eye(dim, dtype=np.float32), np.empty(dim, np.float32)
        residual = np.zeros((dim, dim), np.float32)
        state, regret = fill_with_unit_rows(state, truth), 0.0
        for t in range(1, horizon + 1):
            state = fill_with_unit_rows(state, contexts)
            for other in range(arms):  # one `gemm` is slower: for so few rows it mostly packs
                np.dot(matrix, contexts[other], products[other])
            arm, top, best, inflation = 0, -1e30, -1e30, 1.0
            for other in range(arms):
                variance = dot(products[other], products[other] if square_root else contexts[other])
                upper = dot(contexts[other], weights) + math.sqrt(betas[t] * variance)
                if upper > top:
                    arm, top, inflation = other, upper, 1 + variance
                best = max(best, dot(contexts[other], truth[0]))
            mean, played = dot(contexts[arm], truth[0]), products[arm]
            regret += best - mean
            state, noise = normal(state)
            error = mean + math.sqrt(noise_var) * noise - dot(contexts[arm], weights)
            if square_root:
                np.dot(played, matrix, direction)
                _update_root(matrix, residual, played, direction, inflation + math.sqrt(inflation))
            else:
                direction[:] = played
                _update_inverse(matrix, direction, inflation)
            step = np.float32(error / inflation)
            for i in range(dim):
                weights[i] += step * direction[i]
        return regret + cost * horizon

    return trial


@numba.njit(fastmath={"contract"})  # to reorder would cancel the residual
def _update_root(
    root: np.ndarray, residual: np.ndarray, left: np.ndarray, right: np.ndarray, divisor: float
) -> None:
    for i in range(len(left)):
        shrink, row, rest = np.float32(left[i] / divisor), root[i], residual[i]
        for j in range(len(right)):
            old, change = row[j], rest[j] - shrink * right[j]
            row[j] = new = old + change
            rest[j] = change - (new - old)


@compiled
def _update_inverse(inverse: np.ndarray, gain: np.ndarray, divisor: float) -> None:
    for i in range(len(gain)):
        shrink, row = np.float32(gain[i] / divisor), inverse[i]
        for j in range(len(gain)):
            row[j] -= shrink * gain[j]
