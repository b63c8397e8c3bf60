import functools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pytest import approx

import bwcro_jax as bw
from bwcro_jax import InputError, stats
from bwcro_jax.stats.tables import trial_table
from tests.stats.handmade import (
    T_1,
    T_2,
    handmade,
    replayed,
    two_gaps,
    with_metrics,
    with_two_own_axes,
)

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan


def row(table, key="a"):
    return table.loc[key].tolist()


def test_the_interval_is_students():
    se = 2 / 3**0.5
    expected = [3, 5, se, 5 - T_2 * se, 5 + T_2 * se]
    assert row(stats.summary(two_gaps(), "regret"), ("a", 0.2)) == approx(expected, abs=1e-3)


def test_confidence_sets_the_level():
    # With one degree of freedom the 75% point is 1.
    assert row(stats.summary(handmade([[1, 3]]), "regret", confidence=0.5))[-2:] == approx([1, 3])


def test_unfinished_trials_do_not_count():
    table = stats.summary(handmade([[1, NAN, 3], [NAN, 4, NAN], [NAN] * 3]), "regret")
    assert row(table, "a") == approx([2, 2, 1, 2 - T_1, 2 + T_1], abs=1e-3)
    assert row(table, "b") == approx([1, 4, NAN, NAN, NAN], nan_ok=True)
    assert row(table, "c") == approx([0, NAN, NAN, NAN, NAN], nan_ok=True)


@pytest.mark.parametrize("dtype", [bool, float])
@pytest.mark.parametrize(
    ("hits", "ends"), [(0, [0, 0.2775]), (8, [0.4902, 0.9433]), (10, [0.7225, 1])]
)
def test_a_proportion_gets_wilsons_interval(hits, ends, dtype):
    results = handmade([[1] * 10], ended_on_best=[(np.arange(10) < hits).astype(dtype)])
    _, share, _, low, high = row(stats.summary(results, "ended_on_best", per_step=True))
    assert [share, low, high] == approx([hits / 10, *ends], abs=1e-4)


def test_per_step_divides_by_the_horizon_or_by_the_steps_replayed():
    results = handmade([[[2, 4], [20, 20]]], axes={"horizon": [10, 100]})
    assert stats.summary(results, per_step=True).regret.tolist() == approx([0.3, 0.2])
    table = stats.summary(replayed(), per_step=True)
    assert table.reward.tolist() == [0.5, 0.25]
    assert table.steps.tolist() == [9, 2]
    assert "regret" not in table


def test_selections_take_lists_rounded_floats_and_xarrays_own():
    results = two_gaps().assign_coords(gap=[1 / 3, 0.1 + 0.2])
    assert stats.summary(results, gap=0.3, policy=["b", "a"], cost=0.5).regret.tolist() == [5, 5]
    assert stats.summary(results, gap=0.333333).regret.tolist() == [2, 3]
    assert stats.summary(results.sel(policy="b", trial=2)).regret.tolist() == [4, 6]


