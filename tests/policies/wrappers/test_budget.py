"""The label budget, and the skipping of trials that have spent it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax.policies import DMR, UCB, Budget, Doubling, FixedN, LinUCB, Thompson, WiW

ENV = bw.envs.TwoArmed(gap=0.2)
PROBLEM = ENV.problem()


class Alternating(bw.Policy):
    """Defines no `greedy`."""

    def init(self, problem):
        return ()

    def step(self, state, key, obs):
        return state, obs.t % 2, obs.t % 3 == 0

    def update(self, state, action, reward):
        return state


class Restless(Alternating):
    """Its estimate moves without any label."""

    def init(self, problem):
        return jnp.int32(0)

    def step(self, state, key, obs):
        return state + 1, state % 2, True

    def greedy(self, state, obs):
        return state % 2


def stepped(policy, observe, rewards, **told):
    """The actions, labels and promised last steps (0 for none) of a trial that is never skipped."""

    def step(state, item):
        obs = observe(PROBLEM, t=item[0], horizon=len(rewards), **told)
        after, action, label = policy.step(state, jax.random.key(item[0]), obs)
        until = jnp.where(policy.committed(state, obs) & ~label, policy.commitment_ends(obs), 0)
        learnt = policy.update(after, action, item[1][action])
        after = jax.tree.map(lambda new, old: jnp.where(label, new, old), learnt, after)
        return after, (action, label, until)

    steps = jnp.arange(1, len(rewards) + 1)
    return map(np.asarray, jax.lax.scan(step, policy.init(PROBLEM), (steps, rewards))[1])


REWARDS = jnp.asarray(np.random.default_rng(0).random((600, 2)) < [0.4, 0.6], float)


def test_a_list_of_budgets_is_an_axis_and_none_is_exceeded():
    policy = Budget(base=Thompson(), max_labels=[0, 1, 200, 5000])
    results = bw.run(env=ENV, policies=policy, horizon=1000, cost=1, trials=200).isel(policy=0)
    assert (results.labels.values == np.array([[0], [1], [200], [1000]])).all()
    on_best = results.ended_on_best.mean("trial")
    assert on_best.sel(max_labels=0) == pytest.approx(0.5, abs=0.12)
    assert on_best.sel(max_labels=200) > 0.95
    assert results.action_regret.sel(max_labels=5000).mean() < 15  # guessing loses 100


def test_it_follows_the_base_until_spent_and_then_the_best_estimate(observe):
    actions, labels, _ = stepped(Budget(base=UCB(), max_labels=40), observe, REWARDS)
    np.testing.assert_array_equal(
        actions[:40], next(stepped(Budget(base=UCB(), max_labels=600), observe, REWARDS))[:40]
    )
    np.testing.assert_array_equal(labels, np.arange(600) < 40)
    means = [np.asarray(REWARDS)[:40, arm][actions[:40] == arm].mean() for arm in (0, 1)]
    assert (actions[40:] == np.argmax(means)).all()


@pytest.mark.parametrize("base", [Alternating(), Doubling(base=Alternating())], ids=type)
def test_a_base_without_greedy_goes_on_playing(base, observe):
    actions, labels, until = stepped(Budget(base=base, max_labels=2), observe, REWARDS)
    np.testing.assert_array_equal(actions, np.arange(1, 601) % 2)
    assert (np.flatnonzero(labels) + 1).tolist() == [3, 6]
    assert not until.any()


@pytest.mark.parametrize(
    ("policy", "skips"),
    [
        (Budget(base=Restless(), max_labels=9), True),
        (FixedN(base=Restless(), K=1.0, then="greedy"), True),
        (Budget(base=UCB(), max_labels=9, then="base"), True),
        (Budget(base=WiW(), max_labels=500), True),
        (Budget(base=DMR(), max_labels=9, then="base"), False),
        (Budget(base=Doubling(base=WiW(), first_horizon=10), max_labels=45), True),
        (
            Doubling(base=Budget(base=FixedN(base=UCB(), K=2.0), max_labels=12), first_horizon=10),
            True,
        ),
    ],
)
def test_every_commitment_is_kept(policy, skips, observe):
    actions, labels, until = stepped(policy, observe, REWARDS, cost=5.0)
    assert bool(until[-1]) == skips
    for first in np.flatnonzero(until):
        covered = slice(first, until[first])
        assert not labels[covered].any()
        assert (actions[covered] == actions[first]).all()


def test_then_base_keeps_the_optimism_unless_the_base_drops_it(observe):
    problem = bw.Problem(arms=2, dim=1, rewards="real")
    obs = observe(problem, [[0.1], [-1.0]])

    def action(base, then):
        policy = Budget(base=base, max_labels=0, then=then)
        state = policy.init(problem)
        state = state._replace(base=state.base._replace(weights=jnp.array([0.1])))
        return policy.step(state, jax.random.key(0), obs)[1]

    assert action(LinUCB(), "base") == 1
    assert action(LinUCB(), "greedy") == action(LinUCB(unlabelled="greedy"), "base") == 0


@pytest.mark.parametrize("max_labels", [-1, 2.5])
def test_a_budget_is_a_count(max_labels):
    with pytest.raises(bw.InputError, match="max_labels"):
        bw.run(env=ENV, policies=Budget(base=UCB(), max_labels=max_labels), horizon=9, cost=1)
