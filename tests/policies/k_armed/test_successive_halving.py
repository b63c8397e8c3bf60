import math

import jax
import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax.policies import SuccessiveHalving

ARMS, ITEMS = 11, 30
TABLE = np.random.default_rng(0).normal(0.1 * np.arange(ARMS), 1, (ITEMS, ARMS))
ENV = bw.envs.Scores(table=TABLE)


def halving(rewards, budget):
    """Each arm's number of labels and the winner, from `[arms]` lists of its ratings in order."""
    alive, counts = list(range(ARMS)), np.zeros(ARMS, int)
    while len(alive) > 1:
        left, stages = budget - counts.sum(), math.ceil(math.log2(len(alive)))
        counts[alive] += min(max(left // len(alive) // stages, 1), ITEMS - counts.max())
        alive.sort(key=lambda arm: -np.mean(rewards[arm][: counts[arm]]))
        alive = alive[: max(min(math.ceil(len(alive) / 2), budget - counts.sum()), 1)]
    return counts, alive[0]


@jax.jit
def steps_of(budget, seed):
    policy, key = SuccessiveHalving(budget=budget), jax.random.key(seed)
    return bw.rollout(policy, ENV, key, horizon=400, cost=1).steps


@pytest.mark.parametrize("budget", [11, 14, 40, 131, 260, 10**6])
def test_it_equals_a_plain_implementation(budget):
    for seed in range(5):
        steps = jax.tree.map(np.asarray, steps_of(budget, seed))
        rewards = [steps.reward[(steps.action == arm) & (steps.source > 0)] for arm in range(ARMS)]
        counts, winner = halving(rewards, min(budget, 400))
        assert list(map(len, rewards)) == counts.tolist() and counts.sum() <= budget
        assert (steps.action[counts.sum() :] == winner).all()


@pytest.mark.parametrize(("budget", "labels"), [(0, 0), (1, 0), (4, 4)])
def test_a_budget_below_the_arms_tries_some_at_random(budget, labels):
    runs = [steps_of(budget, seed) for seed in range(60)]
    assert {int(steps.source.sum()) for steps in runs} == {labels}
    assert len({int(steps.action[0]) for steps in runs}) == ARMS


def test_a_stage_is_an_order_and_waits_for_its_labels():
    labels, key = bw.Labels(rounds=2, delay=5), jax.random.key(0)
    run = bw.rollout(SuccessiveHalving(budget=88), ENV, key, horizon=120, cost=1, labels=labels)
    # Eleven arms get 4 labels each, and then the best ⌈√11⌉ = 4 get 11 more.
    assert sorted(run.state.stats.count.tolist()) == [4] * 7 + [15] * 4
    assert np.flatnonzero(np.diff(run.steps.source)).tolist() == [43, 49, 93]


def test_the_default_budget():
    env, key = bw.envs.Bernoulli(means=[0.4, 0.6]), jax.random.key(0)
    run = jax.vmap(lambda c: bw.rollout(SuccessiveHalving(), env, key, horizon=400, cost=c).labels)
    assert run(np.array([1.0, 0.0])).tolist() == [42, 200]  # (2 · 0.25 · 400²)^(1/3) = 43.1
