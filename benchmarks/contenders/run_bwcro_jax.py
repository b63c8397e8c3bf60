"""This project, through its public sweep, on the native engine."""

from typing import Any

import numpy as np
import xarray as xr

from benchmarks.contenders import Run
from benchmarks.users_policies import POLICIES
from benchmarks.workloads import Workload
from bwcro_jax import envs, run

xr.Dataset({"x": ("y", [0])}, {"y": [0]})  # xarray imports its optional backends on first use


def sweep(workload: Workload, trials: int, **changes: Any) -> xr.Dataset:
    if workload.dim:
        env: Any = envs.Linear(arms=workload.arms, dim=workload.dim, noise_var=workload.noise_var)
    elif workload.gaps:
        env = {"kind": "two_armed", "gap": workload.gaps}
    else:
        env = envs.Bernoulli(means=workload.means[0])
    keys: dict[str, Any] = {
        "policies": POLICIES.get(workload.policy, workload.policy),
        "engine": "native",
        "horizon": workload.horizon,
        "cost": workload.cost,
    }
    return run(env=env, trials=trials, progress=False, **keys | changes)


def prepare(workload: Workload, trials: int, **changes: Any) -> Run:
    sweep(workload, trials, horizon=1, **changes)  # the horizon is traced, so this compiles

    def regrets(seed: int) -> np.ndarray:
        return sweep(workload, trials, seed=seed, **changes).regret.values.reshape(-1, trials)

    return regrets
