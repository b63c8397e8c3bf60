"""Rules for the factorisations behind `jnp.linalg`'s `solve`, `inv`, `det` and `cholesky`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.compiler.ir import Value
from bwcro_jax.compiler.rules.table import Call, inline, rule


def _for_each_matrix(call: Call, function: Callable[..., Any], rank: int = 2) -> list[Value]:
    if not all(x.size for x in call.inputs):
        raise call.refuse("on an empty matrix")
    for _ in call.inputs[0].shape[:-rank]:
        function = jax.vmap(function)
    return call.expand(function)


def _over(count: int, body: Callable[[Array, Any], Any], first: Any) -> Any:
    return lax.fori_loop(jnp.uint32(0), jnp.uint32(count), body, first)


@rule("cholesky")
def _cholesky(call: Call) -> list[Value]:
    def factor(matrix: Array) -> Array:
        positions = jnp.arange(len(matrix), dtype=jnp.uint32)

        def column(j: Array, lower: Array) -> Array:
            rest = matrix[:, j] - lower @ lower[j]
            return lower.at[:, j].set(jnp.where(positions >= j, rest / jnp.sqrt(rest[j]), 0))

        lower = _over(len(matrix), column, jnp.zeros_like(matrix))
        return jnp.where(jnp.isnan(lower).any(), jnp.nan, lower)

    return _for_each_matrix(call, factor)


@rule("triangular_solve")
def _triangular_solve(call: Call) -> list[Value]:
    left, unit = call.params["left_side"], call.params["unit_diagonal"]
    transposed = call.params["transpose_a"] == left  # x·A = b is Aᵀ·xᵀ = bᵀ
    upper = call.params["lower"] == transposed

    def solve(a: Array, b: Array) -> Array:
        a, b = a.T if transposed else a, b if left else b.T
        a, b = (a[::-1, ::-1], b[::-1]) if upper else (a, b)
        positions = jnp.arange(len(a), dtype=jnp.uint32)

        def row(i: Array, x: Array) -> Array:
            rest = b[i] - jnp.where(positions < i, a[i], 0) @ x
            return x.at[i].set(rest if unit else rest / a[i, i])

        x = _over(len(a), row, jnp.zeros_like(b))
        x = x[::-1] if upper else x
        return x if left else x.T

    return _for_each_matrix(call, solve)


@rule("lu")
def _lu(call: Call) -> list[Value]:
    def factor(matrix: Array) -> tuple[Array, Array, Array]:
        rows, columns = (jnp.arange(size, dtype=jnp.uint32) for size in matrix.shape)

        def eliminate(j: Array, loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            lu, pivots, order = loop
            pivot = jnp.argmax(jnp.where(rows >= j, jnp.abs(lu[:, j]), -1)).astype(jnp.uint32)
            lu, order = (x.at[j].set(x[pivot]).at[pivot].set(x[j]) for x in (lu, order))
            below = jnp.where(lu[j, j] == 0, lu[:, j], lu[:, j] / lu[j, j])
            reduced = jnp.where(columns > j, lu - jnp.outer(below, lu[j]), lu).at[:, j].set(below)
            pivots = pivots.at[j].set(pivot.astype(jnp.int32))
            return jnp.where((rows > j)[:, None], reduced, lu), pivots, order

        steps = min(matrix.shape)
        return _over(
            steps, eliminate, (matrix, jnp.zeros(steps, jnp.int32), rows.astype(jnp.int32))
        )

    return _for_each_matrix(call, factor)


@rule("custom_linear_solve")
def _linear_solve(call: Call) -> list[Value]:
    lengths = call.params["const_lengths"]
    first = lengths.matvec + lengths.vecmat
    arguments = [*call.inputs[first : first + lengths.solve], *call.inputs[sum(lengths) :]]
    return inline(call.graph, call.params["jaxprs"].solve, arguments)


@rule("lu_pivots_to_permutation")
def _permutation(call: Call) -> list[Value]:
    def swapped(pivots: Array) -> Array:
        def swap(j: Array, order: Array) -> Array:
            return order.at[j].set(order[pivots[j]]).at[pivots[j]].set(order[j])

        return _over(len(pivots), swap, jnp.arange(call.shape[-1], dtype=jnp.int32))

    return _for_each_matrix(call, swapped, rank=1)


@rule("cholesky_update")
def _cholesky_update(call: Call) -> list[Value]:
    def update(upper: Array, vector: Array) -> Array:
        def rotate(j: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
            """The Givens rotation that moves the vector's element j into row j."""
            row, rest = loop[0][j], loop[1]
            length, idle = jnp.hypot(row[j], rest[j]), rest[j] == 0
            cos, sin = jnp.where(idle, 1, row[j] / length), jnp.where(idle, 0, rest[j] / length)
            return loop[0].at[j].set(cos * row + sin * rest), cos * rest - sin * row

        return _over(len(vector), rotate, (upper, vector))[0]

    return _for_each_matrix(call, update)
