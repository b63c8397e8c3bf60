"""Sources with `bias_sd` or unequal error rates, and judges with a column of their own."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bwcro_jax as bw
from bwcro_jax.policies import BayesOptimal, VoI
from bwcro_jax.policies.k_armed.base import beta_prior
from tests.marks import slow_except

RATERS = bw.Labels(false_positive=0.15, false_negative=0.41)


class Averages(bw.Policy):
    """Labels the arms in turn, from each source in turn, and reports the labels' means."""

    def init(self, problem):
        shape = len(problem.label_model.resolved), problem.arms
        return jnp.zeros(shape), jnp.zeros(shape)

    def step(self, state, key, obs):
        sources, arms = state[0].shape
        return state, (obs.t - 1) % arms, 1 + (obs.t - 1) // arms % sources

    def learn(self, state, feedback):
        place = feedback.source - 1, feedback.action
        return state[0].at[place].add(feedback.reward), state[1].at[place].add(1)

    def metrics(self, state):
        return {"means": state[0] / state[1]}


def label_means(env, labels, horizon, trials, **keys):
    results = bw.run(
        env=env, policies=Averages(), labels=labels, horizon=horizon, cost=0, trials=trials, **keys
    )
    return results.means.values[0]


def test_each_error_has_its_own_rate_and_a_sources_flip_replaces_both():
    sources = {"shared": {}, "own": {"false_positive": 0.3}, "even": {"flip": 0.2}}
    labels = {"flip": 0.05, "false_negative": 0.6, "sources": sources}
    means = label_means(bw.envs.Bernoulli(means=[0, 1]), labels, 6000, 64).mean(axis=0)
    np.testing.assert_allclose(means, [[0.05, 0.4], [0.3, 0.4], [0.2, 0.8]], atol=0.008)


@pytest.mark.parametrize("engine", slow_except(["native", "xla"], "native"))
def test_an_offset_is_fixed_in_a_trial_and_independent_between_arms_and_sources(engine):
    env = bw.envs.Bernoulli(means=[0, 1])
    labels = {"sources": {"exact": {}, "a": {"bias_sd": 0.5}, "b": {"bias_sd": 2}}}
    short, long = (label_means(env, labels, steps, 2000, engine=engine) for steps in (6, 60))
    np.testing.assert_allclose(short, long, atol=1e-5)
    assert (short[:, 0] == [0, 1]).all()
    offsets = ((short[:, 1:] - [0, 1]) / [[0.5], [2]]).reshape(-1, 4)
    np.testing.assert_allclose(np.cov(offsets.T), np.eye(4), atol=0.1)
    assert stats.kstest(offsets.ravel(), "norm").pvalue > 0.01


def judged(offsets=(0, 0, 0), shift=0.0, items=200):
    """Three candidates, 0.1 apart, and a judge that is as noisy as the people."""
    random = np.random.default_rng(0)
    noise = random.normal(0, 0.7, (2, items, 3))
    human, judge = noise - noise.mean(axis=1, keepdims=True) + [0, 0.1, 0.2]
    index = pd.MultiIndex.from_product([range(items), list("abc")], names=["item", "model"])
    columns = {"people": human.ravel(), "gpt": (judge + offsets + shift).ravel()}
    table = pd.DataFrame(columns, index).reset_index()
    return bw.envs.Scores(table=table, score_column={"human": "people", "judge": "gpt"})


def offer(bias_sd):
    return {"sources": {"human": {}, "judge": {"price": 0.01, "bias_sd": bias_sd}}}


def test_each_source_reads_its_own_column_and_every_item_of_it():
    labels = {"sources": {"judge": {"bias_sd": 5, "noise_var": 5}, "human": {}}}
    means = label_means(judged((1, 0, -1), items=20), labels, 2 * 3 * 20, 3)
    np.testing.assert_allclose(means, [[[1, 0.1, -0.8], [0, 0.1, 0.2]]] * 3, atol=1e-6)


def test_columns_stay_aligned_around_gaps():
    rows = ["item,model,h,j", "1,a,,9", "1,b,,9", "2,a,1,", "2,b,2,5", "3,a,3,4", "3,b,4,7"]
    table = pd.DataFrame([row.split(",") for row in rows[1:]], columns=rows[0].split(","))
    env = bw.envs.Scores(table=table, score_column={"human": "h", "judge": "j"})
    assert env.load().report()["means"] == {"a": 2, "b": 3}
    assert label_means(env, offer(1), 8, 2).tolist() == [[[2, 3], [4, 6]]] * 2