def test_axes_may_be_called_a_and_b():
    results = two_gaps().rename(gap="a")
    assert stats.paired(results, "a", "b", a=0.1).difference.item() == -1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: stats.summary(r, gaps=0.1), "unknown axis 'gaps'; did you mean 'gap'"),
        (lambda r: stats.summary(r, gap=0.11), "gap = 0.11 was not run; choose from 0.1, 0.2"),
        (lambda r: stats.summary(r, gap=NAN), "gap = nan was not run"),
        (lambda r: stats.summary(r, gap="wide"), "should be a number"),
        (lambda r: stats.summary(r, gap=[]), "empty list"),
        (lambda r: stats.summary(r, cost=2), "cost = 2 was not run"),
        (lambda r: stats.summary(r, "regrets"), "did you mean 'regret'"),
        (lambda r: stats.summary(r, confidence=95), "confidence = 95"),
        (lambda r: stats.summary(r.regret), "should be a Dataset"),
        (lambda r: stats.summary(replayed(), "regret"), "a replayed log has no regret"),
        (lambda r: stats.paired(r, "a", "z"), "unknown policy 'z'; choose from a, b"),
        (lambda r: stats.paired(r, "a", "a"), "on both sides"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(InputError, match=message):
        call(two_gaps())


def test_the_text_table_is_aligned_by_cell():
    assert stats.table_text(two_gaps(), "regret").splitlines() == [
        "gap  policy       regret",
        "0.1  a       2.00 ± 2.48",
        "0.1  b       3.00 ± 2.48",
        "0.2  a       5.00 ± 4.97",
        "0.2  b       5.00 ± 2.48",
        "Means over 3 trials, ± a 95% interval.",
    ]


def test_the_text_table_counts_trials_when_some_are_missing():
    assert stats.table_text(handmade([[100, 102], [7, NAN], [NAN] * 2]), "regret").splitlines() == [
        "policy  trials          regret",
        "a            2  101.00 ± 12.71",
        "b            1    7.00",
        "c            0       -",
        "Means over up to 2 trials, ± a 95% interval.",
    ]


def test_the_text_table_is_bounded_and_ends_on_a_whole_cell():
    results = handmade(np.arange(3000).reshape(3, 500, 2), axes={"gap": range(500)})
    lines = stats.table_text(results).splitlines()
    assert len(lines) == 1 + 39 + 2
    assert "1,461 more" in lines[-2]


def test_reading_results_does_not_import_jax():
    modules = "sys, bwcro_jax.cli, bwcro_jax.plots.panels, bwcro_jax.sweep.store"
    subprocess.run(
        [sys.executable, "-c", f"import {modules}; sys.exit('jax' in sys.modules)"], check=True
    )


def test_quantiles_interpolate_between_the_finished_trials():
    table = stats.quantiles(handmade([[4, 0, NAN, 2, 10], [NAN] * 5]), levels=[0, 0.5, 0.9])
    assert table.columns.tolist() == ["trials", "0%", "50%", "90%"]
    assert row(table) == approx([4, 0, 3, 8.2])
    assert row(table, "b") == approx([0, NAN, NAN, NAN], nan_ok=True)
    for levels in ([95], [], 0.5):
        with pytest.raises(InputError, match="from 0 to 1"):
            stats.quantiles(two_gaps(), levels=levels)


def test_a_summary_has_the_metrics_that_are_one_number():
    table = stats.summary(with_metrics())
    assert table.index.names == ["policy", "env"]
    assert table.trials.tolist() == [3] * 4
    assert table.score.tolist() == approx([NAN, NAN, 30, 50], nan_ok=True)
    assert not table.filter(regex="pulls|final_arm|curve").columns.size
    assert stats.summary(with_metrics(), ["score", "regret"]).trials.tolist() == [3] * 4


def test_a_metrics_own_dimension_joins_the_index_and_can_be_selected():
    table = stats.summary(with_metrics(), "pulls", policy="a")
    assert table.pulls.loc["a", "calm"].to_dict() == {0: 2, 1: 8}
    chosen = stats.quantiles(with_metrics(), "pulls", arm=1, env="wild", policy="a")
    assert chosen["50%"].to_dict() == {("a", "wild", 1): 5}
    lines = stats.table_text(with_metrics(), "pulls").splitlines()
    assert [line.split()[:5] for line in lines[3:5]] == [
        ["calm", "1", "a", "3", "8.00"],
        ["calm", "1", "b", "0", "-"],
    ]


def test_per_step_takes_the_horizon_where_an_environment_is_no_replay():
    results = handmade([[[5], [5]]], axes={"env": ["log", "made"]})
    results["steps"] = results.regret.copy(data=[[[5], [NAN]]])
    assert stats.summary(results, "reward", per_step=True).reward.tolist() == [1, 0.5]


NAMED_ARMS_SPEC = """
horizon = 4
cost = 1
trials = 5
keep = ["arm_counts"]
policies = { fixed = { kind = "tests.own_parts:FixedArm", arm = [0, 1] } }
env.rated = { kind = "scores", path = "ratings.csv", header = true }
env.coins = { kind = "bernoulli", means = [0.1, 0.2, 0.3] }
"""


def named_arms():
    final = [[[1, 1, 1, 0], [2, 2, np.nan, 0]], [[np.nan] * 4, [1, 1, 1, 1]]]
    values = (("policy", "env", "trial"), final)
    names = (("env", "arm"), np.array([["small", "=large"], ["", ""]], object))
    coords = {"policy": ["b", "a"], "env": ["rated", "coins"], "trial": range(4), "arm_name": names}
    return xr.Dataset({"labels": values, "final_arm": values}, coords)


def test_choices_count_finished_trials_by_name_or_number():
    table = stats.choices(named_arms())
    assert list(table.share.items()) == [
        (("b", "rated", "=large"), 0.75),
        (("b", "rated", "small"), 0.25),
        (("b", "coins", "2"), 2 / 3),
        (("b", "coins", "0"), 1 / 3),
        (("a", "coins", "1"), 1.0),
    ]
    assert table.trials.tolist() == [4, 4, 3, 3, 4]
    np.testing.assert_allclose(table.iloc[0, 2:], [0.3006, 0.9544], atol=1e-4)
    assert len(stats.choices(named_arms(), env="rated")) == 2
    assert trial_table(named_arms()).arm_name.tolist()[2:6] == ["=large", "small", "2", "2"]
    usual = [
        line.split("  ")[-1].strip() for line in stats.table_text(named_arms()).splitlines()[1:5]
    ]
    assert usual == ["=large (75.0%)", "-", "2 (66.7%)", "1 (100.0%)"]


def test_names_of_only_some_arms_are_refused():
    with pytest.raises(InputError, match="only some arms"):
        stats.choices(named_arms().isel(arm=1))


def test_a_sweep_stores_the_names_and_the_commands_print_them(tmp_path, bwcro):
    (tmp_path / "ratings.csv").write_text("item,007,größer\nq1,0,1\nq2,0.5,\n", "utf-8")
    (tmp_path / "spec.toml").write_text(NAMED_ARMS_SPEC)
    status, text, errors = bwcro("sweep", tmp_path / "spec.toml", "--out", tmp_path / "out")
    assert status == 0, errors
    assert "  0.0%  007 (100.0%)" in text and "100.0%  größer (100.0%)" in text
    results = bw.load(tmp_path / "out")
    assert results.arm_name.values.tolist() == [["007", "größer", ""], ["", "", ""]]
    bwcro("table", tmp_path / "out", "--variable", "final_arm", "--csv", tmp_path / "t.csv")
    assert pd.read_csv(tmp_path / "t.csv", dtype=str).choice.tolist() == ["007", "größer", "0", "1"]


distinct = functools.partial(stats.summary, distinct=True)


@pytest.mark.parametrize("stated", [True, False])
def test_tables_have_a_row_for_each_setting_that_was_run(stated):
    results = with_two_own_axes(stated)
    lines = stats.table_text(results, ["regret", "labels"]).splitlines()
    assert [" ".join(line.split()) for line in lines[:7]] == [
        "gap policy lead mode regret labels",
        "0.1 a 1 - 2.0 ± 2.5 2.0 ± 2.5",
        "0.1 a 2000000 - 8.0 ± 2.5 8.0 ± 2.5",
        "0.1 b - x 3.0 ± 2.5 3.0 ± 2.5",
        "0.1 b - y 20.0 ± 2.5 20.0 ± 2.5",
        "0.1 c - - 30.0 ± 2.5 30.0 ± 2.5",
        "0.2 a 1 - 12.0 ± 2.5 12.0 ± 2.5",
    ]
    assert distinct(results).loc["b", 0.2].regret.tolist() == [13, 30]
    assert distinct(results, policy="c").regret.to_dict() == {("c", 0.1): 30, ("c", 0.2): 40}
    assert distinct(results, lead=1).loc["c"].index.get_level_values("lead").isna().all()
    results["final_arm"] = 0 * results.labels
    needed = functools.partial(stats.trials_needed, results, 1)
    tables = [functools.partial(f, results) for f in (stats.quantiles, stats.choices, trial_table)]
    assert [len(table(distinct=True)) for table in (needed, *tables)] == [10, 10, 10, 30]
    assert [len(table()) for table in (needed, *tables)] == [24, 24, 24, 72]
    assert stats.summary(results).regret["c", 0.2, 1, "y"] == 40


def test_an_axis_that_made_no_difference_stays_if_it_is_known_to_have_been_run():
    results = handmade(np.ones((2, 2, 3)), axes={"lead": [1, 2]})
    assert len(distinct(results.assign_attrs(axes='{"a": ["lead"], "b": []}'))) == 3
    assert len(distinct(results.assign_attrs(spec='{"env": {"lead": [1, 2]}}'))) == 4
    assert len(distinct(results.where(results.policy == "z"))) == 4  # nothing has finished


def test_an_environment_lacks_only_the_axes_of_other_environments():
    regret = np.ones((1, 2, 2, 2, 3))
    regret[:, 0] = np.arange(4).reshape(2, 2, 1)
    results = handmade(regret, axes={"env": ["x", "y"], "gap_2": [1, 2], "lead": [1, 2]})
    spec = {"env": {"x": {"gap": [1, 2]}, "y": {}}, "policies": {"a": {"base": {"lead": [1, 2]}}}}
    index = distinct(results.assign_attrs(spec=json.dumps(spec))).loc["a", "y"].index
    assert index.to_frame().to_csv(index=False).split() == ["gap_2,lead", ",1", ",2"]


def test_stopped_is_a_proportion_and_the_last_label_is_no_total():
    results = handmade([[1] * 10], stopped=[[1.0] * 8 + [0.0] * 2], last_label=[[7] * 10])
    table = stats.summary(results, per_step=True).iloc[0]
    assert [table.stopped_low, table.last_label] == approx([0.4902, 7], abs=1e-4)
    assert "80.0%" in stats.table_text(results, "stopped")
