import numpy as np
import pytest
import scipy.stats
from pytest import approx

import bwcro_jax as bw
from bwcro_jax import InputError, stats
from bwcro_jax.stats.comparisons import adjust_p_values
from tests.stats.handmade import (
    T_2,
    handmade,
    replayed,
    two_gaps,
    with_an_own_axis,
    with_metrics,
    with_two_own_axes,
)

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan


@pytest.mark.parametrize(
    ("test", "reference"), [("t", scipy.stats.ttest_rel), ("wilcoxon", scipy.stats.wilcoxon)]
)
def test_each_row_has_its_own_pairs_p(test, reference):
    regret = np.random.default_rng(0).normal([[[0]], [[0.5]], [[3]]], size=(3, 2, 20))
    regret[1, 0, :3] = NAN
    table = stats.compare(handmade(regret, axes={"gap": [0, 1]}), test=test)
    assert len(table) == 6
    for (a, b, gap), p in table.p.items():
        pair = regret["abc".index(a), gap], regret["abc".index(b), gap]
        assert p == approx(reference(*pair, nan_policy="omit").pvalue, rel=1e-9, abs=0)
    assert table.xs("c", level="versus").better.tolist() == ["a", "a", "b", "b"]


@pytest.mark.parametrize(
    ("correction", "expected"),
    [
        ("holm", [0.09, 0.04, NAN, 0.09, 0.6]),
        ("bonferroni", [0.16, 0.04, NAN, 0.12, 1]),
        ("bh", [0.16 / 3, 0.04, NAN, 0.16 / 3, 0.6]),
        ("by", [1 / 9, 1 / 12, NAN, 1 / 9, 1]),  # those above, times 1 + 1/2 + 1/3 + 1/4
        ("none", [0.04, 0.01, NAN, 0.03, 0.6]),
    ],
)
def test_corrections_match_hand_worked_values(correction, expected):
    p = np.array([0.04, 0.01, NAN, 0.03, 0.6])
    assert adjust_p_values(p, correction) == approx(expected, nan_ok=True)


def test_the_family_is_the_table_or_the_cell():
    results = handmade(np.random.default_rng(0).normal(size=(2, 3, 9)), axes={"gap": [1, 2, 3]})
    whole = stats.compare(results, correction="bonferroni")
    assert whole.p_adjusted.tolist() == approx(np.minimum(3 * whole.p, 1))
    assert stats.compare(results, family="cell").p_adjusted.tolist() == whole.p.tolist()


def test_a_test_repeated_along_a_third_policys_axis_counts_once():
    regret = with_an_own_axis().regret.values
    third = regret[0] + [9, 9.1, 9.3]
    results = handmade([*regret, third], axes={"gap": [0.1, 0.2], "lead": [1, 2]})
    table = stats.compare(results, "a", correction="bonferroni").loc["c"]
    assert table.p_adjusted.tolist() == approx((4 + 2) * table.p)


def test_a_test_repeated_along_another_environments_axis_counts_once():
    regret = np.random.default_rng(0).normal([[[[0]]], [[[3]]]], size=(2, 2, 3, 9))
    regret[:, 1] = regret[:, 1, :1]
    results = handmade(regret, axes={"env": ["gapped", "plain"], "gap": [1, 2, 3]})
    table = stats.compare(results, correction="bonferroni")
    assert (table.p_adjusted / table.p).tolist() == approx([3 + 1] * 6)


def test_proportions_and_constant_differences_are_judged_by_their_signs():
    hits = [[True] * 9 + [False], [False] * 7 + [True] * 3]
    results = handmade([[1] * 10, [2] * 10], ended_on_best=hits)
    assert stats.compare(results, variable="ended_on_best").p.item() == approx(2 * 9 / 2**8)
    assert stats.compare(results).p.item() == approx(2 / 2**10)
    for test in ("t", "wilcoxon"):
        assert stats.compare(results, variable="labels", test=test).p.item() == 1


def test_ranks_name_the_policy_that_usually_wins_whatever_the_mean():
    table = stats.compare(handmade([[*range(29), 5000], range(10, 40)]), test="wilcoxon")
    assert (table.difference.item() > 0, table.better.item()) == (True, "a")


