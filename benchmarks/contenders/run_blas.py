"""Numba over BLAS, with bwcro_jax's square-root update."""

from benchmarks.contenders import Run, run_numba
from benchmarks.contenders.numba_blas import linucb
from benchmarks.workloads import Workload


def prepare(workload: Workload, trials: int) -> Run:
    return run_numba.in_parallel(linucb(workload, square_root=True), 1, trials)
