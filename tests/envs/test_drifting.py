"""Changing environments follow the laws that they state, and regret follows the best arm."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bwcro_jax as bw
from bwcro_jax.envs import Drifting, DriftingLinear

STEPS = 21


def paths(env, trials=4000):
    """`[trials, steps, size]` instances."""

    def path(key):
        def move(instance, t):
            return env.move(instance, jax.random.fold_in(key, t), t, 0), instance

        first = env.init(jax.random.fold_in(key, 0), 1.0, STEPS)
        return jax.lax.scan(move, first, jnp.arange(1, STEPS + 1))[1]

    return np.asarray(jax.jit(jax.vmap(path))(jax.random.split(jax.random.key(0), trials)), float)


@pytest.mark.parametrize("change", ["gradual", "abrupt"])
def test_means_stay_uniform_and_forget_at_the_rate(change):
    env = Drifting(rate=0.05, change=change)
    normals = paths(env)
    last = jax.vmap(lambda instance: env.round(instance, 1, None).means)(normals[:, -1])
    assert stats.kstest(np.ravel(last), "uniform").pvalue > 1e-3
    correlations = np.corrcoef([*normals[:, 0].T, *normals[:, -1].T])
    np.testing.assert_allclose(np.diag(correlations, 2), 0.95**20, atol=0.05)
    assert abs(correlations[2, 3]) < 0.05
    moved = np.diff(normals, axis=1) != 0
    assert moved.mean() == pytest.approx(0.05 if change == "abrupt" else 1, abs=0.002)
    if change == "abrupt":
        assert moved.all(axis=2).mean() == pytest.approx(0.05**2, rel=0.25)


def test_an_abrupt_change_redraws_all_the_weights_at_once():
    moved = np.diff(paths(DriftingLinear(rate=0.05, dim=3, change="abrupt")), axis=1) != 0
    np.testing.assert_array_equal(moved.all(axis=2), moved.any(axis=2))
    assert moved.mean() == pytest.approx(0.05, abs=0.003)


@pytest.mark.parametrize(
    ("change", "rate", "after"),
    [
        ("periodic", 1 / 7, [7, 14]),
        ("periodic", 0.0, []),
        ("abrupt", 0.0, []),
        ("gradual", 0.0, []),
    ],
)
def test_when_changes_come(change, rate, after):
    moved = np.diff(paths(Drifting(rate=rate, change=change), trials=2), axis=1) != 0
    assert (moved == np.isin(np.arange(1, STEPS), after)[None, :, None]).all()


class Constant(bw.Policy):
    arm: int = 0

    def init(self, problem):
        return ()

    def step(self, state, key, obs):
        return state, self.arm, False

    def update(self, state, action, reward):
        return state

    def committed(self, state, obs):
        return True


def test_regret_is_against_each_steps_best_arm_though_the_policy_has_committed():
    env = Drifting(rate=0.1, noise_var=4.0)
    results = bw.run(env=env, policies=Constant(arm=[0, 1]), horizon=2000, cost=1, trials=20)
    # E(X − Y)⁺ for standard normals
    assert float(results.regret.mean()) / 2000 == pytest.approx(1 / np.sqrt(np.pi), abs=0.02)
    steps = bw.rollout(Constant(), env, jax.random.key(3), horizon=2000, cost=1).steps
    means = np.asarray(steps.means, float)
    by_hand = (means.max(axis=1)[:, None] - means).sum(axis=0)
    np.testing.assert_allclose(results.regret.sel(trial=3).squeeze(), by_hand, rtol=1e-4)
    assert stats.kstest(steps.reward - means[:, 0], stats.norm(0, 2).cdf).pvalue > 1e-3


def test_rewards_are_linear_in_unit_weights_that_change():
    env = DriftingLinear(rate=0.1, change="periodic", arms=4, dim=3)
    steps = bw.rollout(Constant(), env, jax.random.key(0), horizon=20, cost=1).steps
    weights = (np.linalg.pinv(np.asarray(steps.contexts, float)) @ steps.means[..., None])[..., 0]
    np.testing.assert_allclose(np.linalg.norm(weights, axis=1), 1, atol=1e-4)
    assert np.flatnonzero(np.abs(np.diff(weights, axis=0)).max(axis=1) > 1e-3).tolist() == [9]
