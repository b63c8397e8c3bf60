"""Lowering rules for `qr`, `eigh` and `svd`, after Golub and Van Loan's Matrix Computations.

No index depends on the data, so none needs a gather. Lanes differ only in how long they iterate.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.compiler.ir import Value
from bwcro_jax.compiler.rules.linalg import for_each_matrix, fori_loop
from bwcro_jax.compiler.rules.registry import RuleContext, rule

_MAX_SIZE = 128  # of a matrix's shorter side; beyond it, LAPACK is faster even for `eigvalsh`
_MAX_SWEEPS = 60  # a few are usual
_MAX_UNROLLED = 5

Pair = tuple[Array, Array]


def _lower(ctx: RuleContext, factor: Callable[..., Any]) -> list[Value]:
    if min(ctx.inputs[0].shape[-2:]) > _MAX_SIZE:
        raise ctx.unsupported(f"on a matrix of more than {_MAX_SIZE} rows and columns")
    return for_each_matrix(ctx, factor)


def _repeat(count: int | Array, body: Callable[[Any, Any], Any], state: Any) -> Any:
    """A short loop is unrolled, so that constant indices keep its arrays in registers."""
    if isinstance(count, Array) or count > _MAX_UNROLLED:
        return fori_loop(count, body, state)
    for position in range(count):
        state = body(position, state)
    return state


def _normalize(x: Array, axis: int | None = None) -> Pair:
    """x over a power of two that makes it safe to square, and that power. NaN if x has ∞ or NaN."""
    largest, tiny = jnp.abs(x).max(axis), jnp.finfo(x.dtype).tiny
    bits = jnp.clip(largest, tiny, 1 / tiny).view(f"i{x.itemsize}")
    power = (bits & np.array(np.inf, x.dtype).view(bits.dtype)).view(x.dtype)
    scale = jnp.where(jnp.isfinite(largest), power, jnp.nan)
    return x * (1 / scale), scale


def _converge(unfinished: Callable[[Any], Array], sweep: Callable[[Any], Any], state: Any) -> Any:
    """Sweep until finished. If that takes too long, the state's first array becomes NaN."""
    count, (first, *rest) = lax.while_loop(
        lambda carry: (carry[0] < _MAX_SWEEPS) & unfinished(carry[1]),
        lambda carry: (carry[0] + 1, sweep(carry[1])),
        (jnp.int32(0), state),
    )
    return jnp.where(count < _MAX_SWEEPS, first, jnp.nan), *rest


def _rotate(a: Array, p: Array, q: Array, cos: Array, sin: Array) -> Array:
    """Rotate two rows, in Rutishauser's form: a cosine that rounds to 1 would lengthen them."""
    x, y, half = a[p], a[q], sin / (1 + cos)
    a = lax.dynamic_update_index_in_dim(a, x + sin * (y - half * x), p, 0)
    return lax.dynamic_update_index_in_dim(a, y - sin * (x + half * y), q, 0)


def _reflector(x: Array, j: Array) -> tuple[Array, Array, Array]:
    """v, τ and β such that I − τvvᵀ takes x[j:] to (β, 0, …, 0), with LAPACK's signs."""
    rows, info = jnp.arange(len(x), dtype=jnp.uint32), jnp.finfo(x.dtype)
    head, tail = x[j], jnp.where(rows > j, x, 0)
    squared = head * head + tail @ tail
    skip = (tail == 0).all() | (squared < info.tiny / info.eps)
    beta = jnp.where(skip, head, -jnp.copysign(jnp.sqrt(squared), head))
    normal = jnp.where(rows == j, 1, tail * jnp.where(skip, 0, 1 / (head - beta)))
    return normal, jnp.where(skip, 0, (beta - head) / beta), beta


