"""Changing environments follow the laws that they state, and regret follows the best arm."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bwcro_jax as bw
from bwcro_jax.envs import Drifting, DriftingLinear
from tests.own_parts import FixedArm

STEPS = 21


@jax.jit
def _paths(env):
    def path(key):
        def move(instance, t):
            return env.move(instance, jax.random.fold_in(key, t), t, 0), instance

        first = env.init(jax.random.fold_in(key, 0), 1.0, STEPS)
        return jax.lax.scan(move, first, jnp.arange(1, STEPS + 1))[1]

    return jax.vmap(path)(jax.random.split(jax.random.key(0), 4000))


def paths(env):
    """`[trials, steps, size]` instances."""
    return np.asarray(_paths(env), float)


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
    moved = np.diff(paths(Drifting(rate=rate, change=change)), axis=1) != 0
    assert (moved == np.isin(np.arange(1, STEPS), after)[None, :, None]).all()


class Constant(FixedArm):
    def committed(self, state, obs):
        return True


def test_regret_is_against_each_steps_best_arm_though_the_policy_has_committed():
    env = Drifting(rate=0.1, noise_var=4.0)
    results = bw.run(env=env, policies=Constant(arm=[0, 1]), horizon=2000, cost=1, trials=20)
    # E(X − Y)⁺ for standard normals
    assert float(results.regret.mean()) / 2000 == pytest.approx(1 / np.sqrt(np.pi), abs=0.02)
    assert (results.regret > 500).all()  # with fixed means, one of the two arms would have none


def test_gaussian_rewards_have_the_stated_noise():
    rewards = Drifting(rate=0.1, noise_var=4.0).reward(1.0, jnp.asarray(stats.norm.cdf([-1, 2])))
    np.testing.assert_allclose(rewards, [-1, 5], rtol=1e-5)


def test_rewards_are_linear_in_weights_of_unit_length():
    env = DriftingLinear(rate=0.1, arms=3, dim=2)
    means, contexts = jax.jit(env.round)(jnp.array([3.0, -4.0]), 1, jnp.linspace(0.1, 0.8, 6))
    np.testing.assert_allclose(means, np.asarray(contexts) @ [0.6, -0.8], atol=1e-6)
