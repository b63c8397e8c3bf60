"""Misuse raises `InputError` and changes nothing."""

import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from tests.agent.probes import refused

TWO_ARMS = bw.Problem(arms=2)
LINEAR = bw.envs.Linear(arms=3, dim=2)


def ucb(problem=TWO_ARMS, horizon=10):
    return bw.Agent("ucb", problem, horizon=horizon, cost=1)


def test_calls_out_of_turn():
    agent = ucb()
    refused(agent, lambda: agent.learn(1), "no reward is awaited")
    refused(agent, agent.skip, "no reward is awaited")
    agent.act()
    refused(agent, agent.act, "step 1 paid for a reward")
    agent.learn(True)
    refused(agent, lambda: agent.learn(1), "no reward is awaited")


def test_acting_past_the_horizon():
    agent = ucb(horizon=3)
    for _ in range(3):
        agent.act()
        agent.learn(0)
    refused(agent, agent.act, "all 3 steps of the horizon are taken")


def test_a_reward_after_an_unpaid_step():
    broke = bw.Agent(bw.policies.Budget(base="ucb", max_labels=0), TWO_ARMS, horizon=5, cost=1)
    assert not broke.act().pay
    refused(broke, lambda: broke.learn(1), "no reward is awaited")


@pytest.mark.parametrize(
    ("rewards", "reward", "message"),
    [
        ("binary", 0.5, "should be 0 or 1"),
        ("unit", 1.2, r"within \[0, 1\]"),
        ("unit", -1e-9, r"within \[0, 1\]"),
        ("real", np.nan, "reward = nan: should be finite"),
        ("real", -np.inf, "should be finite"),
        ("real", 1e300, "should be finite"),
        ("real", np.ma.masked, "should be finite"),
        ("real", None, "one number, not None"),
        ("real", "1", "one number, not '1'"),
        ("real", 1j, "one number"),
        ("real", [1.0, 0.0], r"not of shape \(2,\)"),
    ],
)
def test_bad_rewards(rewards, reward, message):
    agent = ucb(bw.Problem(arms=2, rewards=rewards))
    action, _ = agent.act()
    refused(agent, lambda: agent.learn(reward), message)
    agent.learn(np.float32(1))
    assert agent.state.mean[action] == 1


@pytest.mark.parametrize(
    ("contexts", "message"),
    [
        (None, r"\(3, 2\), not None"),
        (np.ones((2, 3)), r"\(3, 2\), not of shape \(2, 3\)"),
        (np.ones(2), r"not of shape \(2,\)"),
        ([[1, 2], [3, 4], [5]], "should be numbers"),
        ([["a", "b"]] * 3, "should be numbers"),
        ([[1, 2], [3, np.nan], [5, 6]], r"contexts\[1, 1\] = nan"),
    ],
)
def test_bad_contexts(contexts, message):
    agent = bw.Agent("linear_voi", LINEAR, horizon=100, cost=0.01)
    refused(agent, lambda: agent.act(contexts), message)
    assert agent.act([[1, 0], [0, 1], [-1, 0]]).pay


def test_contexts_for_a_problem_without_any():
    agent = ucb()
    refused(agent, lambda: agent.act(np.ones((2, 3))), "has no contexts")


def test_a_skipped_label_teaches_nothing_and_spends_no_budget():
    agent = bw.Agent(bw.policies.Budget(base="ucb", max_labels=1), TWO_ARMS, horizon=5, cost=1)
    first = agent.act()
    agent.skip()
    assert (agent.steps, agent.labels, agent.state.base.count.sum()) == (1, 0, 0)
    assert agent.act() == first == (first.action, True)
    agent.learn(1)
    assert not agent.act().pay


class Faulty(bw.Policy):
    def init(self, problem):
        return jnp.zeros(())

    def step(self, state, key, obs):
        return state, 5 * (obs.t - 1), True

    def update(self, state, action, reward):
        return reward / reward


def test_a_faulty_policy_cannot_spoil_the_agent():
    agent = bw.Agent(Faulty(), TWO_ARMS, horizon=5, cost=1)
    agent.act()
    refused(agent, lambda: agent.learn(0), "NaN in the policy's state")
    agent.learn(1)
    refused(agent, agent.act, "plays arm 5, but the arms are 0 to 1")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"policy": "ubc"}, "did you mean 'ucb'"),
        ({"policy": "linucb"}, "needs contexts"),
        ({"policy": bw.policies.UCB(delta=[0.1, 0.2])}, "delta is a list"),
        ({"policy": "bayes_optimal", "horizon": None}, "solved in advance"),
        ({"policy": "skyline", "problem": LINEAR}, "an agent has none"),
        ({"problem": 2}, "problem: should be a bwcro_jax.Problem"),
        ({"problem": bw.Problem(arms=0)}, "arms = 0"),
        ({"problem": bw.Problem(arms=2, noise_var=0.0)}, "noise_var = 0"),
        ({"problem": bw.Problem(arms=2, rewards="clicks")}, "unknown rewards 'clicks'"),
        ({"problem": bw.envs.TwoArmed(gap=[0.1, 0.2])}, "gap is a list"),
        ({"cost": -1}, "cost = -1"),
        ({"horizon": 0}, "horizon = 0"),
        ({"trial": -1}, "trial = -1"),
        ({"engine": "fast"}, "unknown engine 'fast'"),
        ({"labels": {"delay": -1}}, "labels: delay = -1"),
        ({"labels": {"delay": [1, 2]}}, "labels: delay is a list"),
        ({"labels": {"prices": [1, 2, 3]}}, "labels: prices has 3 values for 2 arms"),
        ({"labels": {"rounds": 2}}, "does not work with rounds"),
    ],
)
def test_bad_settings(changes, message):
    settings = {"policy": "ucb", "problem": TWO_ARMS, "horizon": 10, "cost": 1} | changes
    with pytest.raises(bw.InputError, match=message):
        bw.Agent(**settings)


def test_a_value_that_float32_rounds_out_of_range_is_named():
    with pytest.raises(bw.InputError, match=r"labels: flip = 0.4999999999: .* rounded to float32"):
        bw.Agent("voi", bw.Problem(arms=2), horizon=5, cost=1, labels={"flip": 0.4999999999})