def test_a_metric_is_compared_among_those_that_report_it_and_in_either_direction():
    results = handmade(np.ones((3, 8)), score=[[1] * 8, [NAN] * 8, [2] * 8])
    assert stats.compare(results, variable="score", better="more").better.to_dict() == {
        ("a", "c"): "c"
    }
    assert stats.compare(results, variable="score", better="less").better.item() == "a"


def test_no_policy_is_called_better_until_a_variable_has_a_direction():
    results = handmade([[1] * 8, [2] * 8, [1] * 8]).assign(excess=lambda r: r.regret - 1)
    with pytest.warns(UserWarning, match="is less or more excess better"):
        assert stats.compare(results, "a", "excess").better.tolist() == ["?", ""]
    with pytest.warns(UserWarning, match="is less or more excess better"):
        assert stats.paired(results, ["b", "c"], "a", "excess").better.tolist() == ["?", ""]
    assert stats.paired(results, "b", "a", "excess", better="less").better.item() == "a"
    assert stats.trials_needed(results, 0.1, "excess", versus="a").needed.tolist() == [2, 2]


def test_too_few_trials_give_no_p_and_do_not_enlarge_the_family():
    table = stats.compare(handmade([[1, 2, 4], [3, 3, 9], [1, NAN, NAN]]))
    assert table.p.isna().tolist() == [False, True, True]
    assert table.p_adjusted.iloc[0] == table.p.iloc[0]


def test_equal_policies_are_told_apart_at_no_more_than_the_stated_rate():
    """Four copies of a policy on separate trials, in each of 2,000 experiments."""
    shape = (4, 2000, 20)
    env, trials = bw.envs.TwoArmed(gap=0.2), int(np.prod(shape))
    run = bw.run(env=env, policies="mcch", horizon=100, cost=0.1, trials=trials, curve_points=1)
    results = handmade(run.regret.values.reshape(shape), axes={"experiment": range(shape[1])})

    def rate(correction):
        table = stats.compare(results, correction=correction, family="cell")
        return (table.better != "").groupby("experiment").any().mean()

    assert 0.01 < rate("holm") <= 0.05
    assert rate("none") > 0.15


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: stats.compare(r, "z"), "unknown policy 'z'"),
        (lambda r: stats.compare(r, ["a", "b"]), "one policy"),
        (lambda r: stats.compare(r, policy="a"), "needs a second policy"),
        (lambda r: stats.compare(r, test="z"), "choose from t, wilcoxon"),
        (lambda r: stats.compare(r, family="cells"), "did you mean 'cell'"),
        (lambda r: stats.compare(r, better="lower"), "choose from less, more"),
        (lambda r: stats.compare(with_metrics(), "a", "score"), "no score for a"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(InputError, match=message):
        call(two_gaps())


def test_pairing_decides_what_overlapping_intervals_do_not():
    own = stats.summary(two_gaps(), gap=0.1)
    assert own.regret_high.min() > own.regret_low.max()
    table = stats.paired(two_gaps(), "a", "b")
    assert table.loc["a", 0.1].tolist() == ["b", 3, -1, 0, -1, -1, "a"]
    se = 3**-0.5
    expected = ["b", 3, 0, se, -T_2 * se, T_2 * se, ""]
    assert table.loc["a", 0.2].tolist() == approx(expected, abs=1e-3)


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


def test_a_pair_has_a_row_for_each_setting_of_either():
    table = stats.compare(
        with_two_own_axes(), correction="bonferroni", family="cell", distinct=True
    )
    assert table.difference.xs(0.1, level="gap").tolist() == [-1, -18, 5, -12, -28, -22, -27, -10]
    assert table.p_adjusted.tolist() == approx(np.minimum(8 * table.p, 1))
    table = stats.paired(with_two_own_axes(), "a", "c", gap=0.2, distinct=True)
    assert table.difference.to_dict() == {("a", 0.2, 1): -28, ("a", 0.2, 2_000_000): -22}


def test_tests_are_the_same_in_chunks(monkeypatch):
    whole = stats.compare(with_two_own_axes())
    monkeypatch.setattr("bwcro_jax.stats.comparisons._CHUNK", 7)
    assert stats.compare(with_two_own_axes()).equals(whole)
