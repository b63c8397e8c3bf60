"""The report against textbook intervals, a sampler of its own model, and known means."""

import copy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bwcro_jax as bw
from benchmarks.leaderboard import coverage
from bwcro_jax.agent import report as reporting
from tests.agent.probes import Witness


def maker(problem, **keys):
    fresh = bw.Agent(Witness(chance=1), problem, horizon=10**5, cost=0.5, **keys)
    return lambda: copy.copy(fresh)


@pytest.fixture(scope="module")
def coins():
    return maker(bw.Problem(arms=3))


@pytest.fixture(scope="module")
def judged():
    sources = {"human": {"prices": [1, 2, 3]}, "judge": {"price": 0.1, "flip": 0.25}}
    return maker(bw.Problem(arms=3), labels={"sources": sources})


def with_counts(agent, ones, labels, **keys):
    rewards = np.concatenate([np.arange(labels) < count for count in ones])
    agent.teach(action=np.repeat(range(len(ones)), labels), reward=rewards, **keys)
    return agent


def test_arms_far_apart_get_the_textbook_interval(coins):
    report = with_counts(coins(), [200, 500, 800], 1000).report()
    assert list(report) == ["estimate", "low", "high", "p_best", "labels", "spent"]
    exact = [stats.binomtest(ones, 1000).proportion_ci() for ones in (200, 500, 800)]
    np.testing.assert_allclose(report[["low", "high"]], exact, atol=0.003)
    np.testing.assert_allclose(report.estimate, [0.2, 0.5, 0.8], atol=0.002)
    assert report.p_best.tolist() == [0, 0, 1]
    assert (report.labels.tolist(), report.spent.sum()) == ([1000] * 3, 0)


def test_the_posterior_is_that_of_importance_sampling():
    random, seen = np.random.default_rng(0), np.array([0.3, 0.0, -0.2])
    covariance = 0.04 * np.array([[1, 0.5, 0], [0.5, 2, 0], [0, 0, 1]])
    spread = 0.25 * np.abs(random.standard_cauchy((10**6, 1)))
    means = random.uniform(-4, 4, (10**6, 1)) + spread * random.normal(size=(10**6, 3))
    weights = stats.multivariate_normal(seen, covariance).pdf(means)
    precision = np.linalg.inv(covariance)
    estimate, _, _, draws = reporting._posterior(precision, precision @ seen, 1.0)
    np.testing.assert_allclose(estimate, np.average(means, 0, weights), atol=0.01)
    best = np.bincount(means.argmax(1), weights) / weights.sum()
    np.testing.assert_allclose(np.bincount(draws.argmax(1)) / len(draws), best, atol=0.02)


def test_a_lucky_winner_is_pulled_back_and_an_unlabelled_arm_is_open(coins):
    report = with_counts(coins(), [60, 45], 100).report()
    assert 0.52 < report.estimate[0] < 0.59
    assert report.low[0] < stats.binomtest(60, 100).proportion_ci().low
    assert report.loc[2, ["low", "high", "labels"]].tolist() == [0, 1, 0]


def test_sources_are_debiased_and_billed(judged):
    agent = with_counts(judged(), [350, 500, 650], 1000, source="judge")
    report = agent.report()
    np.testing.assert_allclose(report.estimate, [0.2, 0.5, 0.8], atol=0.01)
    assert report.high[1] - report.low[1] == pytest.approx(2 * 1.96 / 1000**0.5, rel=0.02)
    spent = np.zeros(3)
    for _ in range(20):
        decision = agent.act()
        spent[decision.action] += 0.5 * (0.1 if decision.source == "judge" else decision.action + 1)
        agent.skip()
    np.testing.assert_allclose(agent.report().spent, spent)


def test_unequal_error_rates_are_corrected():
    raters = {"false_positive": 0.15, "false_negative": 0.41}
    agent = maker(bw.Problem(arms=2), labels=raters)()
    report = with_counts(agent, [2028, 3700], 10_000).report()  # 0.15 + 0.44·rate
    np.testing.assert_allclose(report.estimate, [0.12, 0.5], atol=0.002)
    assert 1 <= (report.high[0] - report.low[0]) / (2 * 1.96 * 0.00402 / 0.44) < 1.1


