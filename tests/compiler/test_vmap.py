"""`bw.vmap` against `jax.vmap`, alone and under JAX's other transformations."""

import functools
import subprocess
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import bwcro_jax as bw
from bwcro_jax.compiler import cpu, ffi, trust
from bwcro_jax.compiler.passes.limits import MAX_LIVE_SCALARS
from bwcro_jax.compiler.rewriting import as_words
from tests.compiler.harness import assert_same

pytestmark = pytest.mark.filterwarnings("error:bw.vmap")
native = functools.partial(bw.vmap, engine="native")
X = np.random.default_rng(0).normal(size=(37, 3)).astype("f4")
W = np.float32([0.5, -1, 2])


def decay(x, w):
    def step(carry, t):
        carry = lax.cond(carry[0] > 0, jnp.sin, jnp.tanh, carry * w + 0.1 * t)
        return carry, carry.sum()

    return jnp.sum(lax.scan(step, x, jnp.arange(4.0))[1] ** 2)


def halvings(x):
    return lax.while_loop(lambda x: x > 0.1, lambda x: x * x / 2, jnp.tanh(x).sum() / 3)


@jax.custom_vjp
def clipped_gradient(x):
    return x


clipped_gradient.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.5, 0.5),))


def keys(count=37):
    return jax.random.split(jax.random.key(0), count)


def total(vmap):
    return lambda x, w: jnp.sum(vmap(decay, (0, None))(x, w) * jnp.arange(37.0))


def in_a_scan(vmap):
    def step(x, w):
        return x / (1 + vmap(lambda row: decay(row, w))(x))[:, None], None

    return lax.scan(step, X, jnp.stack([W, -W]))[0]


def inside_a_loop(vmap):
    return vmap(lambda x: lax.fori_loop(0, 2, lambda _, x: vmap(jnp.cos)(x) + x.sum(), x))(X)


USES = {
    "pytrees": lambda vmap: vmap(
        lambda tree, n, scale: {"a": tree["x"] * tree["w"][0] * scale, "b": (jnp.ones(n), None)},
        ({"x": 1, "w": None}, None),
    )({"x": X.T, "w": W}, 2, scale=X[:, 0]),
    "keys": lambda vmap: vmap(
        lambda own, shared: (jax.random.split(own), jax.random.bits(shared, (2,)) >> 1),
        (0, None),
    )(keys(), jax.random.key(1)),
    "no lanes": lambda vmap: vmap(decay, (0, None))(X[:0], W),
    "no use of the lane": lambda vmap: vmap(lambda _: jnp.sum(W))(X),
    "in a scan": in_a_scan,
    "nested": lambda vmap: vmap(lambda w: vmap(decay, (0, None))(X, w).mean())(X[:5]),
    "nested in a loop": inside_a_loop,
    "under jax.vmap": lambda vmap: jax.vmap(vmap(decay), (None, 1))(X, np.stack([X, -X], 1)),
    "of grad": lambda vmap: vmap(jax.grad(decay, (0, 1)), (0, None))(X, W),
    "under grad": lambda vmap: jax.value_and_grad(total(vmap), (0, 1))(X, W),
    "under grad in a scan": lambda vmap: jax.grad(
        lambda w: lax.scan(lambda w, _: (w / 2, jax.checkpoint(total(vmap))(X, w)), w, length=2)[
            1
        ].sum()
    )(W),
    "hessian": lambda vmap: jax.hessian(total(vmap), 1)(X, W),
    "jvp of a while loop": lambda vmap: jax.jvp(vmap(halvings), (X,), (X,)),
    "grad with keys and integers": lambda vmap: jax.grad(
        lambda w: vmap(lambda key: (decay(jax.random.normal(key, (3,)), w), w.argmax(), key))(
            keys()
        )[0].sum()
    )(W),
    "custom_vjp": lambda vmap: jax.grad(
        lambda x: vmap(lambda x: clipped_gradient(x) ** 2)(x).sum()
    )(X),
    "linear_transpose": lambda vmap: jax.linear_transpose(vmap(jnp.cumsum), X)(X),
}


@pytest.mark.parametrize("use", USES)
def test_it_gives_what_jax_vmap_gives(use):
    found, expected = (
        jax.jit(lambda v=vmap: as_words(USES[use](v)))() for vmap in (native, jax.vmap)
    )
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    assert_same(*jax.device_get((found, expected)), rtol=2e-4, atol=2e-4)


def launched_lanes(monkeypatch, function, *arguments):
    """The room of each kernel that a jitted function has, and how many results it gives."""
    monkeypatch.setattr(ffi, "launch", launch := mock.Mock(wraps=ffi.launch))
    jax.jit(function).lower(*arguments)
    return [
        (int(x.args[1][0]), len(x.args[0].program.region.results)) for x in launch.call_args_list
    ]


def test_nested_maps_share_one_kernel_whose_lanes_are_the_wider(monkeypatch):
    assert launched_lanes(monkeypatch, lambda: native(native(jnp.exp))(X)) == [(37 * 3, 1)]
    assert launched_lanes(monkeypatch, lambda: inside_a_loop(native)[1:]) == [(37, 1)]


def test_a_rollout_is_a_sweeps_trial_and_unused_steps_are_not_stored(monkeypatch):
    policy, env, terms = bw.policies.WiW(), bw.envs.TwoArmed(gap=0.6), {"horizon": 300, "cost": 0.1}

    def regrets(keys):
        return bw.vmap(functools.partial(bw.rollout, policy, env, **terms))(keys).regret

    trials = jax.vmap(jax.random.key)(np.arange(50))
    assert launched_lanes(monkeypatch, regrets, trials) == [(50, 1)]
    swept = bw.run(env=env, policies=policy, trials=50, **terms)
    np.testing.assert_allclose(jax.jit(regrets)(trials), swept.regret[0], rtol=1e-5)


