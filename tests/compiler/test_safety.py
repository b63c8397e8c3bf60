"""What must not hang, crash or overflow, and what is refused because it might."""

import threading
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from bwcro_jax import compiler
from bwcro_jax.compiler.graph import Graph
from bwcro_jax.compiler.passes.limits import MAX_LIVE_SCALARS
from tests.compiler.guards import bounds_checking
from tests.compiler.harness import run_native

MAPPED = compiler.Signature((True,))


def in_a_thread(function, stack_bytes=0):
    """Compiled code cannot be interrupted, so an infinite loop is abandoned in its thread."""
    results, before = [], threading.stack_size(stack_bytes)
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    threading.stack_size(before)
    thread.join(300)
    assert results, "it failed, or is still running"
    return results[0]


def steps_to_one(n):
    """Collatz's count, which never ends from 0."""

    def step(loop):
        return jnp.where(loop[0] % 2, 3 * loop[0] + 1, loop[0] // 2), loop[1] + 1

    return lax.while_loop(lambda loop: loop[0] != 1, step, (n, 0))[1]


def test_an_inactive_lane_does_not_run_a_loop():
    def function(n, zero):
        def guarded(value, test):
            return lax.cond(test, steps_to_one, lambda _: -1, value)

        return (
            guarded(n, n > 0),
            lax.fori_loop(0, n, lambda i, total: total + steps_to_one(n - i), 0),
            lax.fori_loop(0, 2, lambda i, total: total + guarded(zero, n + i < 0), 0),
            lax.fori_loop(0, n * zero, lambda i, total: total + steps_to_one(zero), 0),
        )

    found = in_a_thread(lambda: run_native(function, np.int32([0, 1, 3]), np.int32(0), shared=(1,)))
    np.testing.assert_array_equal(found, [[-1, 0, 7], [0, 0, 8], [-2, -2, -2], [0, 0, 0]])


def test_large_arrays_do_not_live_on_the_stack():
    def function(x):
        return jnp.cumsum(jnp.full(10**5, x))[x - 3]

    program = compiler.lower(jax.make_jaxpr(function)(np.int32(0)), MAPPED)
    result = np.zeros((1, 16), "int32")
    call = compiler.CpuKernel(program, 16).bind([np.full((1, 16), 2, "int32")], [result])
    in_a_thread(call, stack_bytes=2**17)
    np.testing.assert_array_equal(result, 2 * 10**5)


def test_long_chains_do_not_exhaust_pythons_stack():
    def function(x, order):
        y, positions, xp = x, order, jnp if isinstance(x, jax.Array) else np
        for _ in range(120):
            x, y, positions = x[::-1] + 1, y.reshape(2, 3).T.ravel(), order[positions]
        return xp.stack([x, y, positions])

    x, order = np.arange(6, dtype="int32"), np.uint32([1, 2, 3, 4, 5, 0])
    found = run_native(function, x[None], order, shared=(1,), width=1)
    np.testing.assert_array_equal(found[0], function(x, order))


@pytest.mark.parametrize("size", [3, 5000])
def test_writing_to_an_array_does_not_change_a_lowered_program(size):
    table = np.arange(size, dtype="int32")
    traced = jax.make_jaxpr(lambda i: lax.dynamic_slice(table, [i], [1]))(np.int32(0))
    program, result = compiler.lower(traced, MAPPED), np.zeros((1, 1, 1), "int32")
    table += 1
    compiler.CpuKernel(program, 1).bind([np.int32([[2]])], [result])()
    assert result == 2


def test_constants_are_told_apart_by_their_contents():
    graph, table = Graph(), np.arange(5000, dtype="int32")
    first = graph.const(table, table.dtype)
    assert graph.const(table.copy(), table.dtype) is first
    table[-1] = 0
    assert graph.const(table, table.dtype) is not first


def test_bounds_checking_finds_a_missing_clamp():
    unclamped = mock.patch("bwcro_jax.compiler.rules.indexing._clamp_index", lambda graph, i, _: i)
    with pytest.raises(AssertionError), unclamped, bounds_checking():
        run_native(lambda x, i: x[i] * 0, np.ones((1, 40), "int32"), np.int32([40]), width=1)


def test_the_floating_point_mode_is_restored():
    tiny = np.finfo("float32").tiny
    assert run_native(lambda x: x / 4, np.float32([tiny])) == 0
    assert np.float32(tiny) / 4 > 0


def many_small_arrays(x):
    first = [jnp.full(50, x)] * (MAX_LIVE_SCALARS // 50 + 1)
    return lax.fori_loop(0, 2, lambda _, arrays: [array + 1 for array in arrays], first)


def loop_in_a_reduction(x):
    return lax.reduce(jnp.full(2, x), 0, lambda a, b: a + steps_to_one(b), [0])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jnp.full((2**16, 2**15), x).T.ravel()[x], "more than 2,147,483,647 elements"),
        (
            lambda x: lax.scan(lambda x, _: (x + 1, None), x, length=2**31),
            "2,147,483,647 iterations",
        ),
        (lambda x: jnp.sort(jnp.full(16_385, x)), "`sort` over more than 16,384 elements"),
        (many_small_arrays, "more than 8,192 numbers"),
        (lambda x: [x] * 4000, "more than 4,000 arguments, constant arrays and results"),
        (loop_in_a_reduction, "a loop in the function of a reduction"),
        (lambda x: x.astype("bfloat16") + 1, r"type bfloat16 at .*test_safety.py:\d+"),
        (lambda x: jnp.linalg.eig(jnp.eye(2) * x), r"`eig` at .*test_safety.py:\d+"),
        (lambda x: lax.linalg.qr(jnp.eye(2) * x, pivoting=True), "`qr` with pivoting"),
        (lambda x: jnp.linalg.svd(jnp.eye(129) * x), "`svd` on a matrix of more than 128 rows"),
        (lambda x: jnp.linalg.qr(jnp.ones((0, 2)) * x), "`qr` on an empty matrix"),
        (lambda x: jax.debug.print("{}", x), "`debug_"),
        (lambda x: jax.random.bits(jax.random.key(x, impl="rbg")), "type key<rbg>"),
        (lambda x: lax.bitcast_convert_type(x, "uint8"), "different widths"),
        (lambda x: lax.reduce_precision(x * 1.0, 5, 10), "to fewer bits"),
        (lambda x: jax.grad(lax.igamma)(x * 1.0, 1.0), "`igamma_grad_a`"),
    ],
)
def test_what_it_cannot_compile_is_refused_by_name(function, message):
    with pytest.raises(compiler.Unsupported, match=message):
        compiler.lower(jax.make_jaxpr(function)(np.int32(1)), MAPPED)
