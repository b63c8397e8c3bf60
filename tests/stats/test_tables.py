import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from bwcro_jax import InputError, stats
from tests.stats.handmade import AWKWARD, T_1, T_2, handmade, replayed, two_gaps, with_metrics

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


def test_pairing_decides_what_overlapping_intervals_do_not():
    own = stats.summary(two_gaps(), gap=0.1)
    assert own.regret_high.min() > own.regret_low.max()
    table = stats.paired(two_gaps(), "a", "b")
    assert row(table, ("a", 0.1)) == ["b", 3, -1, 0, -1, -1, "a"]
    se = 3**-0.5
    assert row(table, ("a", 0.2)) == approx(["b", 3, 0, se, -T_2 * se, T_2 * se, ""], abs=1e-3)


@pytest.mark.parametrize(("variable", "difference"), [("regret", 1), ("reward", -1)])
def test_less_regret_and_more_reward_are_better(variable, difference):
    table = stats.paired(two_gaps(), "b", "a", variable, gap=0.1)
    assert (table.difference.item(), table.better.item()) == (difference, "a")


def test_only_trials_that_both_finished_are_paired():
    table = stats.paired(
        handmade([[1, 2, NAN, 9], [NAN, NAN, 0, 0], [0, NAN, 7, 6]]), ["a", "b"], "c"
    )
    assert table.trials.tolist() == [2, 2]
    assert table.difference.tolist() == [2, -6.5]
    assert stats.paired(handmade([[1], [9]]), "a", "b").better.item() == ""


def test_proportions_that_never_disagree_still_have_an_interval():
    results = handmade([[1] * 8] * 3, ended_on_best=[[True] * 8, [True] * 8, [False] * 8])
    table = stats.paired(results, ["b", "c"], "a", "ended_on_best")
    # (0 ± 1.96 √(0.2 / 10)) and (−0.8 ± 1.96 √(0.36 / 10)), cut at −1.
    assert table.low.tolist() == approx([-0.2772, -1], abs=1e-4)
    assert table.high.tolist() == approx([0.2772, -0.4281], abs=1e-4)
    assert table.better.tolist() == ["", "a"]


def test_a_replay_is_compared_on_reward():
    assert stats.paired(replayed(), "a", "b").difference.item() == 4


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
    lines = stats.table_text(handmade(np.ones((3, 500, 2)), axes={"gap": range(500)})).splitlines()
    assert len(lines) == 1 + 39 + 2
    assert "1,461 more" in lines[-2]


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(tmp_path):
    labels = [*AWKWARD, "+1", "-1", "@A1", " =1", "\t1", 'Δ, "x"; y']
    stats.to_csv(handmade([[11, 13]] * 10, policies=labels), path := tmp_path / "new" / "t.csv")
    assert path.read_bytes().startswith(b'\xef\xbb\xbf"policy","trials","regret"')
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
    escaped = ["'=1+1", "$x_$", "_x", "../a", "'+1", "'-1", "'@A1", "' =1", "'\t1", 'Δ, "x"; y']
    assert [row["policy"] for row in rows] == escaped
    assert {row["reward"] for row in rows} == {-2.0}


def test_csv_of_a_paired_table_escapes_every_name(tmp_path):
    results = handmade([[2, 3], [1, 2]], policies=["=a", "=b"])
    stats.to_csv(stats.paired(results, "=a", "=b"), tmp_path / "t.csv")
    table = pd.read_csv(tmp_path / "t.csv")
    assert table.loc[0, ["policy", "versus", "better"]].tolist() == ["'=a", "'=b", "'=b"]


def test_csv_per_trial_holds_the_finished_trials_in_full_precision(tmp_path):
    stats.to_csv(handmade([[1 / 3, NAN, 3]]), tmp_path / "t.csv", per_trial=True)
    table = pd.read_csv(tmp_path / "t.csv")
    assert table.trial.tolist() == [0, 2]
    assert table.regret.tolist() == approx([1 / 3, 3], rel=1e-14)
    assert table.labels.dtype == int


def test_csv_replaces_a_file_only_when_asked(tmp_path):
    (path := tmp_path / "t.csv").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        stats.to_csv(two_gaps(), path)
    with pytest.raises(InputError, match="is a folder"):
        stats.to_csv(two_gaps(), tmp_path, overwrite=True)
    assert path.read_text() == "mine"
    stats.to_csv(two_gaps(), path, overwrite=True, gap=0.2)
    assert pd.read_csv(path).regret.tolist() == [5, 5]


def test_reading_results_does_not_import_jax():
    modules = "sys, bwcro_jax.cli, bwcro_jax.plots.gallery, bwcro_jax.sweep.store"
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
    assert table.doubt.tolist() == approx([NAN, NAN, 30, 50], nan_ok=True)
    assert not table.filter(regex="pulls|final_arm|curve").columns.size
    assert stats.summary(with_metrics(), ["doubt", "regret"]).trials.tolist() == [3] * 4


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


def test_csv_per_trial_has_a_column_for_each_entry_of_an_array(tmp_path):
    stats.to_csv(with_metrics(), tmp_path / "t.csv", per_trial=True)
    table = pd.read_csv(tmp_path / "t.csv")
    assert len(table) == 12
    assert table["pulls[arm=1]"].dropna().tolist() == [9, 8, 7, 7, 5, 3]
    assert table.final_arm.dtype == int


def test_per_step_takes_the_horizon_where_an_environment_is_no_replay():
    results = handmade([[[5], [5]]], axes={"env": ["log", "made"]})
    results["steps"] = results.regret.copy(data=[[[5], [NAN]]])
    assert stats.summary(results, "reward", per_step=True).reward.tolist() == [1, 0.5]
