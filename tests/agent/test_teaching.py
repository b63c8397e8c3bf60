"""Starting from labels that the user already has."""

import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from tests.agent.probes import Witness, refused

TWO_ARMS = bw.Problem(arms=2)
LINEAR = bw.envs.Linear(arms=3, dim=2)


def test_taught_labels_act_as_a_pilot_does():
    pilot = bw.policies.VoI(pilot_labels=[12, 8], pilot_rewards=[5, 5])
    piloted, taught, fresh = (
        bw.Agent(policy, TWO_ARMS, horizon=2000, cost=0.1) for policy in (pilot, "voi", "voi")
    )
    taught.teach(action=[0] * 12 + [1] * 8, reward=[0] * 7 + [1] * 10 + [0] * 3)
    assert (taught.steps, taught.labels, taught.spent) == (0, 0, 0)

    def decisions(agent):
        for draw in np.random.default_rng(0).random(100):
            yield (decision := agent.act())
            if decision.pay:
                agent.learn(draw < 0.5)

    assert list(decisions(taught)) == list(decisions(piloted)) != list(decisions(fresh))


def test_they_spend_no_budget():
    agent = bw.Agent(bw.policies.Budget(base="ucb", max_labels=1), TWO_ARMS, horizon=5, cost=1)
    agent.teach(action=[0, 1, 1], reward=[0, 1, 1])
    assert agent.state.base.count.tolist() == [1, 2]
    assert agent.act().pay


@pytest.mark.parametrize("played_only", [False, True])
def test_a_linear_policy_fits_them_as_ridge_regression_does(played_only):
    random = np.random.default_rng(0)
    contexts, actions = random.normal(size=(30, 3, 2)), random.integers(3, size=30)
    played, rewards = contexts[np.arange(30), actions], random.normal(size=30)
    problem = bw.Problem(arms=3, dim=2, rewards="real", noise_var=0.5)
    agent = bw.Agent("linucb", problem, horizon=10, cost=1)
    agent.teach(played if played_only else contexts, action=actions, reward=rewards)
    expected = np.linalg.solve(played.T @ played + 0.5 * np.eye(2), played.T @ rewards)
    np.testing.assert_allclose(agent.state.weights, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action": None}, "give lists of `action` and `reward`"),
        ({"reward": 1}, "give lists of `action` and `reward`"),
        ({"action": [0]}, "action has 1 values for 2 labels"),
        ({"action": [0, 3]}, "label 1: unknown action '3'"),
        ({"reward": [1, np.nan]}, "label 1: reward = nan"),
        ({"items": np.ones((3, 3, 2))}, "3 items for 2 labels"),
        ({"items": None}, "should be a list of contexts"),
        ({"source": None}, r"one of \['a', 'b'\]"),
        ({"source": "c"}, "unknown source 'c'"),
    ],
)
def test_a_wrong_lesson_teaches_nothing(changes, message):
    labels = {"sources": {"a": {}, "b": {"price": 2}}}
    agent = bw.Agent(Witness(), LINEAR, horizon=9, cost=1, labels=labels)
    lesson = {"items": np.ones((2, 3, 2)), "action": [0, 2], "reward": [1, 0.5], "source": "b"}
    refused(agent, lambda: agent.teach(**lesson | changes), message)
    agent.teach(**lesson)
    assert (agent.state["last"].source, agent.state["last"].reward) == (2, 0.5)


class Remembering(bw.Policy):
    """Credits a reward to the context that it played last."""

    def init(self, problem):
        return jnp.zeros(problem.dim), jnp.zeros(problem.dim)

    def step(self, state, key, obs):
        return (obs.contexts[0], state[1]), 0, True

    def update(self, state, action, reward):
        return state[0], state[1] + reward * state[0]


def test_a_policy_that_would_credit_the_wrong_step_is_refused():
    with pytest.raises(bw.InputError, match="define `learn"):
        bw.Agent(Remembering(), LINEAR, horizon=9, cost=1, labels={"delay": 1})
    agent = bw.Agent(Remembering(), LINEAR, horizon=9, cost=1)
    refused(agent, lambda: agent.teach(np.ones((1, 2)), action=[0], reward=[1]), "define `learn")
    solved = bw.Agent("bayes_optimal", TWO_ARMS, horizon=40, cost=0.01)
    refused(solved, lambda: solved.teach(action=[1], reward=[1]), "like a late one.*use voi")
