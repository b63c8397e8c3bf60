"""SMPyBandits' UCB, given the paper's radius. Rewards are drawn ahead, outside its loop."""

import functools

import numpy as np
from SMPyBandits.Policies import UCB

from benchmarks.contenders import Run
from benchmarks.contenders.per_process import on_every_core
from benchmarks.workloads import Workload


class _FixedRadius(UCB):
    scale: float

    def computeAllIndex(self) -> None:
        with np.errstate(divide="ignore"):
            self.index[:] = self.rewards / np.maximum(self.pulls, 1) + self.scale / np.sqrt(
                self.pulls
            )


def _trial(workload: Workload, rng: np.random.Generator) -> float:
    np.random.seed(rng.integers(2**32))
    means, policy = workload.means[0], _FixedRadius(workload.arms)
    policy.scale = workload.unit_radius
    policy.startGame()
    for rewards in (rng.random((workload.horizon, 1)) < means).astype(float).tolist():
        arm = policy.choice()
        policy.getReward(arm, rewards[arm])
    return policy.pulls @ (means.max() - means) + workload.cost * workload.horizon


def prepare(workload: Workload, trials: int) -> Run:
    return on_every_core(functools.partial(_trial, workload), trials)
