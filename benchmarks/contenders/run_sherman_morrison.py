"""Numba over BLAS, with the plain Sherman–Morrison update."""

from benchmarks.contenders import Run, run_numba
from benchmarks.contenders.numba_blas import linucb
from benchmarks.workloads import Workload


def prepare(workload: Workload, trials: int) -> Run:
    return run_numba.in_parallel(linucb(workload, square_root=False), 1, trials)
