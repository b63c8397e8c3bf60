"""Fingerprints, the cache that they key, and the rewrites of a jaxpr."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxpr_as_fun

from bwcro_jax.compiler.cache import LRUCache, get_cache_entry
from bwcro_jax.compiler.fingerprint import fingerprint
from bwcro_jax.compiler.rewriting import unbatch_lapack_calls

X = np.float32([0.5, 1.5, -2.0])


def table(n):
    return np.where(np.arange(5000) == 2500, n, 0).astype(np.float32)


def with_derivative(n):
    function = jax.custom_vjp(lambda x: x * n)
    function.defvjp(lambda x: (x, None), lambda _, g: (g,))
    return function


# Each makes a function that depends on n, which is 0 or 1.
FAMILIES = {
    "a literal": lambda n: lambda x: x + n,
    "the sign of zero": lambda n: lambda x: 1 / (x * [0.0, -0.0][n]),
    "the last bit": lambda n: lambda x: x * (1 + n * 2**-23),
    "the operands' order": lambda n: lambda x: lax.sub(*[x, jnp.sin(x)][:: 1 - 2 * n]),
    "the outputs' order": lambda n: lambda x: [x, -x][:: 1 - 2 * n],
    "a parameter": lambda n: lambda x: lax.cumsum(x, reverse=bool(n)),
    "a mode": lambda n: lambda x: x.at[x.astype(int) * 9].get(mode=["clip", "fill"][n]),
    "a dtype": lambda n: lambda x: x.astype([jnp.int8, jnp.uint8][n]),
    "the middle of a table": lambda n: lambda x: x[0] + table(n),
    "a table in jit": lambda n: jax.jit(lambda x: x[0] + table(n)),
    "a table of bfloat16": lambda n: lambda x: x[0] + table(n).astype(jnp.bfloat16),
    "a branch": lambda n: lambda x: lax.cond(x[0] > 0, lambda: x * n, lambda: x),
    "a loop": lambda n: lambda x: lax.scan(lambda c, y: (c + y * n, None), 0.0, x)[0],
    "a reduction": lambda n: lambda x: lax.reduce(x, 0.0, lambda a, b: a + b + n, (0,)),
    "a scatter": lambda n: lambda x: x.at[1].apply([jnp.sin, jnp.cos][n]),
    "a seed": lambda n: lambda x: jax.random.beta(jax.random.key(n), x, x),
    "a key": lambda n: lambda x, key=jax.random.key(n): jax.random.normal(key),  # noqa: B008
    "a search": lambda n: lambda x: jnp.searchsorted(x, x, side=["left", "right"][n]),
    "a checkpoint": lambda n: jax.checkpoint(lambda x: jax.nn.relu(x) + n),
    "a solve": lambda n: lambda x: jnp.linalg.solve(jnp.eye(3) + n, x),
    "a custom derivative": with_derivative,
}


def fingerprint_of(function):
    return fingerprint(jax.make_jaxpr(function)(X))


def test_programs_that_differ_have_different_fingerprints():
    found = {(name, n): fingerprint_of(make(n)) for name, make in FAMILIES.items() for n in (0, 1)}
    assert [(a, b) for a, b in itertools.combinations(found, 2) if found[a] == found[b]] == []


@pytest.mark.parametrize("name", FAMILIES)
def test_a_retraced_program_has_the_same_fingerprint(name):
    first = fingerprint_of(FAMILIES[name](1))
    assert first.complete and first == fingerprint_of(FAMILIES[name](1))


def test_a_functions_name_is_ignored():
    def doubled(x):
        return 2 * x

    assert fingerprint_of(jax.jit(doubled)) == fingerprint_of(jax.jit(lambda y: 2 * y))


def test_a_program_with_a_callback_is_never_taken_for_another():
    sin, cos = (
        jax.make_jaxpr(lambda x, f=f: jax.pure_callback(f, x, x))(X) for f in (np.sin, np.cos)
    )
    assert not fingerprint(sin).complete
    for entry in map(get_cache_entry, (sin, cos)):
        compiled = entry.compiled("xla", (), functools.partial(jaxpr_as_fun, entry.jaxpr))
    np.testing.assert_allclose(compiled(X)[0], np.cos(X))


def test_the_lru_cache_evicts_the_oldest_key_and_caches_no_failure():
    cache, computed = LRUCache(2), []
    for key in "abacab":
        cache.get(key, lambda key=key: computed.append(key))
    assert computed == list("abcb")
    with pytest.raises(ZeroDivisionError):
        cache.get("d", lambda: 1 / 0)
    assert cache.get("d", lambda: 4) == 4


def test_an_entry_has_its_own_constants_at_every_depth():
    outer, inner, scalar = np.float32([1, 2, 3]), np.float32([10, 20, 30]), np.array(7, np.float32)

    def function(x):
        return lax.cond(x[0] > 0, jax.jit(lambda: x * inner + scalar), lambda: x) + outer

    entry = get_cache_entry(jax.make_jaxpr(function)(X))
    outer[:], inner[:], scalar[()] = 0, 0, 0
    assert jaxpr_as_fun(entry.jaxpr)(X)[0].tolist() == [13, 39, -50]


def test_unbatching_lapack_calls_changes_no_result():
    def factors(a):
        square = a @ a.mT + jnp.eye(3)[None, None]
        inside = lax.cond(a[0, 0, 0, 0] < 9, jnp.linalg.eigvalsh, lambda x: x[..., 0], square)
        solved = jnp.linalg.solve(square, a)
        return inside, solved, jnp.linalg.cholesky(square), jnp.linalg.qr(a), jnp.linalg.svd(a)

    stack = np.random.default_rng(0).normal(size=(2, 4, 3, 3)).astype(np.float32)
    traced = jax.make_jaxpr(factors)(stack)
    looped = unbatch_lapack_calls(traced)
    assert str(looped).count("scan[") >= 6 + str(traced).count("scan[")
    for found, expected in zip(
        *(jax.jit(jaxpr_as_fun(x))(stack) for x in (looped, traced)), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_an_unused_constant_that_something_keeps_alive_makes_no_difference():
    def traced(keep):
        return jax.make_jaxpr(lambda x: (keep(jnp.asarray(np.eye(2))), x + 1)[1])(0.0)

    with_it, without = traced([].append), jax.make_jaxpr(lambda x: x + 1)(0.0)
    assert fingerprint(with_it) == fingerprint(without)
