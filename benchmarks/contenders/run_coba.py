"""coba's LinUCB. Contexts are drawn ahead, and scaled by 1/σ to give it the paper's prior."""

import functools

import numpy as np
from coba import LinUCBLearner

from benchmarks.contenders import Run
from benchmarks.contenders.per_process import on_every_core
from benchmarks.workloads import Workload


def _trial(workload: Workload, rng: np.random.Generator) -> float:
    normals = rng.normal(size=(workload.horizon + 1, workload.arms, workload.dim))
    unit = normals / np.linalg.norm(normals, axis=-1, keepdims=True)
    means, deviation = unit[1:] @ unit[0, 0], workload.noise_var**0.5
    rewards = means + deviation * rng.normal(size=(workload.horizon, 1))
    learner, alphas, arms = LinUCBLearner(features=["a"]), np.sqrt(workload.betas[1:]), []
    for t, actions in enumerate((unit[1:] / deviation).tolist()):
        learner._alpha = alphas[t]  # it has no schedule of its own
        action, probability = learner.predict(None, actions)
        arms.append(actions.index(action))
        learner.learn(None, action, rewards[t, arms[-1]], probability)
    played = means[np.arange(workload.horizon), arms]
    return np.sum(means.max(axis=1) - played) + workload.cost * workload.horizon


def prepare(workload: Workload, trials: int) -> Run:
    return on_every_core(functools.partial(_trial, workload), trials)