def _householder(matrix: Array) -> Pair:
    """LAPACK's `geqrf`: R with each reflector's v below the diagonal, and their τ."""
    rows, columns = (jnp.arange(size, dtype=jnp.uint32) for size in matrix.shape)

    def reflect(a: Array, j: Array) -> Pair:
        normal, tau, beta = _reflector(a[:, j], j)
        column = jnp.where(rows > j, normal, a[:, j]).at[j].set(beta)
        a -= normal[:, None] * jnp.where(columns > j, tau * (normal @ a), 0)
        return a.at[:, j].set(column), tau

    matrix, scales = _normalize(matrix, axis=0)
    packed, taus = lax.scan(reflect, matrix, columns[: len(rows)])
    return jnp.where(rows[:, None] > columns, packed, packed * scales), taus


def _reflections(packed: Array, taus: Array, width: int) -> Array:
    """The first `width` columns of Q, the product of the reflectors."""
    rows = jnp.arange(len(packed), dtype=jnp.uint32)

    def reflect(q: Array, j: Array) -> tuple[Array, None]:
        normal = jnp.where(rows > j, packed[:, j], rows == j)
        return q - normal[:, None] * (taus[j] * (normal @ q)), None

    identity = jnp.eye(len(rows), width, dtype=packed.dtype)
    return lax.scan(reflect, identity, rows[: len(taus)], reverse=True)[0]


