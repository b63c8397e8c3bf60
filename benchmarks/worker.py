"""Runs one contender in a process of its own, so that it compiles cold and its memory is its own.

Each line on standard input is a seed to run, and each line on standard output is a JSON answer.
"""

import importlib
import json
import os
import resource
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import Workload


def _peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage starts from the parent's peak
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def serve(contender: str, workload: Workload, options: dict[str, Any]) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # some libraries print as they are imported
    try:
        module = importlib.import_module(f"benchmarks.contenders.run_{contender}")
        began = time.perf_counter()
        run = module.prepare(workload, workload.trials[contender], **options)
    except (ModuleNotFoundError, FileNotFoundError) as error:
        print(json.dumps({"missing": str(error)}), file=answers)
        return
    print(json.dumps({"compile_seconds": time.perf_counter() - began}), file=answers)
    for seed in sys.stdin:
        began = time.perf_counter()
        regrets = run(int(seed))
        answer = {
            "seconds": time.perf_counter() - began,
            "peak_megabytes": _peak_megabytes(),
            "mean": regrets.mean(axis=1).tolist(),
            "square": np.square(regrets).mean(axis=1).tolist(),
        }
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    serve(sys.argv[1], Workload(**json.loads(sys.argv[2])), json.loads(sys.argv[3]))
