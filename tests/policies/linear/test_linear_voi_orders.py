"""`linear_voi` under `[labels]`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax.policies import LinearVoI

RANDOM_STEP = 0.52  # the regret of a guess at d = k = 5


def test_a_delay_costs_about_as_many_random_steps_and_no_more_labels():
    keys = {"horizon": 10_000, "cost": 1, "trials": 64, "labels": {"delay": [0, 100]}}
    results = bw.run(env=bw.envs.Linear(noise_var=0.01), policies="linear_voi", **keys)
    now, late = (results.sel(delay=delay).mean() for delay in (0, 100))
    assert late.regret < 1.15 * (now.regret + 100 * RANDOM_STEP)
    assert late.labels < 1.15 * now.labels


@pytest.fixture(scope="module")
def roll():
    """Eight trials with an exact expert and a crowd whose labels are worth a quarter as much."""

    def trial(key, rounds, price, delay):
        crowd = bw.Source(price=price, noise_var=3.0, delay=delay)
        labels = bw.Labels(rounds=rounds, sources={"expert": bw.Source(), "crowd": crowd})
        env = bw.envs.Linear(arms=3, dim=2, noise_var=1.0)
        return bw.rollout(LinearVoI(), env, key, horizon=2000, cost=1.0, labels=labels)

    trials = jax.jit(jax.vmap(trial, (0, None, None, None)))
    return lambda *terms: jax.device_get(trials(jax.random.split(jax.random.key(0), 8), *terms))


@pytest.mark.slow
def test_orders_grow_and_together_are_about_as_large_as_a_single_one(roll):
    one, three = roll(1, 9.0, 0), roll(3, 9.0, 0)
    first, second = [], []
    for sources in three.steps.source:
        edges = np.flatnonzero(np.diff(sources > 0, prepend=False))
        assert len(edges) == 6
        first.append(edges[1] - edges[0]), second.append(edges[3] - edges[2])
    assert np.mean(first) < np.mean(second) < one.labels.mean() / 2
    assert 0.7 < three.labels.mean() / one.labels.mean() < 1.5


@pytest.mark.parametrize(("price", "delay", "source"), [(0.5, 0, 1), (0.02, 0, 2), (0.02, 1500, 1)])
def test_the_last_order_goes_to_the_source_that_suits_it(roll, price, delay, source):
    sources = roll(4, price, delay).steps.source
    assert all(row[row > 0][-1] == source for row in sources)


def test_each_label_is_weighed_by_the_noise_of_its_source(roll):
    found = roll(4, 0.02, 0)
    ahead, root = found.state.pipeline.root, found.state.ridge.root
    np.testing.assert_array_equal(ahead, root)
    for trial, sources in enumerate(found.steps.source):
        paid = np.flatnonzero(sources)
        x = found.steps.contexts[trial, paid, found.steps.action[trial, paid]].astype(float)
        precision = 2 * np.eye(2) + x.T @ (x / np.where(sources[paid] == 2, 4, 1)[:, None])
        np.testing.assert_allclose(root[trial] @ root[trial].T @ precision, np.eye(2), atol=1e-3)


def test_a_flipped_label_is_solved_for_the_true_reward():
    policy, problem = LinearVoI(), bw.Problem(arms=2, dim=1, labels=bw.Labels(flip=0.25))
    one = jnp.int32(1)
    state = policy.learn(policy.init(problem), bw.Feedback(one, 1.0, np.ones(1), one, one))
    # The label stands for 1.5 with variance 1, against a prior of variance 1/4.
    assert state.ridge.weights[0] == pytest.approx(1.5 * 0.25 / 1.25)
