"""The benchmark's contenders simulate the same thing, and it notices when one does not."""

import dataclasses
import importlib

import numpy as np
import pytest

from benchmarks import race, report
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


@pytest.mark.slow
def test_a_missing_contender_is_skipped_by_name(tmp_path, capsys):
    workload = Workload("ucb", 2, 10, {"absent": 1, "textbook": 4}, {})
    entries = {name: race.Entry(name, workload) for name in workload.trials}
    timings = race.race(entries, 2, tmp_path)
    assert "skipping absent" in capsys.readouterr().err
    assert list(timings) == ["textbook"]
    assert len(timings["textbook"].seconds) == 2
    np.testing.assert_allclose(timings["textbook"].regret, 10.5, atol=0.3)
