"""Trials that hold large matrices: each has a tile to itself, and a few share out the cores."""

import numpy as np
import pytest
import xarray as xr

import bwcro_jax as bw
from bwcro_jax.compiler import cpu
from tests.agent.test_replays_traces import decisions_of, feed
from tests.marks import slow_except
from tests.policies.classifiers.tables import softmax_rows

KINDS = slow_except(["linear_voi", "linucb", "linear_dmr", "logistic_voi", "margin"], "linear_voi")


def setting(kind):
    env = bw.envs.Linear(arms=3, dim=67)
    if kind in ("logistic_voi", "margin"):
        rows, classes = softmax_rows(400, 66, 3, scale=8)[:2]
        env = bw.envs.Classification(features=rows, labels=classes, reveals="class").load()
    return {"env": env, "horizon": 200, "cost": 0.03}


def test_two_trials_go_to_two_cores(ran):
    for dim in (67, 20):
        env = bw.envs.Linear(arms=3, dim=dim)
        bw.run(env=env, policies="linear_voi", horizon=1, cost=1, trials=2, workers=2)
    assert [job.lanes for job in ran] == [1, 1, 2]


@pytest.mark.parametrize("kind", KINDS)
def test_a_sweep_is_the_same_with_a_trial_in_each_lane(kind, monkeypatch, ran):
    within = bw.run(policies=kind, trials=5, **setting(kind))
    monkeypatch.setattr(cpu, "_WIDE_MATRIX", 1000)
    xr.testing.assert_equal(bw.run(policies=kind, trials=5, **setting(kind)), within)
    assert ran[0].size.wide and not ran[-1].size.wide
    assert len(np.unique(within.regret)) > 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear_voi", "linear_dmr"])
def test_an_agent_repeats_a_trace(kind):
    options = setting(kind)
    env = options.pop("env")
    steps = bw.trace(kind, env, **options)
    assert feed(bw.Agent(kind, env, **options), steps, 200) == decisions_of(steps)
    assert 0 < steps.label.sum() < 200
