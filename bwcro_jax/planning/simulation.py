"""Runs each way of labelling on arms drawn from the user's belief."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array

from bwcro_jax.core import Count, Obs, Policy, Problem
from bwcro_jax.envs.k_armed import FixedMeans
from bwcro_jax.planning.question import Question
from bwcro_jax.policies import VoI
from bwcro_jax.policies.k_armed.bayesian import BayesianPolicy
from bwcro_jax.policies.numerics.arm_stats import ArmStats
from bwcro_jax.stats.intervals import mean_interval
from bwcro_jax.sweep.run import run

# Telling voi other prices traces what fewer or more labels would earn.
_THRIFTS = [64.0, 16.0, 4.0, 2.0, 1.0, 1 / 2, 1 / 4, 1 / 16]
_BATCH_SIZES = 12
_WORK = 4e7  # trials times arms times the longest run of labels
_TRIALS = (256, 20_000)
# Labelling everything never stops, so it is followed for this many steps times arms.
_LONGEST_FOLLOWED = 200_000


class Believed(FixedMeans):
    """Each trial draws arm i's Bernoulli mean from Beta(a[i], b[i])."""

    a: np.ndarray
    b: np.ndarray

    def problem(self) -> Problem:
        return Problem(arms=len(self.a))

    def init(self, key: Array, cost: Array, horizon: Array) -> Array:
        return jax.random.beta(key, self.a, self.b)


class Batch(BayesianPolicy):
    """Label every arm `each` times, in turn, and then play the best: a classical A/B test."""

    each: Count

    def step(self, state: ArmStats, key: Array, obs: Obs) -> tuple[ArmStats, Array, Array]:
        fewest = jnp.min(state.count)
        label = fewest < self.each
        action = jnp.where(label, obs.argmax(state.count == fewest), self.greedy(state, obs))
        return state, action, label


def _batch_sizes(question: Question) -> list[int]:
    most = question.most_labels // question.arms
    sizes = np.geomspace(max(most / 300, 1), max(most, 4), _BATCH_SIZES).round().astype(int)
    return [0, *np.unique(sizes[sizes * question.arms <= question.horizon]).tolist()]


def affordable_trials(work: float) -> int:
    """As many as run in a few seconds, when each takes up to `work` steps times arms."""
    return int(np.clip(_WORK / work // 128 * 128, *_TRIALS))


def simulate(question: Question, trials: int, seed: int) -> pd.DataFrame:
    """One row for each way of labelling. See `Plan.table`."""
    belief, arms, horizon = question.belief, question.arms, question.horizon
    a, b = question.posterior

    def sweep(policy: Policy[Any], horizon: int, trials: int) -> xr.Dataset:
        return run(
            env=Believed(a=a, b=b),
            policies=policy,
            horizon=horizon,
            cost=question.cost,
            trials=trials,
            seed=seed,
            curve_points=1,
            progress=False,
        ).isel(policy=0, drop=True)

    sizes: Any = _batch_sizes(question)
    thrifts: Any = _THRIFTS
    batches = sweep(Batch(each=sizes, **belief), horizon, trials)
    adaptive = sweep(VoI(thrift=thrifts, **belief), horizon, trials)
    # voi at its best with free labels, charged for one on every step. Mistakes after `followed`
    # steps are left out, which can only flatter it.
    followed = min(horizon, _LONGEST_FOLLOWED // arms)
    free = sweep(
        VoI(thrift=0.0, **belief), followed, min(trials, affordable_trials(arms * followed / 4))
    )
    unlabelled = batches.regret.sel(each=0, drop=True)

    def money(name: str, rewards: xr.DataArray) -> dict[str, float]:
        found = mean_interval(question.reward_value * rewards, 0.95)
        return {name: float(found["mean"]), f"{name}_margin": float(found["high"] - found["mean"])}

    def row(way: str, setting: float, outcome: xr.Dataset) -> dict[str, Any]:
        low, high = np.quantile(outcome.labels, [0.05, 0.95], method="nearest")
        labels = {"labels": float(outcome.labels.mean()), "labels_low": low, "labels_high": high}
        gain = money("gain", unlabelled - outcome.regret)
        return {"way": way, "setting": setting} | labels | gain | money("loss", outcome.regret)

    rows = [row("batch" if n else "nothing", n, batches.sel(each=n)) for n in sizes]
    rows += [row("voi", thrift, adaptive.sel(thrift=thrift)) for thrift in thrifts]
    # Its trials are fewer, so it is compared by its mean and not trial by trial.
    loss = money("loss", free.action_regret.astype(float) + horizon * question.cost)
    rows.append(
        {"way": "everything", "setting": 0}
        | dict.fromkeys(("labels", "labels_low", "labels_high"), horizon)
        | {"gain": rows[0]["loss"] - loss["loss"]}
        | {"gain_margin": math.hypot(rows[0]["loss_margin"], loss["loss_margin"])}
        | loss
    )
    return pd.DataFrame(rows)
