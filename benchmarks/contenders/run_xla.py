"""The same sweep on the xla engine."""

from benchmarks.contenders import Run, run_bwcro_jax
from benchmarks.workloads import Workload


def prepare(workload: Workload, trials: int) -> Run:
    return run_bwcro_jax.prepare(workload, trials, engine="xla")
