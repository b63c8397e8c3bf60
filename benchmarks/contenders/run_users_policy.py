"""A user's own UCB, through the public sweep."""

from benchmarks.contenders import Run, run_bwcro_jax
from benchmarks.users_policies import PlainUCB
from benchmarks.workloads import Workload


def prepare(workload: Workload, trials: int) -> Run:
    return run_bwcro_jax.prepare(workload, trials, policies=PlainUCB())
