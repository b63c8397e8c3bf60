import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax.engine.batch import runner
from bwcro_jax.limits import MAX_HORIZON
from bwcro_jax.policies import AnytimeVoI, Budget, VoI
from tests.marks import slow_except

ENV = bw.envs.BernoulliPrior(arms=3)


def observed(t, horizon=None):
    problem = bw.Problem(arms=2)
    contexts, priority = jnp.zeros((2, 0)), jnp.arange(2)
    return bw.Obs(
        t=t, horizon=horizon, cost=1, contexts=contexts, priority=priority, problem=problem
    )


def test_a_commitment_ends_at_the_next_reopening():
    policy = AnytimeVoI()
    ends = np.array([end for end in policy.reopenings if end < MAX_HORIZON], np.int32)
    assert ends[[0, 1, 15, 16, 23, 24]].tolist() == [32, 64, 512, 576, 1024, 1152]
    assert (policy.commitment_ends(observed(ends)) == ends).all()
    assert (policy.commitment_ends(observed(ends[:-1] + 1)) == ends[1:]).all()


@pytest.mark.parametrize(
    ("t", "ahead"), [(1, 300), (96, 300), (97, 3 * 128**0.5 * 10), (7000, 7168)], ids=str
)
def test_it_is_voi_with_a_guess_and_needs_no_horizon(t, ahead, monkeypatch):
    monkeypatch.setattr(VoI, "step", lambda self, state, key, obs: obs.remaining)
    policy = AnytimeVoI(shortest=100, lookahead=3, growth=0.5)
    assert policy.step(None, None, observed(jnp.int32(t))) == int(ahead)


class Stepped(AnytimeVoI):
    def committed(self, state, obs):
        return False


LABELS = {
    "plain": None,
    "late": {"delay": 40, "delay_law": "uniform", "lost": 0.2},
    "orders": {"rounds": 4, "delay": 5},
    "sources": {"sources": {"exact": {}, "crowd": {"price": 0.2, "flip": 0.2}}},
}


@pytest.mark.parametrize("name", slow_except(LABELS, "plain"))
def test_skipping_changes_no_trial_and_a_longer_run_begins_with_the_shorter(name):
    policies = {"skipped": AnytimeVoI(), "stepped": Stepped()}
    keys = {"cost": 1, "trials": 64, "labels": LABELS[name], "keep": "trial_curves"}
    results = bw.run(env=ENV, policies=policies, horizon=[2000, 20_000], curve_points=10, **keys)
    skipped, stepped = (results.sel(policy=name, drop=True) for name in policies)
    assert skipped.labels_trial_curve.equals(stepped.labels_trial_curve)
    np.testing.assert_allclose(skipped.regret, stepped.regret, rtol=1e-5)
    short, long = skipped.labels_trial_curve
    assert (long[:, 0] == short[:, -1]).all() and (long[:, -1] > long[:, 0]).any()


@pytest.mark.parametrize("policy", slow_except(["bare", "budget"], "bare"))
def test_nearly_all_steps_are_skipped(policy, monkeypatch):
    stepped, advance = [], runner._Run.advance

    def counted(run, done, goal):
        active, (until, points) = run.active, advance(run, done, goal)
        stepped.append(active * (until - done))
        return until, points

    monkeypatch.setattr(runner._Run, "advance", counted)
    given = AnytimeVoI() if policy == "bare" else Budget(base=AnytimeVoI(), max_labels=10**6)
    bw.run(env=ENV, policies=given, horizon=10**6, cost=1, trials=64)
    assert 0 < sum(stepped) < 0.01 * 64 * 10**6


def test_its_regret_is_near_that_of_voi_told_the_horizon():
    keys = {"horizon": [1000, 10_000, 100_000], "cost": [0.1, 10], "pairing": "arm"}
    env = bw.envs.BernoulliPrior(arms=5)
    regret = bw.run(env=env, policies=["anytime_voi", "voi"], trials=8192, **keys).regret
    ours, told = regret.mean("trial")
    assert (ours > told).all() and (ours < 1.35 * told).all()


def test_an_agent_without_a_horizon_takes_a_sweeps_decisions():
    steps = bw.trace("anytime_voi", ENV, horizon=300, cost=0.5)
    agent = bw.Agent("anytime_voi", bw.Problem(arms=3), horizon=None, cost=0.5)
    for action, label, reward in zip(steps.action, steps.label, steps.reward.values, strict=True):
        assert agent.act() == (action, label)
        if label:
            agent.learn(reward)
    assert 5 < steps.label.sum() < 300