@pytest.mark.parametrize("policy", slow_except(["voi", "paired_voi"], "voi"))
def test_a_good_judge_saves_ratings_and_people_overrule_a_bad_one(policy):
    keys = {"policies": policy, "horizon": 100_000, "cost": 2, "trials": 256}
    alone = bw.run(env=judged(), **keys).regret.mean()
    assert bw.run(env=judged(), labels=offer([0.01]), **keys).regret.mean() < 0.5 * alone
    reversing = bw.run(env=judged((0.2, 0, -0.2), shift=0.5), labels=offer([0, 0.2]), **keys)
    trusted, doubted = reversing.ended_on_best.mean(["policy", "trial"])
    assert trusted < 0.1 and doubted > 0.8


def test_paired_voi_ignores_a_shift_and_an_agent_takes_its_decisions():
    keys = {"horizon": 5000, "cost": 0.5, "labels": offer(0.15)}
    plain, shifted = (bw.trace("paired_voi", judged(shift=x), **keys) for x in (0, 2))
    assert plain.action.equals(shifted.action) and set(plain.source.values) == {0, 1, 2}
    agent, rated = bw.Agent("paired_voi", judged().load().problem(), **keys), np.zeros((3, 3))
    paid = int(plain.label.sum())
    for action, source, label in zip(
        *(plain[x].values[:paid] for x in ("action", "source", "reported")), strict=True
    ):
        decision = agent.act()
        assert (decision.action, decision.source) == (action, ["human", "judge"][source - 1])
        assert decision.item == rated[source, action]
        rated[source, action] += 1
        agent.learn(label)
    assert not agent.act().pay


def beliefs(policy, problem, totals, counts):
    state = policy.init(problem)._replace(total=jnp.array(totals), count=jnp.array(counts))
    return policy.beliefs(state, problem)


def test_no_number_of_biased_labels_is_worth_more_than_their_bias_allows():
    problem = bw.Problem(arms=2, rewards="real", noise_var=4, labels=bw.Labels(bias_sd=0.5))
    mean, weight = beliefs(VoI(), problem, [16.0, 3e6], [16, 10**6])
    np.testing.assert_allclose([mean, weight], [[1, 3], [8, 16]], rtol=1e-4)


@pytest.mark.parametrize("labels", [100, 3000])
def test_under_unequal_rates_the_belief_covers_the_true_rate(labels):
    ones = np.random.default_rng(0).binomial(labels, 0.12 * 0.59 + 0.88 * 0.15, 2000)
    problem = bw.Problem(arms=len(ones), labels=RATERS)
    mean, weight = map(np.array, beliefs(VoI(), problem, 1.0 * ones, np.full(len(ones), labels)))
    low, high = stats.beta.interval(0.95, mean * weight, (1 - mean) * weight)
    assert 0.92 < np.mean((low < 0.12) & (high > 0.12)) < 0.995


def test_a_prior_is_moved_to_the_rate_that_labels_show():
    assert beta_prior(bw.Problem(arms=2, labels=RATERS), 1, 9) == pytest.approx((1.94, 8.06))


@pytest.mark.slow
def test_voi_is_near_the_optimum_that_is_solved_for_unequal_rates():
    keys = {"horizon": 300, "cost": 0.5, "trials": 20_000, "labels": RATERS, "pairing": "arm"}
    optimal, voi = bw.run(env="bernoulli_prior", policies=[BayesOptimal(), "voi"], **keys).regret
    assert optimal.mean() < voi.mean() < 1.1 * optimal.mean()


@pytest.mark.parametrize(
    ("env", "labels", "message"),
    [
        ("bernoulli_prior", {"false_positive": 0.4, "false_negative": 0.6}, "less than 1"),
        (bw.envs.Gaussian(means=[0, 1]), {"false_positive": 0.1}, "is for labels of 0 or 1"),
        ("bernoulli_prior", {"bias_sd": -1}, "should be at least 0"),
        (judged(), {"sources": {"Judge": {}}}, "Judge has no ratings here"),
        (bw.envs.Scores(table=judged().table, score_column={}), None, "each source a column"),
        (bw.envs.Scores(table=judged().table, score_column={"a": "people", "b": "x"}), None, "'x'"),
    ],
)
def test_bad_keys_are_refused(env, labels, message):
    with pytest.raises(bw.InputError, match=message):
        bw.run(env=env, policies="voi", labels=labels, horizon=10, cost=1)