def test_no_number_of_labels_averages_a_bias_away():
    sources = {"judge": {"flip": 0.25, "bias_sd": 0.05}, "human": {}}
    agent = maker(bw.Problem(arms=3), labels={"sources": sources})()
    agent = with_counts(agent, [1000, 1100, 500], 2000, source="judge")
    alone = agent.report()
    # The gap is 0.1, and its deviation √(2·(0.1² + 0.022²)). The level is not known at all.
    assert 0.6 < alone.p_best[1] < stats.norm.cdf(0.1 / 0.145) + 0.02
    assert alone.loc[1, ["low", "high"]].tolist() == [0, 1]
    both = with_counts(agent, [1400, 1600, 400], 2000, source="human").report()
    np.testing.assert_allclose(both.estimate, [0.7, 0.8, 0.2], atol=0.005)


def test_ratings_of_one_item_agree_and_a_second_pass_adds_nothing():
    random = np.random.default_rng(0)
    ratings = 1e6 + 3 * random.normal(size=(200, 1)) + random.normal(size=(200, 2)) + [0, 0.6]
    table = pd.DataFrame(ratings, columns=["small", "large"])
    agent = bw.Agent(Witness(), bw.envs.Scores(table=table), horizon=10, cost=1)
    labels = {"action": ["small", "large"] * 200, "reward": ratings.ravel()}
    agent.teach(**labels)
    report = agent.report()
    assert stats.ttest_rel(*ratings.T).pvalue < 1e-4 < 0.02 < stats.ttest_ind(*ratings.T).pvalue
    assert report.p_best["large"] > 0.999
    assert ((report.high - report.low) / (2 * 1.96 * stats.sem(ratings))).between(1, 1.2).all()
    agent.teach(**labels)
    pd.testing.assert_frame_equal(agent.report(), report.assign(labels=400))

    ax = bw.plots.estimates(report, Figure().subplots())
    assert [name.get_text() for name in ax.get_yticklabels()] == ["small", "large"]
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, report[["low", "high"]], rtol=1e-12)
    with pytest.raises(bw.InputError, match=r"Agent\.report"):
        bw.plots.estimates(table)


def test_a_pilot_counts_as_its_labels_do(coins):
    base = bw.policies.VoI(pilot_labels=[50] * 3, pilot_rewards=[20, 25, 35])
    agent = bw.Agent(base, bw.Problem(arms=3), horizon=None, cost=1)
    pd.testing.assert_frame_equal(agent.report(), with_counts(coins(), [20, 25, 35], 50).report())


def test_a_known_arm_is_known():
    agent = maker(bw.Problem(arms=2, holdout=0.4))()
    report = with_counts(agent, [45], 100).report()
    assert report.loc[1, ["estimate", "low", "high"]].tolist() == [0.4] * 3
    assert report.p_best[0] == pytest.approx(stats.beta(46, 56).sf(0.4), abs=0.02)


def test_it_survives_a_refusal_and_a_save(coins, tmp_path):
    agent = coins()
    with pytest.raises(bw.InputError, match="nothing to report"):
        agent.report()
    for step in range(30):
        agent.act()
        agent.learn(step % 2)
    before = agent.report()
    with pytest.raises(bw.InputError):
        agent.teach(action=[0, 1], reward=[1, 7])
    agent.save(tmp_path / "a")
    assert before.labels.sum() == 30
    assert bw.Agent.load(tmp_path / "a", Witness(chance=1)).report().equals(before)


def test_an_older_file_reports_the_labels_since(tmp_path):
    agent = bw.Agent.load(
        shutil.copy(Path(__file__).with_name("format_2") / "queue.agent", tmp_path)
    )
    missing = agent.labels + agent.taught
    agent.learn(1, min(agent.tickets))
    with pytest.warns(UserWarning, match=f"{missing} labels that an older file lacks"):
        assert agent.report().labels.sum() == 1


def test_contexts_are_sent_to_the_audit():
    with pytest.raises(bw.InputError, match="audit_report"):
        maker(bw.Problem(arms=2, dim=1))().report()


@pytest.mark.slow
def test_the_chosen_arm_is_covered(shared):
    for case in coverage.cases(shared / "data"):
        if case.name in ("5 arms, 0.50 to 0.52", "WMT, machines") and case.cost in (0.5, 10):
            found = coverage.chosen_rows(case, 300)
            assert found.truth.between(found.low, found.high).mean() >= 0.9, case[:3]
