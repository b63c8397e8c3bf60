"""Thompson sampling, linear Thompson sampling and the logistic learner."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import bwcro_jax as bw
from bwcro_jax.policies import FixedN, LinearVoI, LinThompson, Logistic, Thompson

KEY = jax.random.key(0)
CLICKS = bw.Problem(arms=3, dim=2, baseline=0.2, context_bound=2.0)


def taught(policy, problem, labels):
    state, update = policy.init(problem), jax.jit(policy.update)
    for arm, reward in labels:
        state = update(state, jnp.int32(arm), jnp.float32(reward))
    return state


def test_thompson_plays_an_arm_as_often_as_it_is_best(observe, action_shares):
    # The problem's Beta(2, 1) prior gives Beta(3, 1) against Beta(2, 2): 1 − E[θ³] = 4/5.
    problem = bw.Problem(arms=2, prior_a=2.0)
    state = taught(Thompson(), problem, [(0, 1), (1, 0)])
    assert action_shares(Thompson(), state, observe(problem))[0] == pytest.approx(4 / 5, abs=0.01)


def test_gaussian_thompson_tries_each_arm_and_then_follows_its_posterior(observe, action_shares):
    problem, policy = bw.Problem(arms=2, rewards="real", noise_var=4.0), Thompson()
    assert action_shares(policy, taught(policy, problem, [(1, 1e6)]), observe(problem)) == [1, 0]
    state = taught(policy, problem, [(0, 3), (0, 1), (1, 0.5)])
    expected = stats.norm.cdf(1.5 / math.sqrt(4 / 2 + 4 / 1))
    assert action_shares(policy, state, observe(problem))[0] == pytest.approx(expected, abs=0.01)


def test_thompson_is_greedy_on_the_posterior_mean(observe):
    problem = bw.Problem(arms=2)
    state = taught(Thompson(), problem, [(0, 1), *[(1, 1)] * 8, (1, 0)])
    assert Thompson().greedy(state, observe(problem)) == 1  # 9/11 against 2/3
    assert Thompson(prior_a=0.01, prior_b=0.01).greedy(state, observe(problem)) == 0


def test_lin_thompson_follows_the_gaussian_posterior(observe, action_shares):
    problem, policy = bw.Problem(arms=2, dim=2, rewards="real", noise_var=0.5), LinThompson()
    rows, rewards = np.array([[1, 0.2], [0.6, 0.8], [-0.3, 0.4]]), np.array([0.9, 0.1, -0.5])
    state = policy.init(problem)
    for row, reward in zip(rows, rewards, strict=True):
        state, arm, _ = policy.step(state, KEY, observe(problem, [row, row]))
        state = policy.update(state, arm, reward)
    covariance = np.linalg.inv(2 * np.eye(2) + rows.T @ rows / 0.5)
    difference = np.array([0.5, -1.0])
    lead = difference @ covariance @ rows.T @ rewards / 0.5
    expected = stats.norm.cdf(lead / np.sqrt(difference @ covariance @ difference))
    shares = action_shares(policy, state, observe(problem, [[0.5, 0], [0, 1]]))
    assert shares[0] == pytest.approx(expected, abs=0.01)


def test_logistic_is_adagrad_on_the_log_loss(observe):
    policy, rng = Logistic(learning_rate=0.7), np.random.default_rng(0)
    step, update = jax.jit(policy.step), jax.jit(policy.update)
    state, weights, squares = policy.init(CLICKS), np.array([0, 0, math.log(1 / 4)]), 0.1
    for reward in rng.integers(2, size=30):
        contexts = rng.normal(size=(3, 2))
        state, arm, _ = step(state, KEY, observe(CLICKS, contexts))
        state = update(state, arm, float(reward))
        row = np.append(contexts[arm] / 2, 1)
        gradient = (special.expit(row @ weights) - reward) * row
        squares = squares + gradient**2
        weights = weights - 0.7 * gradient / np.sqrt(squares)
    np.testing.assert_allclose(state.weights, weights, atol=1e-4)


def test_logistic_learns_a_classifier_under_fixed_n():
    features = np.random.default_rng(0).normal(size=(500, 2))
    env = bw.envs.Classification(features=features, labels=features @ [1, -2] > 0)
    policy = FixedN(base=Logistic(unlabelled="greedy"))
    results = bw.run(env=env, policies=policy, horizon=1000, cost=1, trials=16)
    constant = math.sqrt(2 * math.log(2) * 0.5 * 3 * math.log(1 + 1000 / 3))
    assert (results.labels == math.ceil((1000 * constant / 2) ** (2 / 3))).all()
    assert results.action_regret.mean() < 100  # guessing loses 500


def test_regret_constants_by_hand(observe):
    assert Thompson().regret_constant(observe(bw.Problem(arms=4)), False) == pytest.approx(1.66511)
    problem = bw.Problem(arms=5, dim=5, rewards="real", noise_var=0.1)
    # √(2 ln 5 · 0.3 · 5 ln 401)
    assert LinThompson().regret_constant(observe(problem), False) == pytest.approx(5.37968, 1e-4)


@pytest.mark.parametrize("policy", [LinThompson(), Logistic(), LinearVoI()], ids=type)
def test_zero_contexts_stay_finite_and_ties_follow_the_priority(policy, observe):
    step, greedy, state = jax.jit(policy.step), jax.jit(policy.greedy), policy.init(CLICKS)
    for t, (priority, cost) in enumerate([([0, 2, 1], 1.0), ([1, 0, 2], 0.0)], start=1):
        obs = observe(CLICKS, t=t, cost=cost, priority=priority)
        state, arm, _ = step(state, KEY, obs)
        assert arm == greedy(state, obs) == np.argmax(priority)
        state = jax.jit(policy.update)(state, arm, 1.0)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))


@pytest.mark.parametrize(
    ("policy", "env", "message"),
    [
        (Thompson(belief="beta"), bw.envs.Gaussian(means=[0, 1]), r"within \[0, 1\]"),
        (Thompson(prior_a=2.0), bw.envs.Gaussian(means=[0, 1]), "beliefs are Gaussian"),
        (Thompson(noise_var=1.0), bw.envs.TwoArmed(gap=0.1), "beliefs are Beta"),
        (Thompson(), bw.envs.Linear(), "ignores contexts"),
        (LinThompson(), bw.envs.TwoArmed(gap=0.1), "needs contexts"),
        (Logistic(), bw.envs.TwoArmed(gap=0.1), "needs contexts"),
        (Logistic(), bw.envs.Linear(), r"within \[0, 1\]"),
        (Logistic(learning_rate=0.0), bw.envs.Linear(), "learning_rate = 0"),
    ],
)
def test_a_learner_that_does_not_fit_is_refused(policy, env, message):
    with pytest.raises(bw.InputError, match=message):
        bw.run(env=env, policies=policy, horizon=10, cost=1)
