"""Times contenders in turn, and checks that they agree."""

import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import Workload

CHECKOUT = Path(__file__).resolve().parents[1]
# Each published package gets an environment of its own, because their pins conflict with ours.
PUBLISHED = {
    "smpybandits": ["SMPyBandits", "scipy<1.12", "numpy<2", "setuptools"],
    "coba": ["coba", "numpy"],
    "reinforced_lib": ["reinforced-lib"],
}


class Entry(NamedTuple):
    contender: str
    workload: Workload
    options: Mapping[str, Any] = {}


@dataclasses.dataclass
class Timing:
    """One entry's runs. `regret` and `variance` are per cell, over the trials of all its runs."""

    trials: int
    steps: int
    compile_seconds: float
    seconds: list[float]
    peak_megabytes: float
    regret: list[float]
    variance: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def nanoseconds(self) -> float:
        """Per trial-step, counting the steps that a committed trial is spared."""
        return 1e9 * self.median / self.steps

    def deviation_from(self, ours: "Timing") -> float:
        """The largest difference in mean regret over the cells, in standard errors.

        If the two agree they have one variance, which the larger sample estimates better.
        """
        counts = np.array([t.trials * len(t.seconds) for t in (self, ours)])
        pooled = counts @ [self.variance, ours.variance] / counts.sum()
        rounding = 1e-6 * np.abs(ours.regret)
        errors = np.sqrt(np.maximum(pooled, 0) * np.sum(1 / counts)) + rounding
        return float(np.max(np.abs(np.subtract(self.regret, ours.regret)) / errors))


def install_published(folder: Path) -> None:
    for name, requirements in PUBLISHED.items():
        subprocess.run([sys.executable, "-m", "venv", folder / name], check=True)
        pip = [str(folder / name / "bin" / "python"), "-m", "pip", "install", "--quiet"]
        if subprocess.run([*pip, *requirements], check=False).returncode:
            print(f"{name} did not install", file=sys.stderr)


def _start(entry: Entry, environments: Path) -> subprocess.Popen[str]:
    own = environments / entry.contender / "bin" / "python"
    arguments = [
        entry.contender,
        json.dumps(dataclasses.asdict(entry.workload)),
        json.dumps(entry.options),
    ]
    # Contenders share one GPU, and none may reuse an earlier compilation.
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    return subprocess.Popen(
        [own.absolute() if own.exists() else sys.executable, "-m", "benchmarks.worker", *arguments],
        cwd=CHECKOUT,
        env=os.environ | settings,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _answer(worker: subprocess.Popen[str], seed: int | None = None) -> dict[str, Any]:
    assert worker.stdin and worker.stdout
    if seed is not None:
        print(seed, file=worker.stdin, flush=True)
    if not (line := worker.stdout.readline()):
        raise RuntimeError(f"a contender failed: {worker.args!r}")
    return json.loads(line)


def _timing(entry: Entry, compile_seconds: float, runs: list[dict[str, Any]]) -> Timing:
    trials = entry.workload.trials[entry.contender]
    mean, square = (np.mean([run[key] for run in runs], axis=0) for key in ("mean", "square"))
    return Timing(
        trials=trials,
        steps=len(mean) * trials * entry.workload.horizon,
        compile_seconds=compile_seconds,
        seconds=[run["seconds"] for run in runs],
        peak_megabytes=runs[-1]["peak_megabytes"],
        regret=mean.tolist(),
        variance=(square - mean**2).tolist(),
    )


def race(entries: Mapping[str, Entry], repeats: int, environments: Path) -> dict[str, Timing]:
    """Compile each entry, then run them in turn `repeats` times. Missing ones are left out."""
    with contextlib.ExitStack() as stack:
        workers, compiles = {}, {}
        for name, entry in entries.items():
            worker = stack.enter_context(_start(entry, environments))
            if "missing" in (ready := _answer(worker)):
                print(f"skipping {name}: {ready['missing']}", file=sys.stderr)
            else:
                workers[name], compiles[name] = worker, ready["compile_seconds"]
        rounds = [
            {name: _answer(workers[name], seed) for name in workers} for seed in range(repeats)
        ]
    return {
        name: _timing(entries[name], compiles[name], [runs[name] for runs in rounds])
        for name in workers
    }
