"""Plans from a pilot table: what is learnt from it, and the policy that holds it."""

import jax
import numpy as np
import pytest
from scipy import stats

import bwcro_jax as bw
from benchmarks.leaderboard import plans
from bwcro_jax import planning
from bwcro_jax.core import Pull
from bwcro_jax.planning.batch import Batch, PilotedVoI

JOB = {"horizon": 2000, "label_cost": 0.5}


def ratings(items, means=(0.0, 0.1, 0.2, 0.3), seed=0):
    """Items have a deviation of 2, and the noise of 1."""
    random = np.random.default_rng(seed)
    return means + 2 * random.normal(size=(items, 1)) + random.normal(size=(items, len(means)))


@pytest.fixture
def asked(monkeypatch):
    monkeypatch.setattr(planning, "simulate", lambda question: None)
    return lambda table, **keys: bw.plan(**JOB, pilot_table=table, **keys).question


def test_the_spread_has_the_posterior_of_the_analysis_of_variance(asked):
    table = ratings(400, np.linspace(0, 0.5, 8))
    means = table.mean(axis=0)
    residuals = table - means - table.mean(axis=1, keepdims=True) + table.mean()
    noise = np.sum(residuals**2) / (399 * 7)
    spreads = np.geomspace(0.02, 3, 5000) * noise**0.5
    variance = spreads**2 + noise / 400
    weights = stats.chi2.pdf(8 * means.var() / variance, 7) / variance
    weights /= weights.sum()
    believed = asked(table).believed
    assert believed.prior.var == pytest.approx(weights @ spreads**2, rel=0.03)
    ends = spreads[np.searchsorted(weights.cumsum(), [0.05, 0.95])]
    assert believed.spread_range == pytest.approx(ends, rel=0.06)
    shrunk = means.mean() + (weights @ (spreads**2 / variance)) * (means - means.mean())
    assert believed.moments[0] == pytest.approx(shrunk, abs=1e-3)
    assert believed.more_items == 0


def test_hard_items_do_not_change_the_spread(asked):
    table = ratings(400)
    harder = table + 4 * np.random.default_rng(1).normal(size=(400, 1))
    one, other = (asked(each).believed.prior for each in (table, harder))
    assert other.reward_var > 3 * one.reward_var
    assert other.var == pytest.approx(one.var, rel=0.02)


def test_heavy_tails_leave_more_doubt_about_the_noise(asked):
    def doubt(table):
        noises = asked(table).believed.env.noise_vars
        return noises.max() / noises.min()

    table = ratings(50)
    wild = table * np.where(np.arange(50) < 2, 10, 1)[:, None]
    # The grid reaches the quantiles 1/32 and 31/32 of χ².
    normal = stats.chi2.ppf(31 / 32, 148) / stats.chi2.ppf(1 / 32, 148)
    assert doubt(table) == pytest.approx(normal, rel=0.1)
    assert doubt(wild) > 3 * normal


def test_the_items_asked_for_would_show_the_spread_four_times_in_five(asked):
    believed = asked(ratings(20, np.zeros(6), seed=1)).believed
    items, noise = 20 + believed.more_items, believed.net.prior.reward_var
    means = np.random.default_rng(0).normal(
        0, (believed.prior.var + noise / items) ** 0.5, (9999, 6)
    )
    shown = 6 * means.var(axis=1) * items / noise > stats.chi2.ppf(0.95, 5)
    assert believed.more_items > 0
    assert shown.mean() == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("binary", [False, True])
def test_simulated_ratings_agree_on_an_item_as_the_pilots_do(asked, binary):
    table = ratings(2000, (0.0, 0.0))
    table = (table > 0).astype(float) if binary else table
    env, key = asked(table).believed.env, jax.random.key(0)
    instance = env.init(key, 1, 1)

    def pair(item, noises):
        return [env.pay(instance, Pull(a, instance[0][a], noises[a], key, item)) for a in (0, 1)]

    noises = np.random.default_rng(0).uniform(1e-6, 1 - 1e-6, (20_000, 2))
    drawn = np.array(jax.jit(jax.vmap(pair))(np.arange(20_000), noises))
    assert np.cov(drawn) == pytest.approx(np.cov(table.T), rel=0.08)


