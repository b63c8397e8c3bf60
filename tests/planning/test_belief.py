"""From the user's words, counts and tables to a belief. Nothing here is simulated."""

import numpy as np
import pandas as pd
import pytest

import bwcro_jax as bw
from bwcro_jax import planning
from bwcro_jax.planning.wording import describe_question

SOURCES = {"sources": {"crowd": {"price": 0.1, "flip": 0.2}, "expert": {}}}
REAL = {"mean": 3, "spread": 0.5, "reward_sd": 2}
WIDE = pd.DataFrame({"item": list("wxyz"), "small": [1, 2, 3, None], "large": [3, 5, 7, 9]})


@pytest.fixture
def asked(monkeypatch):
    monkeypatch.setattr(planning, "simulate", lambda simulator: None)
    return lambda **keys: bw.plan(**{"horizon": 1000, "label_cost": 1} | keys).question


@pytest.mark.parametrize("crowd", [(7, 10), (0, 40), (61_000, 100_000)])
def test_flipped_and_exact_counts_give_the_posteriors_moments(asked, crowd):
    pilot = {"crowd": [crowd, (0, 0)], "expert": [(1, 3), (0, 0)]}
    means, deviations = asked(prior=(2, 5), pilot=pilot, labels=SOURCES).believed.moments
    rate = (np.arange(200_000) + 0.5) / 200_000
    shown, (ones, labels) = 0.2 + 0.6 * rate, crowd
    log = 2 * np.log(rate) + 6 * np.log(1 - rate)
    log += ones * np.log(shown) + (labels - ones) * np.log(1 - shown)
    weights = np.exp(log - log.max()) / np.exp(log - log.max()).sum()
    assert means == pytest.approx([weights @ rate, 2 / 7], rel=1e-4)
    assert deviations[0] ** 2 == pytest.approx(weights @ (rate - weights @ rate) ** 2, rel=1e-3)


def test_a_real_pilot_counts_for_less_by_its_noise(asked):
    labels = {"sources": {"model": {"noise_var": 12}, "person": {}}}
    pilot = {"model": [(80, 16), (0, 0)], "person": [(0, 0), (4, 4)]}
    question = asked(**REAL, pilot=pilot, labels=labels)
    # The prior is worth 16 exact labels, and 16 of the model's are worth 4.
    means, deviations = question.believed.moments
    assert means == pytest.approx([(48 + 20) / 20, (48 + 4) / 20])
    assert deviations == pytest.approx([2 / 20**0.5] * 2)
    assert question.belief["pilot_labels"] == pytest.approx([16, 16])
    assert question.belief["pilot_rewards"] == pytest.approx([80, 16])


def test_the_policy_believes_what_is_simulated_whoever_gave_the_pilot(asked):
    question = asked(pilot=[(30, 50), (10, 50)], pilot_source="expert", labels=SOURCES)
    policy, problem = bw.policies.VoI(**question.belief), bw.Problem(arms=2, labels=question.labels)
    held = policy.beliefs(policy.init(problem), problem)
    assert np.asarray(held.mean) == pytest.approx([31 / 52, 11 / 52], abs=1e-3)
    assert np.asarray(held.weight) == pytest.approx([52, 52], rel=0.03)


def test_a_table_gives_the_arms_the_prior_and_the_pilot(asked, tmp_path):
    long = WIDE.melt("item", var_name="model", value_name="stars").dropna()
    long.to_csv(tmp_path / "long.csv", sep=";", index=False)
    WIDE.to_csv(tmp_path / "wide.csv", index=False)
    scores = bw.envs.Scores(path=tmp_path / "long.csv", score_column="stars")
    for table in (WIDE, tmp_path / "wide.csv", scores):
        question = asked(pilot_table=table)
        assert question.names == ("small", "large")
        # Large is 2, 3 and 4 ahead on the items that both have, so it is 3 better.
        # The ratings still add up to 30.
        assert question.belief["pilot_labels"] == [3, 4]
        assert question.belief["pilot_rewards"] == pytest.approx([3 * 18 / 7, 4 * (18 / 7 + 3)])
        # The squares about the plain means add up to 2 + 20, in 2 + 3 freedoms.
        assert question.belief["noise_var"] == pytest.approx(22 / 5)


