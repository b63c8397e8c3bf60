"""Whatever is valid JAX in a user's policy runs as plain JAX runs it, and no failure is silent."""

import json
import os
import subprocess
import sys
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import bwcro_jax as bw
from bwcro_jax.compiler import cache
from bwcro_jax.engine.batch import sizing
from tests.compiler.harness import xla_optimizations
from tests.own_parts import EpsilonGreedy, FixedArm

TWO_ARMS = bw.envs.Bernoulli(means=[0.4, 0.6])
ENGINES = pytest.mark.parametrize("engine", ["native", "xla"])


def swept(policy, env=TWO_ARMS, **keys):
    keys = {"horizon": 40, "cost": 0.1, "trials": 5} | keys
    return bw.run(env=env, policies={"mine": policy}, **keys).squeeze("policy")


@jax.jit
def jitted_branch(total, x):
    return lax.cond(x > 0.5, lambda: total + x, lambda: total - 1), None


class Unusual(bw.Policy):
    scale: float = 2.0

    def init(self, problem):
        numbers = {name: jnp.zeros(()) for name in "narrow keys diag checkpoint scan empty".split()}
        return jax.random.key(7), problem.key, numbers | {"applied": jnp.ones(problem.arms)}

    def step(self, state, key, obs):
        fixed, own, old = state
        fixed, used = jax.random.split(fixed)
        action = jax.random.bernoulli(key).astype(jnp.int32)
        draws = jax.random.uniform(jnp.stack([used, own, key])[action + obs.t % 2], (3,))
        branch = jax.checkpoint(lambda x: lax.cond(x > 0.5, jnp.square, jnp.negative, x))
        new = {
            "narrow": jnp.arange(300.0)[(100 + action).astype(jnp.int8)],
            "keys": draws[0],
            "diag": jnp.diag(jnp.arange(3.0) * obs.t)[action + 1] @ draws * self.scale,
            "checkpoint": branch(draws[1]),
            "scan": lax.scan(jitted_branch, jnp.zeros(()), draws)[0],
            "empty": draws[:0].sum() + 1,
        }
        return (fixed, own, old | {name: old[name] + new[name] for name in new}), action, True

    def update(self, state, action, reward):
        applied = state[2]["applied"].at[action].apply(lambda x: x + 1)
        return (*state[:2], state[2] | {"applied": applied})

    def metrics(self, state):
        return state[2]


@ENGINES
def test_unusual_jax_gives_what_one_plain_trial_gives(engine):
    results = swept(Unusual(), engine=engine)
    plain = jax.jit(lambda key: bw.rollout(Unusual(), TWO_ARMS, key, horizon=40, cost=0.1).state[2])
    for trial in range(5):
        for name, value in plain(jax.random.key(trial)).items():
            np.testing.assert_allclose(results[name][trial], value, rtol=1e-5, err_msg=name)
    assert (results.applied.sum("applied_dim_0") == 42).all()


class HalfPrecision(EpsilonGreedy):
    def metrics(self, state):
        ones = (state["count"][0] * jnp.zeros(1000) + 1).astype(jnp.bfloat16)
        return {"product": (ones @ ones).astype(float)}


def test_a_primitive_without_a_rule_is_named_once_and_runs_on_xla():
    policies = {"half": HalfPrecision(), "plain": EpsilonGreedy()}
    keys = {"env": TWO_ARMS, "policies": policies, "horizon": [30, 40], "cost": 0.1, "trials": 5}
    with pytest.warns(
        UserWarning, match=r"policies.half .* xla .*bfloat16.*test_users_code.py:\d+"
    ) as seen:
        results = bw.run(**keys)
    assert len(seen) == 1
    assert json.loads(results.attrs["engine"]) == {"half": "xla", "plain": "native"}
    assert (results["product"].sel(policy="half") == 1000).all()
    with pytest.raises(bw.InputError, match=r'policies.half: engine = "native" has no rule for'):
        bw.run(engine="native", **keys)
    with warnings.catch_warnings(action="error"):
        swept(HalfPrecision(), engine="xla")


