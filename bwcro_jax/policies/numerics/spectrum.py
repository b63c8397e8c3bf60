"""The top of a symmetric matrix's spectrum, in arithmetic that vectorises across trials.

`eigvalsh` finds every eigenvalue, and on the xla engine is a LAPACK or solver call per matrix.
"""

from collections.abc import Callable

import chex
import jax.numpy as jnp
from jax import Array, lax

# Elimination works on a shrinking corner of the matrix. Each size compiles separately, so large
# matrices shrink in a few stages and loop within each.
_UNROLLED_SIZE = 8
_STAGES = 3

Elimination = Callable[[Array, Array | int], tuple[Array, Array]]


def _stages(size: int) -> list[int]:
    """How many rows each stage eliminates, leaving one."""
    if size <= _UNROLLED_SIZE:
        return [1] * (size - 1)
    each, extra = divmod(size - 1, _STAGES)
    return [each] * (_STAGES - 1) + [each + extra]


def _eliminate(matrix: Array, rule: Elimination) -> tuple[list[Array], Array]:
    """Apply `rule` to every row but the last. Returns its results, stacked, and the last corner."""
    chex.assert_shape(matrix, (len(matrix), len(matrix)))
    results = []
    for rows in _stages(len(matrix)):
        if rows == 1:
            matrix, result = rule(matrix, 0)
            results.append(result[None])
        else:
            matrix, stacked = lax.scan(rule, matrix, jnp.arange(rows, dtype=jnp.uint32))
            results.append(stacked)
        matrix = matrix[rows:, rows:]
    return results, matrix[0, 0]


def _schur_step(matrix: Array, index: Array | int) -> tuple[Array, Array]:
    column = matrix[index]
    pivot = column[index]
    return matrix - jnp.outer(column, column / pivot), pivot


def is_positive_definite(matrix: Array) -> Array:
    """Whether every pivot of a symmetric matrix's Cholesky factorisation is positive."""
    pivots, last = _eliminate(matrix, _schur_step)
    positive = last > 0
    for stage in pivots:
        positive &= jnp.all(stage > 0)
    return positive


def _householder_step(matrix: Array, index: Array | int) -> tuple[Array, Array]:
    """Reflect so that row `index` has one entry past the diagonal. Returns (diagonal, entry²)."""
    positions = jnp.arange(len(matrix), dtype=jnp.uint32)
    column = matrix[index]
    tail = jnp.where(positions > index, column, 0)
    squared = tail @ tail
    head = column[index + 1]
    length = jnp.where(head < 0, -1.0, 1.0) * jnp.sqrt(squared)
    normal = jnp.where(positions == index + 1, head + length, tail)
    half_square = squared + head * length
    inverse = jnp.where(half_square > 1e-30, 1 / half_square, 0)
    image = (normal @ matrix) * inverse
    image -= normal * (0.5 * inverse * (normal @ image))
    reflected = matrix - jnp.outer(normal, image) - jnp.outer(image, normal)
    return reflected, jnp.stack([column[index], squared])


def largest_eigenvalue(matrix: Array, ceiling: Array) -> Array:
    """λmax of a positive definite matrix, given that it is at most `ceiling`.

    Householder reflections make the matrix tridiagonal, and bisection on the signs of its pivots
    then finds the eigenvalue to the precision of the dtype.
    """
    scale = jnp.minimum(ceiling, jnp.sum(matrix * jnp.eye(len(matrix))))
    stages, last = _eliminate(matrix / scale, _householder_step)
    entries = jnp.concatenate(stages) if stages else jnp.zeros((0, 2))

    def halve(low: Array, step: Array) -> tuple[Array, None]:
        trial = low + step

        def pivot(carry: tuple[Array, Array], entry: Array) -> tuple[tuple[Array, Array], None]:
            value = trial - entry[0] - carry[0]
            return (entry[1] / value, carry[1] & (value > 0)), None

        carry = (jnp.zeros(()), jnp.array(True))
        if len(entries) <= 64:
            for index in range(len(entries)):
                carry, _ = pivot(carry, entries[index])
        else:
            carry, _ = lax.scan(pivot, carry, entries)
        above = carry[1] & (trial - last - carry[0] > 0)
        return jnp.where(above, low, trial), None

    bits = jnp.finfo(matrix.dtype).nmant + 1
    steps = jnp.asarray([0.5 ** (bit + 1) for bit in range(bits)], matrix.dtype)
    low, _ = lax.scan(halve, jnp.zeros(()), steps)
    return scale * (low + steps[-1])
