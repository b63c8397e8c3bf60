"""This project, through its public sweep, `bw.vmap` or `bw.Agent`, on the native engine."""

import copy
import functools
from typing import Any

import jax
import numpy as np
import xarray as xr

import bwcro_jax as bw
from benchmarks.contenders import Run
from benchmarks.users_policies import POLICIES
from benchmarks.workloads import Workload
from bwcro_jax import envs, policies

xr.Dataset({"x": ("y", [0])}, {"y": [0]})  # xarray imports its optional backends on first use


@functools.cache
def _table(classes: int, features: int) -> bw.Env:
    """Rows whose variance falls from feature to feature, as in a text's components."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(20_000, features)) / np.sqrt(1 + np.arange(features) / 5)
    scores = rows @ random.normal(0, 0.6, (features, classes))
    labels = np.argmax(scores + random.gumbel(size=scores.shape), axis=1)
    table = envs.Classification(features=rows, labels=labels, reveals="class", components=features)
    return table.load()


def sweep(workload: Workload, trials: int, **changes: Any) -> xr.Dataset:
    if workload.policy == "logistic_voi":
        env: Any = _table(workload.arms, workload.dim)
    elif workload.dim:
        env = envs.Linear(arms=workload.arms, dim=workload.dim, noise_var=workload.noise_var)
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
    return bw.run(env=env, trials=trials, progress=False, **keys | changes)


def _mapped(workload: Workload, trials: int, engine: Any = "native") -> Run:
    policy = policies.KINDS[workload.policy]()
    env = {
        "ucb": envs.TwoArmed(gap=0.1),
        "voi": envs.BernoulliPrior(arms=workload.arms),
        "linucb": envs.Linear(),
    }[workload.policy]

    def regret(key: jax.Array) -> jax.Array:
        return bw.rollout(policy, env, key, horizon=workload.horizon, cost=workload.cost).regret

    def regrets(seed: jax.Array) -> jax.Array:
        return bw.vmap(regret, engine=engine)(jax.random.split(jax.random.key(seed), trials))

    compiled = jax.jit(regrets).lower(np.int32(0)).compile()
    return lambda seed: np.asarray(compiled(np.int32(seed)), float)[None]


def _agent(workload: Workload) -> Run:
    """Its world is drawn beforehand, so that only `act` and `learn` are timed."""
    random, arms, steps = np.random.default_rng(0), workload.arms, workload.horizon
    contexts = random.normal(size=(steps, arms, workload.dim)).astype(np.float32)
    contexts /= np.linalg.norm(contexts, axis=2, keepdims=True)
    means = contexts[..., 0].astype(float)
    problem = bw.Problem(arms=arms, dim=workload.dim, rewards="real", noise_var=workload.noise_var)
    fresh = bw.Agent(workload.policy, problem, horizon=steps, cost=workload.cost, engine="native")

    def regrets(seed: int) -> np.ndarray:
        agent, regret = copy.copy(fresh), means.max(axis=1).sum()
        noise = np.random.default_rng(seed).normal(0, workload.noise_var**0.5, steps)
        for step in range(steps):
            decision = agent.act(contexts[step])
            regret -= means[step, decision.action]
            if decision.pay:
                agent.learn(means[step, decision.action] + noise[step])
        return np.array([[regret + workload.cost * agent.labels]])

    return regrets


def prepare(workload: Workload, trials: int, **changes: Any) -> Run:
    if workload.through == "agent":
        return _agent(workload)
    if workload.through == "vmap":
        return _mapped(workload, trials, **changes)
    sweep(workload, trials, horizon=1, **changes)  # the horizon is traced, so this compiles

    def regrets(seed: int) -> np.ndarray:
        return sweep(workload, trials, seed=seed, **changes).regret.values.reshape(-1, trials)

    return regrets