class Chatty(bw.Env):
    def problem(self):
        return bw.Problem(arms=2)

    def round(self, instance, t, noise):
        jax.debug.print("step {}", t)
        return bw.Round(jnp.array([0.4, 0.6]))


def test_debug_print_shows_real_steps_only(capsys):
    swept("wiw", Chatty(), horizon=3, trials=2, engine="xla", workers=1)
    jax.effects_barrier()
    assert sorted(capsys.readouterr().out.splitlines()) == [f"step {t // 2}" for t in range(2, 8)]


class NaiveUCB(EpsilonGreedy):
    def step(self, state, key, obs):
        counts, totals = state["count"], state["total"]
        return state, obs.argmax(totals / counts + jnp.sqrt(2 * jnp.log(obs.t) / counts)), True


class BrieflyNaN(EpsilonGreedy):
    def init(self, problem):
        return jnp.zeros(2)

    def step(self, state, key, obs):
        return state.at[1].set(jnp.where(obs.t == 7, jnp.nan, 0)), 0, False

    def update(self, state, action, reward):
        return state


@ENGINES
@pytest.mark.parametrize(
    ("policy", "cause"), [(NaiveUCB(), "score is NaN"), (BrieflyNaN(), "hold a NaN")]
)
def test_a_nan_is_an_error_that_names_the_policy_and_a_trial(policy, cause, engine):
    with pytest.raises(bw.InputError, match=rf"policies.mine: in trial 0 .*{cause}"):
        swept(policy, engine=engine)


class RarelyRefits(BrieflyNaN):
    """Rewrites a large matrix on step 7 alone, in a branch or in a loop, and mends it next."""

    how: str = bw.static("cond")
    value: float = 1.0

    def init(self, problem):
        return jnp.zeros((64, 64))

    def step(self, state, key, obs):
        def refit(matrix):
            return matrix + jnp.log(self.value - jnp.eye(64))

        state = state.at[jnp.arange(64), jnp.arange(64)].set(0)
        if self.how == "cond":
            return lax.cond(obs.t == 7, refit, lambda same: same, state), 0, False
        return lax.fori_loop(0, (obs.t == 7).astype(int), lambda _, x: refit(x), state), 0, False


@pytest.mark.parametrize("how", ["cond", "while"])
def test_a_nan_is_found_in_a_large_array_that_is_rarely_written(how):
    swept(RarelyRefits(how=how, value=2.0), engine="native")
    with pytest.raises(bw.InputError, match="hold a NaN"):
        swept(RarelyRefits(how=how, value=0.5), engine="native")


class Checking(bw.policies.VoI):
    def step(self, state, key, obs):
        state, action, label = super().step(state, key, obs)
        return state, action, label | (obs.t % 100 == 0)


def test_a_class_that_overrides_step_inherits_no_commitment():
    steps = bw.trace(Checking(), TWO_ARMS, horizon=5000, cost=0.1)
    assert swept(Checking(), horizon=5000).labels[0] == steps.label.sum() > 50


@ENGINES
def test_a_trace_is_that_trial_of_the_sweep_despite_ties(engine, monkeypatch):
    """As XLA compiles for users. Unoptimised, it rounds the two programs' step 1 differently."""
    monkeypatch.setattr(cache, "_xla", cache.LRUCache())
    env, keys = bw.envs.Linear(arms=3, dim=3), {"horizon": 30, "cost": 0.1, "engine": engine}
    with xla_optimizations(True):
        results = swept("linucb", env, trials=30, **keys)
        traced = [bw.trace("linucb", env, trial=trial, **keys).regret.sum() for trial in range(30)]
    np.testing.assert_allclose(results.regret, traced, rtol=1e-5)


DEADLOCK = """
import jax.numpy as jnp, bwcro_jax as bw
class Spectral(bw.Policy):
    def init(self, problem): return jnp.eye(problem.dim)
    def step(self, state, key, obs):
        lowest = [jnp.linalg.eigvalsh(state + jnp.outer(x, x))[0] for x in obs.contexts[:2]]
        return state, 0, sum(lowest) < 5
    def learn(self, state, feedback): return state + jnp.outer(feedback.context, feedback.context)
keys = {"horizon": 50, "cost": 1, "trials": 128, "workers": 2, "engine": "xla"}
print(bw.run(env=bw.envs.Linear(), policies=Spectral(), **keys).labels.min().item())
"""


