"""An operation that only `init` uses leaves the steps on the native engine."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax.engine.batch import sizing

pytestmark = pytest.mark.filterwarnings("error")

ENV = bw.envs.Bernoulli(means=[0.4, 0.6])
KEYS = {"horizon": 20, "cost": 0.1}
NATIVE = '{"mine": "native"}'


class Filtered(bw.Policy):
    """Starts from the spectrum of some noise, and adds each reward to its first entries."""

    scale: float = 1.0
    size: int = bw.static(6)

    def init(self, problem):
        noise = jax.random.normal(problem.key, (self.size,))
        return problem.key, self.scale * jnp.tanh(jnp.fft.fft(noise).real) / jnp.sum(noise**2)

    def step(self, state, key, obs):
        return state, jax.random.bernoulli(key).astype(int), True

    def update(self, state, action, reward):
        return state[0], state[1].at[action].add(reward)

    def metrics(self, state):
        return {"first": state[1][:4]}


def swept(policy, **keys):
    return bw.run(env=ENV, policies={"mine": policy}, **KEYS, **keys).squeeze("policy")


def plain(key, scale=1.0):
    return bw.rollout(Filtered(scale=scale), ENV, key, **KEYS).state[1][:4]


def keys_of(trials):
    return jax.vmap(jax.random.key)(jnp.arange(trials))


def test_a_sweep_a_trace_and_an_agent_stay_native():
    results = swept(Filtered(scale=[1.0, 3.0]), trials=700, engine="native")
    assert results.attrs["engine"] == NATIVE
    expected = jax.vmap(lambda key: plain(key, 3.0))(keys_of(700))
    np.testing.assert_allclose(results["first"].sel(scale=3), expected, atol=1e-4)

    steps = bw.trace(Filtered(), ENV, **KEYS, trial=600)
    agent = bw.Agent(Filtered(), ENV, **KEYS, trial=600)
    for action, reward in zip(steps.action.values, steps.reward.values, strict=True):
        assert agent.act().action == action
        agent.learn(reward)
    assert agent.engine == "native"
    np.testing.assert_allclose(agent.state[1][:4], results["first"][0, 600], atol=1e-5)


@pytest.mark.parametrize("size", [6, pytest.param(1500, marks=pytest.mark.slow)])
def test_a_trial_has_the_same_bits_in_any_batch_and_after_a_resume(size, tmp_path):
    whole = swept(Filtered(size=size, scale=[2.0, 1.0]), trials=600)["first"].sel(scale=1)
    for trials in (1, 3, 530):
        grown = swept(Filtered(size=size), trials=trials, out=tmp_path)
        np.testing.assert_array_equal(grown["first"], whole[:trials])


@pytest.mark.slow
def test_printing_in_init_shows_real_trials_only_and_leaves_the_steps_wide(capsys, monkeypatch):
    class Announced(Filtered):
        def init(self, problem):
            jax.debug.print("begun")
            return super().init(problem)

    widths, real = [], sizing.tile_width
    monkeypatch.setattr(sizing, "tile_width", lambda *x: widths.append(x[0]) or real(*x))
    assert swept(Announced(), trials=3).attrs["engine"] == NATIVE
    jax.effects_barrier()
    assert capsys.readouterr().out == "begun\n" * 3
    assert "native" in widths


def test_a_mapped_rollout_runs_its_loop_natively():
    mapped = jax.jit(bw.vmap(plain, engine="native"))
    np.testing.assert_allclose(mapped(keys_of(5)), jax.vmap(plain)(keys_of(5)), atol=1e-5)
    assert "stablehlo.while" not in mapped.lower(keys_of(5)).as_text().split("func.func")[1]


@pytest.mark.slow
def test_a_mapped_rollout_has_its_gradient():
    def total(scale, vmap):
        return vmap(lambda key: plain(key, scale))(keys_of(5)).sum()

    found, expected = (jax.grad(total)(2.0, vmap) for vmap in (bw.vmap, jax.vmap))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_mapped_loop_that_does_not_compile_still_warns():
    def looped(x):
        return jax.lax.fori_loop(0, 2, lambda _, x: jnp.fft.fft(x).real, x + 1)

    x = jnp.arange(6.0).reshape(3, 2)
    with pytest.warns(UserWarning, match="bw.vmap runs on the xla engine"):
        np.testing.assert_allclose(bw.vmap(looped)(x), 2 * (x + 1))
