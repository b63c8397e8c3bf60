"""`rollout` is the meaning of a sweep, and works inside a user's own transformations."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw

KEYS = jax.vmap(jax.random.key)(jnp.arange(40))


@pytest.mark.parametrize("labels", [None, bw.Labels(delay=6, flip=0.1, prices=[1, 2])])
def test_a_sweep_is_vmap_of_rollout(labels):
    policy, env = bw.policies.WiW(), bw.envs.TwoArmed(gap=0.5)
    keys = {"horizon": 900, "cost": 0.7, "labels": labels}
    plain = jax.jit(jax.vmap(lambda key: bw.rollout(policy, env, key, **keys)))(KEYS)
    swept = bw.run(env=env, policies=policy, trials=len(KEYS), **keys).squeeze("policy")
    assert len(set(plain.labels.tolist())) > 1 and plain.labels.max() < 900
    np.testing.assert_array_equal(swept.labels, plain.labels)
    np.testing.assert_array_equal(swept.final_arm, plain.steps.action[:, -1])
    for name in ("regret", "action_regret", "reward"):
        np.testing.assert_allclose(swept[name], getattr(plain, name), rtol=1e-4, atol=1e-3)


class Smoothing(bw.Policy):
    rate: float = 0.1

    def init(self, problem):
        return {"estimates": jnp.zeros(problem.arms), "loss": jnp.zeros(())}

    def step(self, state, key, obs):
        return state, obs.argmax(state["estimates"] + 9 * (jnp.arange(2) == obs.t % 2)), True

    def update(self, state, action, reward):
        error = reward - state["estimates"][action]
        estimates = state["estimates"].at[action].add(self.rate * error)
        return {"estimates": estimates, "loss": state["loss"] + error**2}


class TestGradients(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_a_smooth_quantity_matches_finite_differences(self):
        def loss(numbers):
            rate, mean, cost = numbers
            env = bw.envs.Gaussian(means=jnp.array([mean, 0.2]), noise_var=0.3)
            trial = bw.rollout(Smoothing(rate=rate), env, KEYS[3], horizon=60, cost=cost)
            return trial.state["loss"] + trial.regret

        with jax.enable_x64(True):
            at, steps = np.array([0.2, 0.9, 0.5]), 1e-6 * np.eye(3)
            gradient = self.variant(jax.grad(loss))(at)
            ends = jax.jit(jax.vmap(loss))(np.concatenate([at + steps, at - steps]))
            assert np.abs(gradient).min() > 1
            np.testing.assert_allclose(gradient, (ends[:3] - ends[3:]) / 2e-6, rtol=1e-6)


def test_a_grid_under_vmap_is_traced_once():
    @jax.jit
    @chex.assert_max_traces(1)
    def labels(gaps):
        def one(gap):
            env = bw.envs.TwoArmed(gap=gap)
            return bw.rollout(bw.policies.WiW(), env, KEYS[0], horizon=5000, cost=0.01).labels

        return jax.vmap(one)(gaps)

    near, far = labels(jnp.array([0.2, 0.9]))
    assert near > far == labels(jnp.array([0.9, 0.5]))[0]


def test_a_policy_is_refused_where_a_sweep_would_refuse_it():
    keys = {"horizon": 9, "cost": 1, "labels": bw.Labels(rounds=2)}
    with pytest.raises(bw.InputError, match="rounds"):
        bw.rollout(bw.policies.UCB(), bw.envs.TwoArmed(gap=0.1), KEYS[0], **keys)
