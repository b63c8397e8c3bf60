"""The benchmark's contenders simulate the same thing, and it notices when one does not."""

import dataclasses
import importlib

import numpy as np
import pytest

import bwcro_jax as bw
from benchmarks import race, report
from benchmarks.users_policies import MaxWidth
from benchmarks.workloads import Workload


def timing(regrets):
    moments = regrets.mean(axis=1).tolist(), regrets.var(axis=1).tolist()
    return race.Timing(regrets.shape[1], 1, 0.0, [1.0], 0.0, *moments)


def run(contender, workload):
    module = importlib.import_module(f"benchmarks.contenders.run_{contender}")
    return timing(module.prepare(workload, 256)(0))


@pytest.mark.parametrize(
    "workload",
    [
        Workload("ucb", 2, 1000, {}, {}),
        pytest.param(Workload("linear_dmr", 3, 300, {}, {}, dim=3), marks=pytest.mark.slow),
    ],
    ids=lambda workload: workload.policy,
)
def test_textbook_jax_agrees_and_another_cost_does_not(workload):
    textbook = run("textbook", workload)
    assert textbook.deviation_from(run("bwcro_jax", workload)) < report.AGREEMENT
    dearer = dataclasses.replace(workload, cost=1.5)
    assert textbook.deviation_from(run("bwcro_jax", dearer)) > report.AGREEMENT


class Opinionated(MaxWidth):
    """With no prior mean all arms tie on the first step, and rounding picks one."""

    def init(self, problem):
        sigma, moments, labels = super().init(problem)
        return sigma, moments + 0.01, labels


@pytest.mark.slow
def test_a_users_max_width_rule_buys_the_same_labels_on_both_engines():
    keys = {"env": bw.envs.Linear(arms=5, dim=5), "horizon": 300, "cost": 1, "trials": 64}
    native, xla = (bw.run(policies=Opinionated(), engine=e, **keys) for e in ("native", "xla"))
    same = (native.labels == xla.labels) & (abs(native.regret - xla.regret) < 1e-3)
    assert same.mean() > 0.9  # a near-tie may fall either way
    assert 5 < native.labels.min() < native.labels.max() < 150


@pytest.mark.slow
def test_a_users_max_width_rule_is_linear_dmr():
    plain, built_in = (
        Workload(name, 5, 300, {}, {}, dim=5) for name in ("max_width", "linear_dmr")
    )
    assert run("bwcro_jax", plain).deviation_from(run("bwcro_jax", built_in)) < report.AGREEMENT


@pytest.mark.slow
def test_a_missing_contender_is_skipped_by_name(tmp_path, capsys):
    workload = Workload("ucb", 2, 10, {"absent": 1, "textbook": 4}, {})
    entries = {name: race.Entry(name, workload) for name in workload.trials}
    timings = race.race(entries, 2, tmp_path)
    assert "skipping absent" in capsys.readouterr().err
    assert list(timings) == ["textbook"]
    assert len(timings["textbook"].seconds) == 2
    np.testing.assert_allclose(timings["textbook"].regret, 10.5, atol=0.3)