def _diagonalize(matrix: Array) -> Pair:
    """The eigenvalues of a normalised symmetric matrix, in no order, and eigenvectors as rows."""
    size, eps, tiny = len(matrix), jnp.finfo(matrix.dtype).eps, jnp.finfo(matrix.dtype).tiny

    def tridiagonalize(j: Array, carry: Pair) -> Pair:
        a, vectors = carry
        normal, tau, _ = _reflector(a[j], j + 1)
        image = tau * (normal @ a)
        image -= tau / 2 * (image @ normal) * normal
        a = a - normal[:, None] * image - image[:, None] * normal
        return a, vectors - normal[:, None] * (tau * (normal @ vectors))

    def deflate(d: Array, e: Array) -> Array:
        """e[k] joins d[k − 1] and d[k]. Set it to zero where it is negligible, or NaN."""
        return jnp.where(e * e > eps**2 * (jnp.abs(d * jnp.roll(d, 1)) + eps**2), e, 0)

    def qr_step(last: Array, d: Array, old: Array, vectors: Array) -> tuple[Array, ...]:
        """An implicit QR step on the rows up to `last`, with Wilkinson's shift."""
        half, squared = (d[last - 1] - d[last]) / 2, old[last] ** 2
        shift = d[last] - squared / (half + jnp.copysign(jnp.sqrt(half**2 + squared), half))

        def chase(k: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            d, e, vectors, cos, sin = carry
            below, split = cos * old[k + 1], old[k] == 0  # a new bulge starts after each zero
            x, y = jnp.where(split, d[k] - shift, e[k]), jnp.where(split, below, sin * old[k + 1])
            squared = x * x + y * y
            skip, inverse = squared < tiny / eps, jnp.copysign(lax.rsqrt(squared), x)
            cos, sin = jnp.where(skip, 1, x * inverse), jnp.where(skip, 0, y * inverse)
            length = cos * x + sin * y
            turn = sin * (d[k + 1] - d[k]) + 2 * cos * below
            d = d.at[k].add(sin * turn).at[k + 1].add(-sin * turn)
            e = e.at[k].set(jnp.where(split, 0, length)).at[k + 1].set(cos * turn - below)
            return d, e, _rotate(vectors, k, k + 1, cos, sin), cos, sin

        start = d, old, vectors, jnp.ones_like(shift), jnp.zeros_like(shift)
        d, e, vectors, *_ = _repeat(last, chase, start)
        return d, deflate(d, e), vectors

    def isolate(found: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        last = size - 1 - found
        return _converge(lambda s: s[1][last] != 0, lambda s: qr_step(last, *s), state)

    identity = jnp.eye(size, dtype=matrix.dtype)
    matrix, vectors = _repeat(max(size - 2, 0), tridiagonalize, (matrix, identity))
    d, e = jnp.diagonal(matrix), jnp.pad(jnp.diagonal(matrix, 1), (1, 0))
    d, _, vectors = _repeat(size - 1, isolate, (d, deflate(d, e), vectors))
    return d, jnp.where(jnp.isnan(d[0]), jnp.nan, vectors)


def _orthogonalize(rows: Array) -> Pair:
    """J·A with orthogonal rows, and the orthogonal J, by one-sided Jacobi on a normalised A."""
    info = jnp.finfo(rows.dtype)
    pairs = jnp.asarray(np.transpose(np.triu_indices(len(rows), 1)), jnp.uint32)

    def is_oblique(xx: Array, yy: Array, xy: Array, margin: int = 1) -> Array:
        return xy * xy > margin * (rows.shape[1] * info.eps**2 * xx * yy + info.tiny)

    def rotate(state: Pair, pair: Array) -> tuple[Any, None]:
        x, y = state[0][pair[0]], state[0][pair[1]]
        half, xy = (x @ x - y @ y) / 2, x @ y
        tan = xy / (half + jnp.copysign(jnp.sqrt(half**2 + xy**2), half))
        tan = jnp.where(is_oblique(x @ x, y @ y, xy), tan, 0)
        cos = lax.rsqrt(1 + tan**2)
        return tuple(_rotate(a, pair[0], pair[1], cos, cos * tan) for a in state), None

    def unfinished(state: Pair) -> Array:
        """With a margin, so that rounding cannot leave a pair that `rotate` skips."""
        gram = jnp.inner(state[0], state[0])
        squares = jnp.diagonal(gram)
        return jnp.triu(is_oblique(squares[:, None], squares, gram, margin=4), 1).any()

    # The eigenvectors of A·Aᵀ are a close guess, which saves most of the sweeps.
    guess = _diagonalize(jnp.inner(rows, rows))[1]
    return _converge(unfinished, lambda s: lax.scan(rotate, s, pairs)[0], (guess @ rows, guess))


@rule("geqrf")
def _geqrf(ctx: RuleContext) -> list[Value]:
    return _lower(ctx, _householder)


@rule("householder_product")
def _householder_product(ctx: RuleContext) -> list[Value]:
    return _lower(ctx, lambda packed, taus: _reflections(packed, taus, packed.shape[1]))


@rule("qr")
def _qr(ctx: RuleContext) -> list[Value]:
    if ctx.params["pivoting"]:
        raise ctx.unsupported("with pivoting")

    def factor(matrix: Array) -> Pair:
        (packed, taus), width = _householder(matrix), ctx.shape[-1]
        return _reflections(packed, taus, width), jnp.triu(packed[:width])

    return _lower(ctx, factor)


@rule("eigh")
def _eigh(ctx: RuleContext) -> list[Value]:
    def factor(matrix: Array) -> Pair:
        matrix = matrix if ctx.params["lower"] else matrix.T
        matrix, scale = _normalize(jnp.where(jnp.tri(len(matrix), dtype=bool), matrix, matrix.T))
        values, vectors = _diagonalize(matrix)
        order = jnp.argsort(values)  # even without `sort_eigenvalues`, as JAX does on a CPU
        order = order[slice(*ctx.params["subset_by_index"] or [None])]
        return vectors[order].T, values[order] * scale

    return _lower(ctx, factor)


@rule("svd")
def _svd(ctx: RuleContext) -> list[Value]:
    full, subset = ctx.params["full_matrices"], slice(*ctx.params["subset_by_index"] or [None])

    def factor(matrix: Array) -> list[Array]:
        tall = matrix.shape[0] >= matrix.shape[1]
        rows, scale = _normalize(matrix.T if tall else matrix)
        rows, rotation = _orthogonalize(rows)
        values = jnp.linalg.norm(rows, axis=1)
        order = jnp.argsort(-values)
        # Dividing a row by its length fails where that is zero. QR gives it a direction anyway.
        packed, taus = _householder(rows[order].T)
        long = _reflections(packed, taus, max(rows.shape) if full else len(rows))
        short = rotation[order].T * jnp.where(jnp.diagonal(packed) < 0, -1, 1)
        long, short = (long, short) if full else (long[:, subset], short[:, subset])
        vectors = [long, short.T] if tall else [short, long.T]
        return [values[order][subset] * scale, *(vectors if ctx.params["compute_uv"] else [])]

    return _lower(ctx, factor)
