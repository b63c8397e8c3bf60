"""This project, through its public sweep or `bw.vmap`, on the native engine."""

from typing import Any

import jax
import numpy as np
import xarray as xr

from benchmarks.contenders import Run
from benchmarks.users_policies import POLICIES
from benchmarks.workloads import Workload
from bwcro_jax import envs, policies, rollout, run, vmap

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


def _mapped(workload: Workload, trials: int, engine: Any = "native") -> Run:
    policy = policies.KINDS[workload.policy]()
    env = {
        "ucb": envs.TwoArmed(gap=0.1),
        "voi": envs.BernoulliPrior(arms=workload.arms),
        "linucb": envs.Linear(),
    }[workload.policy]

    def regret(key: jax.Array) -> jax.Array:
        return rollout(policy, env, key, horizon=workload.horizon, cost=workload.cost).regret

    def regrets(seed: jax.Array) -> jax.Array:
        return vmap(regret, engine=engine)(jax.random.split(jax.random.key(seed), trials))

    compiled = jax.jit(regrets).lower(np.int32(0)).compile()
    return lambda seed: np.asarray(compiled(np.int32(seed)), float)[None]


def prepare(workload: Workload, trials: int, **changes: Any) -> Run:
    if workload.mapped:
        return _mapped(workload, trials, **changes)
    sweep(workload, trials, horizon=1, **changes)  # the horizon is traced, so this compiles

    def regrets(seed: int) -> np.ndarray:
        return sweep(workload, trials, seed=seed, **changes).regret.values.reshape(-1, trials)

    return regrets
