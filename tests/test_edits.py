"""Whatever a user edits between two runs, a result is of the code as it then stands."""

import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax.compiler import cpu
from bwcro_jax.engine.batch import sizing
from bwcro_jax.engine.scope import BUILT_IN, Scope
from tests.edits import EDITS, HORIZON, world_in
from tests.engine.samples import CASES, Uneven
from tests.own_parts import EpsilonGreedy, FixedArm

slow = pytest.mark.slow
TWO_ARMS = {"env": bw.envs.TwoArmed(gap=0.2), "horizon": 60, "cost": 1}


@pytest.fixture
def world(tmp_path):
    with world_in(tmp_path) as world, mock.patch.object(sizing, "_XLA_WIDEST", 16):
        yield world


def swept(world, engine, **keys):
    keys = world.keys | {"trials": 2, "engine": engine} | keys
    return bw.run(policies=world.notebook.policy(), **keys).squeeze("policy")


def in_a_sweep(world, engine):
    return swept(world, engine).labels.values


def in_a_trace(world, engine):
    return bw.trace(world.notebook.policy(), engine=engine, **world.keys).label.values.sum()


def in_an_agent(world, engine):
    keys = world.keys
    agent = bw.Agent(world.notebook.policy(), keys.pop("env"), engine=engine, **keys)
    for _ in range(HORIZON):
        if agent.act(np.full((2, 1), world.notebook.CONTEXT)).pay:
            agent.learn(1.0)
    return agent.labels


def in_a_rollout(world, engine):
    return bw.rollout(world.notebook.policy(), key=jax.random.key(0), **world.keys).labels


WAYS = [
    (way, engine) for way in (in_a_sweep, in_a_trace, in_an_agent) for engine in ("native", "xla")
]


@pytest.mark.parametrize(
    ("labels_bought", "engine", "seed", "count"),
    [(*way, seed, 3) for seed, way in enumerate([*WAYS, (in_a_rollout, None)])]
    + [pytest.param(*way, 10, len(EDITS) + 5, marks=slow) for way in [*WAYS, (in_a_rollout, None)]],
)
def test_every_edit_takes_effect(world, labels_bought, engine, seed, count):
    assert np.all(labels_bought(world, engine) == len(EDITS))
    for name in world.edited_at_random(seed, count):
        assert np.all(labels_bought(world, engine) == world.labels), name


@pytest.mark.parametrize(
    ("engine", "overwrites"),
    [("native", 2), *(pytest.param(name, len(EDITS), marks=slow) for name in ("native", "xla"))],
)
def test_a_folder_refuses_each_edit_by_name_and_overwrite_stores_the_new_code(
    world, engine, overwrites, tmp_path
):
    keys = {"out": tmp_path / "sweep"}
    swept(world, engine, **keys)
    for count, name in enumerate(world.edited_at_random(20, len(EDITS))):
        with pytest.raises(bw.InputError, match=re.escape(EDITS[name][1])):
            swept(world, engine, trials=3, **keys)
        if count < overwrites:
            assert (swept(world, engine, overwrite=True, **keys).labels == world.labels).all(), name
        else:
            world.edit(name, 1)
    grown = swept(world, engine, trials=5, **keys)
    np.testing.assert_allclose(grown.regret, world.in_a_fresh_process(engine, 5), rtol=1e-6)


@slow
@pytest.mark.parametrize("engine", ["native", "xla"])
def test_each_result_is_that_of_a_fresh_process(world, engine):
    swept(world, engine)
    for name in world.edited_at_random(30, len(EDITS)):
        fresh = world.in_a_fresh_process(engine, 2)
        np.testing.assert_allclose(swept(world, engine).regret, fresh, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("engine", ["native", "xla"])
def test_compiled_code_keeps_no_array_of_the_users(engine):
    def paying(table, field):
        class Paying(FixedArm):
            field: np.ndarray

            def step(self, state, key, obs):
                looked_up = jax.jit(lambda t: jnp.asarray(table)[t])(obs.t)
                return state, 0, looked_up + jnp.asarray(self.field)[obs.t] < 20

        return Paying(field=field)

    def labels(policy, engine=engine):
        return bw.run(policies=policy, trials=1, engine=engine, **TWO_ARMS).labels.item()

    table, field = np.arange(20_000, dtype=np.float32), np.zeros(20_000, np.float32)
    policy, original = paying(table, field), table.copy()
    assert labels(policy, "native") == 19
    table += 5
    assert labels(policy) == 14
    field += 4
    assert labels(policy) == 10
    assert labels(paying(original, np.zeros_like(field))) == 19


def test_only_a_program_that_is_new_is_compiled(monkeypatch):
    def paying(steps):
        class Paying(FixedArm):
            def step(self, state, key, obs):
                return state, 0, obs.t <= steps

        return Paying()

    def compiled(policy):
        backend.reset_mock()
        bw.run(policies={"mine": policy, "ucb": "ucb"}, trials=1, **TWO_ARMS)
        return backend.call_count

    monkeypatch.setattr(cpu, "cpu_module", backend := mock.Mock(wraps=cpu.cpu_module))
    compiled(paying(41))
    assert [compiled(paying(steps)) for steps in (41, 42, 41)] == [0, 1, 0]


def test_the_packages_own_code_is_not_traced_again():
    for policy, env in CASES.values():
        assert Scope.of(policy, bw.Labels()) is BUILT_IN
        assert (Scope.of(env, env.load()) is BUILT_IN) != isinstance(env, Uneven)


def test_a_method_that_is_put_into_a_built_in_class_runs(tmp_path):
    keys = TWO_ARMS | {"policies": "ucb", "trials": 1}
    assert bw.run(out=tmp_path, **keys).labels == 60
    with mock.patch.object(bw.policies.UCB, "step", lambda self, state, *_: (state, 0, False)):
        assert bw.run(**keys).labels == 0
        with pytest.raises(bw.InputError, match=r"policies\.ucb runs another program"):
            bw.run(out=tmp_path, **keys)
    assert bw.run(**keys).labels == 60


def test_check_policy_sees_an_edit():
    arm = 0

    class Far(FixedArm):
        def step(self, state, key, obs):
            return state, obs.priority[0] + arm, False

    assert bw.check_policy(Far(), horizon=5) == []
    arm = 7
    assert "the arms are 0 to 2" in bw.check_policy(Far(), horizon=5)[0]


@pytest.mark.parametrize("engine", ["native", "xla"])
def test_the_draws_do_not_follow_jaxs_flag(engine):
    def regret(policy):
        return bw.run(policies=policy, trials=4, engine=engine, workers=1, **TWO_ARMS).regret

    usual = regret(EpsilonGreedy(epsilon=0.5))
    jax.config.update("jax_threefry_partitionable", False)
    try:
        np.testing.assert_array_equal(regret(EpsilonGreedy(epsilon=0.5)), usual)
        keys = {"key": jax.random.key(3), **TWO_ARMS}
        assert bw.rollout(EpsilonGreedy(epsilon=0.5), **keys).regret == pytest.approx(usual[0, 3])
    finally:
        jax.config.update("jax_threefry_partitionable", True)
