"""An agent runs on native code, and says so when it cannot."""

import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw


class Spectral(bw.Policy):
    def init(self, problem):
        return jnp.eye(2)

    def step(self, state, key, obs):
        return state, (abs(jnp.fft.fft(state[0])[0]) > 1.5).astype(int), True

    def update(self, state, action, reward):
        return state + reward


def test_a_policy_without_native_rules_is_named_and_still_runs(tmp_path):
    options = {"problem": bw.Problem(arms=2), "horizon": 5, "cost": 1}
    with pytest.raises(bw.InputError, match=r'engine = "native" has no rule for .*complex'):
        bw.Agent(Spectral(), **options, engine="native")
    with pytest.warns(UserWarning, match="the agent runs on the xla engine.*complex"):
        agent = bw.Agent(Spectral(), **options)
    assert (agent.engine, agent.act().action) == ("xla", 0)
    agent.learn(1)
    assert agent.act().action == 1


@pytest.mark.filterwarnings("error")
def test_the_engines_agree_and_a_file_keeps_the_choice(tmp_path):
    problem = bw.Problem(arms=3, dim=2, rewards="real")
    native, xla = (
        bw.Agent("linucb", problem, horizon=30, cost=1, engine=x) for x in ("auto", "xla")
    )
    xla.save(tmp_path / "agent")
    xla = bw.Agent.load(tmp_path / "agent")
    assert (native.engine, xla.engine) == ("native", "xla")
    for contexts in np.random.default_rng(0).normal(size=(30, 3, 2)):
        decision = native.act(contexts)
        assert decision == xla.act(contexts)
        for agent in (native, xla):
            agent.learn(contexts[decision.action, 0])
    np.testing.assert_allclose(native.state.weights, xla.state.weights, atol=1e-5)


def test_a_step_that_writes_nothing_is_not_logged():
    runner = bw.Agent("ucb", bw.Problem(arms=2), horizon=5, cost=1)._runner
    assert (runner._act.writes, runner._learn.writes) == (False, True)
