"""Lowering rules for the factorisations behind `solve`, `inv`, `det` and `cholesky`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.compiler.ir import Value
from bwcro_jax.compiler.rules.registry import RuleContext, inline, rule


def for_each_matrix(ctx: RuleContext, function: Callable[..., Any], rank: int = 2) -> list[Value]:
    if not all(x.size for x in ctx.inputs):
        raise ctx.unsupported("on an empty matrix")
    for _ in ctx.inputs[0].shape[:-rank]:
        function = jax.vmap(function)
    return ctx.lower_fun(function)


def fori_loop(count: int | Array, body: Callable[[Array, Any], Any], init: Any) -> Any:
    return lax.fori_loop(jnp.uint32(0), jnp.uint32(count), body, init)


@rule("cholesky")
def _cholesky(ctx: RuleContext) -> list[Value]:
    def factor(matrix: Array) -> Array:
        positions = jnp.arange(len(matrix), dtype=jnp.uint32)

        def column(j: Array, lower: Array) -> Array:
            rest = matrix[:, j] - lower @ lower[j]
            return lower.at[:, j].set(jnp.where(positions >= j, rest / jnp.sqrt(rest[j]), 0))

        lower = fori_loop(len(matrix), column, jnp.zeros_like(matrix))
        return jnp.where(jnp.isnan(lower).any(), jnp.nan, lower)

    return for_each_matrix(ctx, factor)


@rule("triangular_solve")
def _triangular_solve(ctx: RuleContext) -> list[Value]:
    left, unit = ctx.params["left_side"], ctx.params["unit_diagonal"]
    transposed = ctx.params["transpose_a"] == left  # x·A = b is Aᵀ·xᵀ = bᵀ
    upper = ctx.params["lower"] == transposed

    def solve(a: Array, b: Array) -> Array:
        a, b = a.T if transposed else a, b if left else b.T
        a, b = (a[::-1, ::-1], b[::-1]) if upper else (a, b)
        positions = jnp.arange(len(a), dtype=jnp.uint32)

        def row(i: Array, x: Array) -> Array:
            rest = b[i] - jnp.where(positions < i, a[i], 0) @ x
            return x.at[i].set(rest if unit else rest / a[i, i])

        x = fori_loop(len(a), row, jnp.zeros_like(b))
        x = x[::-1] if upper else x
        return x if left else x.T

    return for_each_matrix(ctx, solve)


@rule("lu")
def _lu(ctx: RuleContext) -> list[Value]:
    def factor(matrix: Array) -> tuple[Array, Array, Array]:
        rows, columns = (jnp.arange(size, dtype=jnp.uint32) for size in matrix.shape)

        def eliminate(j: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            lu, pivots, order = carry
            pivot = jnp.argmax(jnp.where(rows >= j, jnp.abs(lu[:, j]), -1)).astype(jnp.uint32)
            lu, order = (x.at[j].set(x[pivot]).at[pivot].set(x[j]) for x in (lu, order))
            below = jnp.where(lu[j, j] == 0, lu[:, j], lu[:, j] / lu[j, j])
            reduced = jnp.where(columns > j, lu - jnp.outer(below, lu[j]), lu).at[:, j].set(below)
            pivots = pivots.at[j].set(pivot.astype(jnp.int32))
            return jnp.where((rows > j)[:, None], reduced, lu), pivots, order

        steps = min(matrix.shape)
        init = matrix, jnp.zeros(steps, jnp.int32), rows.astype(jnp.int32)
        return fori_loop(steps, eliminate, init)

    return for_each_matrix(ctx, factor)


@rule("custom_linear_solve")
def _custom_linear_solve(ctx: RuleContext) -> list[Value]:
    lengths = ctx.params["const_lengths"]
    first = lengths.matvec + lengths.vecmat
    arguments = [*ctx.inputs[first : first + lengths.solve], *ctx.inputs[sum(lengths) :]]
    return inline(ctx.graph, ctx.params["jaxprs"].solve, arguments)


@rule("lu_pivots_to_permutation")
def _lu_pivots_to_permutation(ctx: RuleContext) -> list[Value]:
    def apply_swaps(pivots: Array) -> Array:
        def swap(j: Array, order: Array) -> Array:
            return order.at[j].set(order[pivots[j]]).at[pivots[j]].set(order[j])

        return fori_loop(len(pivots), swap, jnp.arange(ctx.shape[-1], dtype=jnp.int32))

    return for_each_matrix(ctx, apply_swaps, rank=1)


@rule("cholesky_update")
def _cholesky_update(ctx: RuleContext) -> list[Value]:
    def update(upper: Array, vector: Array) -> Array:
        def rotate(j: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            """The Givens rotation that moves the vector's element j into row j."""
            row, rest = carry[0][j], carry[1]
            length, skip = jnp.hypot(row[j], rest[j]), rest[j] == 0
            cos, sin = jnp.where(skip, 1, row[j] / length), jnp.where(skip, 0, rest[j] / length)
            return carry[0].at[j].set(cos * row + sin * rest), cos * rest - sin * row

        return fori_loop(len(vector), rotate, (upper, vector))[0]

    return for_each_matrix(ctx, update)
