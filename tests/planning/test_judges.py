"""The planner with unequal error rates, and with a biased judge."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bwcro_jax as bw
from bwcro_jax.planning.belief import Belief, BetaPrior, NormalPrior
from bwcro_jax.planning.judges import measured_bias
from bwcro_jax.planning.pilot import Counts

OFFER = {"sources": {"people": {}, "judge": {"price": 0.01}}}


def test_under_unequal_rates_the_belief_covers_the_true_rate():
    (raters,) = bw.Labels(false_positive=0.15, false_negative=0.41).resolved
    ones = np.random.default_rng(0).binomial(2000, 0.12 * 0.59 + 0.88 * 0.15, 200)
    env = Belief(200, BetaPrior(1, 1), [Counts(raters, ones, np.full(200, 2000))]).env
    low, high = stats.beta.interval(0.95, env.a, env.b)
    assert 0.9 <= np.mean((low < 0.12) & (high > 0.12)) < 1
    assert np.mean(high - low) == pytest.approx(2 * 1.96 * 0.009 / 0.44, rel=0.05)


def test_a_biased_pilot_leaves_the_doubt_of_its_bias():
    (judge,) = bw.Labels(bias_sd=0.5).resolved
    pilot = Counts(judge, np.array([1e6, 3e6]), np.full(2, 1e6))
    means, deviations = Belief(2, NormalPrior(0, 1e6, 4), [pilot]).moments
    np.testing.assert_allclose([means, deviations], [[1, 3], [0.5, 0.5]], rtol=1e-4)


def test_the_measured_bias_is_an_upper_bound_that_ignores_shared_errors():
    random = np.random.default_rng(0)

    def measured():
        truth, noise = random.normal(size=(2, 40, 6))
        shared = 3 + 5 * random.normal(size=(40, 1))
        return measured_bias(truth, truth + shared + 0.5 * noise + random.normal(0, 0.3, 6))

    assert np.mean([measured() > 0.3 for _ in range(1000)]) == pytest.approx(0.8, abs=0.04)


def pilot(bias_sd, items=12):
    random = np.random.default_rng(1)
    people = random.normal(size=(items, 4)) + random.normal(size=(items, 1)) + [0, 0.3, 0.5, 0.6]
    judge = people + 1 + bias_sd * np.array([1, -1, 1, -1]) + random.normal(0, 0.02, people.shape)
    index = pd.MultiIndex.from_product([range(items), list("abcd")], names=["item", "model"])
    table = pd.DataFrame({"h": people.ravel(), "j": judge.ravel()}, index).reset_index()
    return bw.envs.Scores(table=table, score_column={"people": "h", "judge": "j"})


@pytest.mark.slow
def test_a_plan_says_whether_a_judge_is_worth_using(tmp_path):
    keys = {"horizon": 20_000, "label_cost": 2, "labels": OFFER, "trials": 512}
    good, bad = (bw.plan(pilot_table=pilot(bias_sd), **keys) for bias_sd in (0, 2))
    assert (
        good.problem.labels.resolved[1].bias_sd < 0.02 < 2 < bad.problem.labels.resolved[1].bias_sd
    )
    assert good.judge_worth[0] > good.judge_worth[1] and "is worth having" in str(good)
    assert "leave it out" in str(bad) and set(good.steps.source) == {"people"}
    assert good.labels_by_source["judge"] > 10 * good.labels_by_source["people"]
    agent = bw.Agent(good.policy, good.problem, horizon=20_000, cost=2)
    assert agent.act().source == "judge"
    agent.learn(1.5)
    assert agent.report().labels.sum() == 4 * 12 + 1
    agent.save(tmp_path / "agent")
    assert bw.Agent.load(tmp_path / "agent").act() == agent.act()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"labels": None}, "'people' has a column, so give its price"),
        ({"pilot_table": pilot(0, items=1)}, "judge: to measure it, every candidate needs two"),
        ({"labels": {"sources": {"judge": {}, "people": {}}}}, "a source without bias_sd first"),
        ({"labels": OFFER | {"bias_sd": 0.1}}, "its source has a bias_sd"),
    ],
)
def test_what_cannot_be_measured_is_refused(keys, message):
    with pytest.raises(bw.InputError, match=message):
        bw.plan(
            **{"horizon": 100, "label_cost": 1, "pilot_table": pilot(0), "labels": OFFER} | keys
        )