@pytest.mark.parametrize("labels", [None, {"delay": 2}])
def test_the_plan_says_which_column_of_ratings_it_used(asked, labels):
    long = WIDE.melt("item", var_name="model", value_name="score").assign(
        judge=[0, 1, 2, None, 4, 5, 6, 7]
    )
    for table, used, other, total in (
        (long, "score", "judge", 30),
        (bw.envs.Scores(table=long, score_column="judge"), "judge", "score", 25),
    ):
        question = asked(pilot_table=table, labels=labels)
        assert f"those of column '{used}'. Not used: '{other}'" in " ".join(
            describe_question(question)
        )
        assert sum(question.belief["pilot_rewards"]) == pytest.approx(total)


def test_what_is_stated_replaces_what_a_table_suggests(asked):
    belief = asked(pilot_table=WIDE, mean=3, spread=1, pilot=[(4, 1), (0, 0)]).belief
    assert (belief["prior_mean"], belief["prior_var"]) == pytest.approx((3, 1))
    assert belief["pilot_labels"] == [4, 4]


def test_a_tie_in_a_table_of_successes_leaves_doubt(asked):
    table = {"a": [1, 0] * 10, "b": [0, 1] * 10}
    believed = asked(pilot_table=table).believed
    assert not believed.is_real
    assert believed.more_items > 0
    # Less than the standard error, which would hold if the arms were known to differ widely.
    assert all(0.02 < deviation < (0.25 / 20) ** 0.5 for deviation in believed.moments[1])


def test_the_noise_of_hopeless_candidates_is_not_pooled(asked):
    table = {"a": [4.0, 6.0] * 20, "b": [6.0, 4.0] * 20, "never": [0.0] * 40}
    assert asked(pilot_table=table).belief["noise_var"] == pytest.approx(40 / 39)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"labels": {"delay": -1}}, "labels: delay = -1"),
        ({"labels": {"delay": [1, 2]}}, "delay is a list"),
        ({"labels": {"flip": 0.5}}, "flip = 0.5"),
        ({"labels": {"rounds": 0}}, "rounds = 0"),
        ({"labels": {"prices": [1, 2, 3]}}, "3 values for 2 arms"),
        ({"labels": {"noise_var": 1}}, "use flip"),
        ({"labels": {"sources": {}}}, "sources is empty"),
        ({"labels": {"sources": {name: {} for name in "abcdefghi"}}}, "at most 8 sources"),
        ({"labels": {"delay": 10**7}, "horizon": 10**8}, "with this delay"),
        ({"labels": {"flip": 0.1}, **REAL}, "use noise_var"),
        ({"mean": 3, "spread": 1}, "reward_sd together"),
        ({"rate": 0.5, **REAL}, "rewards of 0 or 1"),
        ({**REAL, "reward_sd": 0}, "reward_sd = 0"),
        ({**REAL, "pilot": [(3, 0), (1, 1)]}, "from no labels"),
        ({"pilot": [(-1, 2), (1, 1)]}, "negative"),
        ({"pilot": [(1, 2)] * 2, "labels": SOURCES}, "pilot_source"),
        ({"pilot": {"croud": [(1, 2)] * 2}, "labels": SOURCES}, "did you mean 'crowd'"),
        ({"pilot_source": "crowd", "labels": SOURCES}, "there is none"),
        ({"pilot_table": WIDE, "pilot": [(1, 1)] * 3}, "2 and 3 arms"),
        ({"pilot_table": WIDE, "labels": {"noise_var": 5}}, "give reward_sd"),
        ({"pilot_table": WIDE, "rate": 0.5}, "rewards of 0 or 1"),
        ({"pilot_table": {"a": [1, 1], "b": [0, 0]}}, "ratings vary"),
        ({"pilot_table": "absent.csv"}, "pilot_table: .*absent.csv"),
    ],
)
def test_bad_terms_and_pilots_are_refused_by_name(keys, message):
    with pytest.raises(bw.InputError, match=message):
        bw.plan(**{"arms": 2, "horizon": 100, "label_cost": 1} | keys)
