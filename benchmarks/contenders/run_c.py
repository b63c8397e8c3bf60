"""The vectorised C loop of `ucb.c`, built for this machine with OpenMP."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.contenders import Run
from benchmarks.workloads import Workload

_FLAGS = "-O3 -march=native -ffast-math -fopenmp -shared -fPIC".split()


def prepare(workload: Workload, trials: int) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "ucb.so")
        subprocess.run(
            ["cc", *_FLAGS, Path(__file__).with_name("ucb.c"), "-o", library], check=True
        )
        ucb = ctypes.CDLL(str(library)).ucb
    ucb.argtypes = [*[ctypes.c_int] * 3, *[ctypes.c_float] * 3, np.ctypeslib.ndpointer(np.float32)]
    worse, better = workload.means[0]

    def regrets(seed: int) -> np.ndarray:
        pulls = np.empty((1, trials), np.float32)
        ucb(seed, trials, workload.horizon, workload.unit_radius, worse, better, pulls)
        return pulls.astype(float) * (better - worse) + workload.cost * workload.horizon

    return regrets
