"""Vectors within one trial: the same bits as across trials, and matrices updated in place."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from bwcro_jax import compiler
from bwcro_jax.compiler.cache import get_cache_entry
from bwcro_jax.compiler.codegen import kernel
from bwcro_jax.compiler.cpu import Processor, cpu_module, host
from bwcro_jax.compiler.tiles import Target, from_tiles, map_tiles, to_tiles
from tests.compiler.guards import bounds_checking
from tests.compiler.harness import assert_same, run_native, trace_trial
from tests.marks import slow_except


def algebra(xp, matrix, rows, vector):
    """Written once for `jax.numpy`, and for NumPy in float64."""
    return {
        "products": (rows @ matrix, xp.inner(rows, matrix), matrix @ vector, vector @ matrix),
        "low rank": (matrix - xp.outer(vector, vector), matrix + rows.T @ rows),
        "sums": (matrix.sum(0), matrix.sum(1), matrix.sum(), xp.prod(1 + rows / 64, axis=1)),
        "extremes": (matrix.max(0), matrix.min(1), (matrix > 2.5).any(1)),
        "strided": (xp.exp(rows.T)[::-1], matrix.T + matrix, matrix[1::2, ::3].ravel()),
        "joined": (xp.concatenate([rows, matrix]), xp.concatenate([rows, xp.tanh(rows)], axis=1)),
    }


def arguments(size, dtype="float32"):
    shapes = (size, size), (5, size), (size,)
    return [np.random.default_rng(size).normal(size=(3, *shape)).astype(dtype) for shape in shapes]


SIZES = [(81, "float32"), (71, "float64"), (17, "float32"), (64, "float32"), (303, "float32")]


@pytest.mark.parametrize("case", slow_except(SIZES, *SIZES[:2]), ids=str)
def test_algebra_is_numpys_and_has_the_same_bits_at_any_width(case):
    given, dtype = arguments(*case), case[1]
    with jax.enable_x64(dtype == "float64"):
        within = run_native(lambda *xs: algebra(jnp, *xs), *given, width=1)
        assert_same(within, run_native(lambda *xs: algebra(jnp, *xs), *given, width=4))
    exact = [algebra(np, *(x[trial].astype(float) for x in given)) for trial in range(3)]
    expected = jax.tree.map(lambda like, *xs: np.stack(xs).astype(like.dtype), within, *exact)
    assert_same(within, expected, rtol=30 * np.finfo(dtype).eps, atol=300 * np.finfo(dtype).eps)


def test_a_gpus_thread_has_those_bits_too(stand_in):
    def products(*arrays):
        return jax.tree.leaves(algebra(jnp, *arrays)["products"])

    given = arguments(67)
    entry = get_cache_entry(trace_trial(products, *given)[0])
    with stand_in.stand_in_gpu():
        run = map_tiles(entry, compiler.Signature((True,) * 3), Target("native", False, 32), 1)
        found = jax.jit(run)(np.int32(3), *(to_tiles(x, 32) for x in given))
    assert_same(
        [from_tiles(np.asarray(x), 3) for x in found], run_native(products, *given, width=1)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "processor",
    [
        Processor("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+avx2,+fma"),
        Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"),
    ],
    ids=["AVX-512", "ARM64"],
)
def test_vectors_of_odd_widths_compile_for_other_processors(processor):
    def function(matrix, rows, vector):
        return matrix, rows, lax.rsqrt(vector), algebra(jnp, matrix, rows, vector)

    machine = kernel.target(processor.triple).create_target_machine(*processor[1:])
    for size in (67, 79):
        text = module_of(function, *arguments(size), processor=processor).text
        assert re.search("zmm|fmla", machine.emit_assembly(kernel.optimize_module(text, machine)))


@pytest.mark.parametrize("width", [1, 8])
def test_a_long_row_is_summed_in_sixteen_parts(width):
    """In order, each 1 would be lost beside 2²⁴. Parts of five 1s are merged by halves, so it
    meets a 5, which is rounded to even, and then 10, 20 and 40."""
    row = np.float32([[2**24, *[1] * 80]])
    assert run_native(jnp.sum, row, width=width) == 2**24 + 4 + 10 + 20 + 40
    assert run_native(jnp.sum, row[:, :63], width=width) == 2**24


@pytest.mark.parametrize("width", [1, 4])
def test_a_row_of_a_known_product_is_not_computed_again(width):
    def products(matrix, rows, arm):
        return rows @ matrix, rows[arm] @ matrix, rows[arm][::-1] @ matrix, rows[arm] @ matrix.T

    given = *arguments(70)[:2], np.int32([4, 0, 9])
    program = compiler.lower(trace_trial(products, *given)[0], compiler.Signature((True,) * 3))
    assert sum(op.kind == "fold" for op in program.region.walk()) == 3
    alone = run_native(lambda *xs: products(*xs)[1:], *given, width=width)
    assert_same(run_native(products, *given, width=width)[1:], alone)
    np.testing.assert_allclose(alone[0], jax.vmap(products)(*given)[1], atol=1e-4)


def test_random_draws_are_jaxs():
    def draws(seed):
        key = jax.random.key(seed)
        return jax.random.bits(key, (5, 77)), jax.random.normal(key, (1001,))

    seeds = np.arange(3, dtype="u4")
    within = run_native(draws, seeds, width=1)
    assert_same(within, run_native(draws, seeds, width=4))
    assert_same(within, jax.tree.map(np.asarray, jax.vmap(draws)(seeds)), rtol=2e-5)


def test_scatters_keep_their_order_and_their_bounds():
    def scatter(matrix, start, places):
        row, ones = matrix[0, :37], jnp.ones(len(places))
        return (
            lax.dynamic_update_slice(matrix, row[None], (start, start)),
            matrix.at[start].add(matrix[1]),
            matrix.at[:, start].set(matrix[1]),
            row.at[places].add(ones),
        )

    matrix, starts = np.round(arguments(41)[0] * 9), np.int32([2, 40, 99])
    given = matrix, starts, np.arange(150, dtype="i4").reshape(3, 50) ** 2 % 45
    with bounds_checking():
        within = run_native(scatter, *given, width=1)
    assert_same(within, jax.tree.map(np.asarray, jax.vmap(scatter)(*given)))


def module_of(function, *given, width=1, processor=None):
    signature = compiler.Signature((True,) * len(given), donated=range(2))
    program = compiler.lower(trace_trial(function, *given)[0], signature)
    return cpu_module(program, width, processor or host())


def potter(root, residual, x):
    def update(_, pair):
        root, residual = pair
        whitened = x @ root
        change = residual - jnp.outer(root @ whitened / (1 + whitened @ whitened), whitened)
        new = root + change
        return new, change - (new - root)

    return lax.fori_loop(
        0, 3, lambda i, pair: lax.cond(x[i] > 0, update, keep, i, pair), (root, residual)
    )


def keep(_, pair):
    return pair


@pytest.mark.parametrize("width", [1, 4])
def test_a_rank_one_update_needs_no_second_matrix(width):
    matrix, _, x = arguments(70)
    given = matrix, matrix / 1e6, np.abs(x) * np.float32([[1], [-1], [1]]) / 9
    assert module_of(potter, *given, width=width).scratch_bytes < width * matrix[0].nbytes / 10
    expected = jax.tree.map(np.asarray, jax.vmap(potter)(*given))
    assert_same(run_native(potter, *given, width=width), expected, atol=1e-5)


def by_arm(stack, other, arms):
    new = stack.at[arms[0]].set(stack[arms[1]] / 2 + jnp.outer(other, other))
    return new, other


@pytest.mark.parametrize("width", [1, 4])
def test_one_matrix_of_a_stack_is_rewritten_where_it_lies(width):
    matrix, _, x = (np.round(9 * each) for each in arguments(35))
    given = np.stack([matrix, -matrix], 1), x, np.int32([[1, 1], [0, 1], [2, 0]])
    assert module_of(by_arm, *given, width=width).scratch_bytes < width * matrix[0].nbytes / 10

    def thrice(stack, x, arms):
        stack = lax.fori_loop(0, 3, lambda _, s: by_arm(s, x, arms)[0], stack)
        return lax.fori_loop(0, 3, lambda _, s: s.at[arms[0]].set(s[arms[1]].T + x[None]), stack)

    expected = np.asarray(jax.vmap(thrice)(*given))
    assert_same(run_native(thrice, *given, width=width), expected)


def test_its_products_load_whole_vectors():
    matrix, _, x = arguments(70)
    text = module_of(potter, matrix, matrix, x).text
    assert "load <16 x float>" in text and "load <6 x float>" in text and "gather" not in text


@pytest.mark.parametrize("width", [1, 4])
def test_an_update_that_reads_other_elements_is_not_made_in_place(width):
    def mix(matrix):
        steps = [lambda m: m + m.T, lambda m: m - m[0][None], lambda m: m[::-1] + m]
        return [lax.fori_loop(0, 3, lambda _, m, step=step: step(m), matrix) for step in steps]

    matrix = np.round(arguments(35)[0] * 9)
    assert_same(
        run_native(mix, matrix, width=width), jax.tree.map(np.asarray, jax.vmap(mix)(matrix))
    )