def test_eigenvalues_on_every_core_do_not_deadlock():
    """In a process of its own, which can be ended, and whose JAX has a pool of two threads."""
    two_cores = "import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])"
    script = (two_cores if hasattr(os, "sched_setaffinity") else "") + DEADLOCK
    command, on_cpu = [sys.executable, "-c", script], os.environ | {"JAX_PLATFORMS": "cpu"}
    fewest_labels = int(subprocess.check_output(command, env=on_cpu, timeout=300))
    assert 5 <= fewest_labels < 50  # each label adds a context of length 1 to five eigenvalues


class Wasteful(FixedArm):
    """Its temporary is 64 kB, and differs from trial to trial."""

    def step(self, state, key, obs):
        draws = jnp.cumsum(jax.random.uniform(key, (2**14,)))
        return state, 0, draws[jax.random.randint(key, (), 0, 2**14)] < 2**12


@ENGINES
@pytest.mark.usefixtures("on_cpu")
def test_large_temporaries_narrow_a_batch_or_are_refused(engine, monkeypatch):
    keys = {"horizon": 6, "trials": 20, "engine": engine, "workers": 1}
    monkeypatch.setattr(sizing, "_XLA_WIDEST", 16)
    monkeypatch.setattr(sizing, "check_scratch", check := mock.Mock(wraps=sizing.check_scratch))
    wide = swept(Wasteful(), **keys)
    limit = check.call_args.args[0] // 3
    monkeypatch.setattr(sizing, "_MAX_CPU_SCRATCH_BYTES", limit)
    np.testing.assert_array_equal(swept(Wasteful(), **keys).labels, wide.labels)
    assert 2**16 <= check.call_args.args[0] <= limit
    assert len(np.unique(wide.labels)) > 1

    monkeypatch.setattr(sizing, "_MAX_CPU_SCRATCH_BYTES", 2**15)
    monkeypatch.setattr(sizing, "psutil", mock.Mock(**{"virtual_memory.return_value.available": 0}))
    with pytest.raises(bw.InputError, match=r"policies.mine: there is not enough memory: a step's"):
        swept(Wasteful(), **keys)


def test_a_failed_allocation_is_explained(monkeypatch):
    failure = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes")
    monkeypatch.setattr(jax.stages.Compiled, "__call__", mock.Mock(side_effect=failure))
    with pytest.raises(bw.InputError, match=r"not enough memory.*fewer workers"):
        swept("ucb")


def test_a_sweep_inside_jit_is_refused_only_if_it_is_given_a_tracer():
    traced = [
        lambda x: swept("ucb", cost=x),
        lambda x: swept(EpsilonGreedy(epsilon=x)),
        lambda x: swept("ucb", bw.envs.Bernoulli(means=[x, 0.5])),
    ]
    for sweep in traced:
        with pytest.raises(bw.InputError, match=r"traced by `jit`.* use `bw.rollout`"):
            jax.jit(sweep)(0.5)
    assert jax.jit(lambda x: x + swept("ucb").labels.values[0])(1) == 41


class Network(FixedArm):
    finish: object = jnp.negative

    def init(self, problem):
        return {"weights": jnp.arange(-1.0, 3), "activation": jax.nn.relu}

    def metrics(self, state):
        assert state["activation"] is jax.nn.relu
        return {"output": self.finish(state["activation"](state["weights"]).sum())}


def test_a_state_and_a_field_may_hold_functions():
    assert (swept(Network()).output == -3).all()


def test_a_function_in_the_state_that_holds_a_traced_value_is_refused():
    class Leaking(FixedArm):
        def init(self, problem):
            return {"activation": lambda x: x * self.arm}

        def step(self, state, key, obs):
            return state, state["activation"](1), False

    with pytest.raises(bw.InputError, match="closes over a traced value"):
        swept(Leaking())