@pytest.mark.parametrize(
    ("keys", "paired"),
    [
        ({}, True),
        ({"labels": {"delay": 5, "noise_var": 0.1}}, True),
        ({"labels": {"rounds": 2}}, False),
        ({"labels": {"sources": {"a": {}, "b": {}}}, "pilot_source": "a"}, False),
        ({"pilot": [(1, 2)] * 4}, False),
    ],
)
def test_ratings_are_paired_where_the_terms_allow(asked, keys, paired):
    assert isinstance(asked(ratings(20), **keys).adaptive, PilotedVoI) == paired


def test_candidates_on_different_items_are_not_paired(asked):
    table = np.where(np.arange(40)[:, None] % 4 == np.arange(4), ratings(40), np.nan)
    question = asked(table)
    assert (question.paired, question.problem.items) == (None, 0)
    assert question.belief["pilot_rewards"] == pytest.approx(np.nansum(table, axis=0))


def test_a_pilot_stops_counting_once_every_item_is_rated():
    policy = PilotedVoI(
        means=[5.0, 0.0],
        weight=50,
        variance=1.0,
        correlation=0.5,
        pilot_labels=[50, 50],
        pilot_rewards=[250, 0],
    )
    problem = bw.Problem(arms=2, rewards="real", items=3)
    state = policy.init(problem)
    for arm, rating in [(0, 1.0), (0, 2.0), (0, 3.0), (1, 2.0), (1, 2.0), (1, 5.0)]:
        feedback = bw.Feedback(np.int32(arm), rating, None, 1, 0, item=state.arms.size[arm])
        state = policy.learn(state, feedback._replace(item=feedback.item.astype(int)))
    assert np.asarray(state.arms.mean) == pytest.approx([2, 3], abs=1e-4)
    assert state.arms.size.tolist() == [3, 3]


def test_an_agent_with_the_policy_is_loaded_without_it(asked, tmp_path):
    question = asked(ratings(20))
    policy = bw.policies.Budget(base=question.adaptive, max_labels=9)  # as "nothing" wraps it
    agent = bw.Agent(policy, question.problem, horizon=10**5, cost=0.01)
    agent.act()
    agent.learn(1.5)
    agent.save(tmp_path / "agent")
    assert bw.Agent.load(tmp_path / "agent").act() == agent.act()


def test_a_batch_runs_on_ratings_within_0_and_1(asked):
    table = np.random.default_rng(0).random((20, 2)) * [0.2, 1]
    policy = Batch(each=0, **asked(table).belief)
    results = bw.run(env=bw.envs.Scores(table=table), policies=policy, horizon=9, cost=1, trials=2)
    assert not results.regret.any()


@pytest.mark.slow
def test_a_small_pilot_gets_a_warning_a_paired_policy_and_steps():
    tied = ratings(10) - ratings(10).mean(axis=0)
    plan = bw.plan(**JOB, reward_value=20, pilot_table=tied, trials=256)
    text = " ".join(str(plan).split())
    assert (plan.way, plan.steps.labels_an_arm[0], plan.steps.lead.iloc[-1]) == ("voi", 10, 0)
    for words in (f"about {plan.more_items} more items", "paired_voi", "on the same items"):
        assert words in text


@pytest.mark.slow
def test_advice_from_small_pilots_holds_on_translators_ratings(shared):
    wmt = plans.real_tables(shared / "data")["WMT"]
    found = [plans.follow(*plans.split(wmt, 20, seed), 0.05, seed) for seed in range(30)]
    buying = [plan for plan in found if plan["buys"]]
    assert np.mean([plan["promise"] - plan["gain"] for plan in found]) < 890
    assert min(np.mean([p[key] for p in buying]) for key in ("gain_held", "labels_held")) > 0.8
    assert sum(p["hand_labels"] for p in buying) < 1.5 * sum(p["labels"] for p in buying)