def test_outside_jit_it_compiles_once_and_sees_an_edit(monkeypatch):
    def scaled(x):
        return x * table[0] + 2

    table = np.float32([3, 0])
    np.testing.assert_allclose(native(scaled)(X), 3 * X + 2, atol=1e-6)
    monkeypatch.setattr(ffi, "launch", launch := mock.Mock(wraps=ffi.launch))
    with jax.disable_jit():
        np.testing.assert_allclose(native(scaled)(-X), 2 - 3 * X, atol=1e-6)
    assert not launch.called
    table[0] = 4
    np.testing.assert_allclose(native(scaled)(X), 4 * X + 2, atol=1e-6)


def test_in_float64():
    with jax.enable_x64(True):
        found = native(jnp.exp)(X.astype(float))
    np.testing.assert_allclose(found, np.exp(X.astype(float)), rtol=1e-14)


def lowest_eigenvalue(x):
    return lax.linalg.tridiagonal(jnp.diag(x))[1].min()


def noted(x):
    jax.debug.callback(lambda x: None, x)
    return x.min()


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lowest_eigenvalue, r"`tridiagonal` at .*test_vmap.py:\d+"), (noted, "side effect")],
)
def test_what_does_not_compile_falls_back_with_a_warning_or_is_refused(function, cause):
    with pytest.warns(UserWarning, match=f"bw.vmap runs on the xla engine.*{cause}"):
        np.testing.assert_allclose(bw.vmap(function)(X), X.min(axis=1), rtol=1e-6)
    np.testing.assert_allclose(bw.vmap(function, engine="xla")(X), X.min(axis=1), rtol=1e-6)
    with pytest.raises(bw.InputError, match=f'"native" has no rule for .*{cause}'):
        native(function)(X)


def test_inside_shard_map_it_compiles_only_without_varying_types():
    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "shards"), jax.P("shards")

    def sines(check_vma):
        where = {"mesh": mesh, "in_specs": spec, "out_specs": spec, "check_vma": check_vma}
        return jax.jit(jax.shard_map(bw.vmap(jnp.sin), **where))(X)

    np.testing.assert_allclose(sines(False), np.sin(X), atol=1e-6)
    with pytest.warns(UserWarning, match="check_vma=False"):
        np.testing.assert_allclose(sines(True), np.sin(X), atol=1e-6)


def test_bad_arguments_are_named():
    with pytest.raises(bw.InputError, match="did you mean 'native'"):
        bw.vmap(jnp.sin, engine="natve")
    with pytest.raises(ValueError, match="inconsistent sizes"):
        bw.vmap(decay)(X, W)


def test_on_windows_nothing_is_loaded_and_xla_runs_with_a_warning(monkeypatch):
    windows = cpu.host()._replace(triple="x86_64-pc-windows-msvc")
    monkeypatch.setattr(cpu, "host", lambda: windows)
    monkeypatch.setattr(cpu, "load", mock.Mock(side_effect=AssertionError))
    with pytest.warns(UserWarning, match="no rule for Windows"):
        np.testing.assert_array_equal(bw.vmap(lambda x: x * 1024)(X), X * 1024)


@pytest.mark.parametrize("failure", ["", "it was killed"])
def test_for_a_gpu_it_is_a_kernel_once_the_self_check_has_passed(
    stand_in, monkeypatch, recwarn, failure
):
    monkeypatch.setattr(trust, "_run_child", lambda device: failure)
    with stand_in.stand_in_gpu():
        traced = jax.jit(bw.vmap(lambda x: x * len(failure))).trace(X)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert ("bwcro_CUDA" in text, len(recwarn)) == (not failure, bool(failure))


def test_for_a_gpu_wide_lanes_are_left_to_xla_unless_it_is_told_otherwise(stand_in, monkeypatch):
    def is_kernel(engine):
        square = bw.vmap(lambda x: lax.fori_loop(0, 3, lambda _, m: m @ m, x), engine=engine)
        traced = jax.jit(square).trace(jnp.zeros((3, 64, 64)))
        return "bwcro_CUDA" in traced.lower(lowering_platforms=("cuda",)).as_text()

    monkeypatch.setattr(trust, "_run_child", lambda device: "")
    with stand_in.stand_in_gpu():
        assert (is_kernel("auto"), is_kernel("native")) == (False, True)


@pytest.mark.slow
def test_the_most_live_numbers_fit_the_stack_of_xlas_threads():
    def function(x):
        first = [x + jnp.arange(50.0) + i for i in range(MAX_LIVE_SCALARS // 50 - 10)]
        return sum(lax.fori_loop(0, 2, lambda _, arrays: [a * a[0] for a in arrays], first)).sum()

    with jax.enable_x64(True):
        x = np.linspace(0, 1, 500)
        np.testing.assert_allclose(native(function)(x), jax.jit(jax.vmap(function))(x))


CROWDED = """
import os
from concurrent.futures import ThreadPoolExecutor
import jax, numpy as np, bwcro_jax as bw
count = jax.jit(bw.vmap(lambda n: jax.lax.fori_loop(0, n, lambda _, x: x + 1.0, 0.0)))
calls = ThreadPoolExecutor(16).map(lambda n: int(count(np.full(999, n)).sum()), range(200))
print(sum(calls), flush=True)
unfinished = [count(np.full(999, 10**6)) for _ in range(4)]
"""


def test_more_callers_than_cores_do_not_deadlock_and_python_may_exit_during_a_call():
    assert int(subprocess.check_output([sys.executable, "-c", CROWDED], timeout=300)) == 999 * 19900
