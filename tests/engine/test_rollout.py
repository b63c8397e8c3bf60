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


def under(labels, policy=bw.policies.UCB(), env=bw.envs.TwoArmed(gap=0.3)):  # noqa: B008
    return bw.rollout(policy, env, KEYS[1], horizon=40, cost=0.1, labels=labels)


@pytest.mark.parametrize(
    ("env", "error", "misfit"),
    [
        (bw.envs.TwoArmed(gap=0.3), "flip", "noise_var"),
        pytest.param(bw.envs.Gaussian(means=[0, 0.3]), "noise_var", "flip", marks=pytest.mark.slow),
    ],
)
def test_labels_may_be_traced_and_those_that_a_sweep_refuses_give_nan(env, error, misfit):
    good = [bw.Labels(delay=2), bw.Labels(delay=9, **{error: 0.4})]
    bad = [bw.Labels(delay=-5), bw.Labels(lost=7.0), bw.Labels(**{misfit: 0.1})]
    stacked = jax.tree.map(lambda *values: jnp.array(values), *good, *bad)
    found = jax.jit(jax.vmap(lambda labels: under(labels, env=env)))(stacked)
    swept = bw.run(
        env=env,
        policies="ucb",
        horizon=40,
        cost=0.1,
        trials=2,
        labels={"delay": [2, 9], error: [0, 0.4]},
    )
    expected = np.diag(swept.regret.sel(trial=1, policy="ucb"))
    assert expected[0] != expected[1]
    np.testing.assert_allclose(found.regret[:2], expected, rtol=1e-5)
    assert np.isnan(found.regret[2:]).all() and np.isnan(found.reward[2:]).all()


def test_regret_has_a_gradient_in_the_prices_of_traced_labels():
    labels = bw.Labels(delay=2, sources={"only": bw.Source(price=3.0)})
    slopes = jax.jit(jax.grad(lambda labels: under(labels).regret, allow_int=True))(labels)
    assert slopes.sources["only"].price == pytest.approx(40 * 0.1)


def test_a_traced_key_is_not_held_against_a_policy_that_cannot_use_it():
    searching = bw.policies.BAMCP(simulations=10, depth=2)
    assert jax.eval_shape(under, bw.Labels(lost=0.1), searching).regret.shape == ()
    with pytest.raises(bw.InputError, match="cannot be traced"):
        jax.eval_shape(lambda labels: under(labels, bw.policies.BayesOptimal()), bw.Labels())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"delay": -5, "lost": 7}, "labels: delay = -5: should be at least 0"),
        ({"lost": 7}, "labels: lost = 7: should be less than 1"),
        ({"delay_law": "normal"}, "unknown delay_law"),
        ({"sources": {"crowd": {"prices": [1, -1]}}}, r"sources.crowd: prices\[1\] = -1"),
        ({"sources": {"crowd": {"flop": 0.1}}}, "did you mean 'flip'"),
        ({"noise_var": 0.1}, "noise_var is for real-valued labels"),
        ({"flip": 0.4999999999}, "less than 0.5 once rounded to float32"),
    ],
)
def test_labels_are_refused_as_a_sweep_refuses_them(keys, message):
    with pytest.raises(bw.InputError, match=message):
        under(bw.Labels(**keys))
    with pytest.raises(bw.InputError, match=message):
        bw.run(env=bw.envs.TwoArmed(gap=0.3), policies="ucb", horizon=9, cost=1, labels=keys)


def test_its_matrix_products_are_in_full_precision_as_a_sweeps_are():
    def regret(key):
        return bw.rollout(bw.policies.LinUCB(), bw.envs.Linear(), key, horizon=3, cost=1).regret

    with jax.default_matmul_precision("tensorfloat32"):
        program = str(jax.make_jaxpr(regret)(jax.random.key(0)))
    assert program.count("precision=(Precision.HIGHEST") == program.count("dot_general[") > 0
