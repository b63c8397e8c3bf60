"""Lowering rules for sorts. A sorting network makes every lane do the same work."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.compiler.ir import Value
from bwcro_jax.compiler.rules.registry import RuleContext, rule

_MAX_LENGTH = 16_384  # its network has 760,000 comparators


@functools.lru_cache(16)
def _sorting_network(length: int) -> np.ndarray:
    """The `[comparators, 2]` positions of Batcher's merge exchange (Knuth 5.2.2M). Length ≥ 2."""
    top = 1 << (length - 1).bit_length() - 1
    pairs = []
    for run in (top >> shift for shift in range(top.bit_length())):
        bound, side, distance = top, 0, run
        while distance:
            low = np.flatnonzero(np.arange(length - distance) & run == side)
            pairs.append(np.stack([low, low + distance], axis=1))
            bound, side, distance = bound >> 1, run, bound - run
    return np.concatenate(pairs).astype(np.uint32)


def _total_order_key(x: Array) -> Array:
    """Integers in the floats' total order: −NaN, −∞, …, −0, +0, …, ∞, NaN."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    bits = lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


@rule("eq_to", "lt_to", "le_to")
def _compare_total_order(ctx: RuleContext) -> list[Value]:
    compare = getattr(lax, ctx.name.removesuffix("_to"))
    return ctx.lower_fun(lambda x, y: compare(_total_order_key(x), _total_order_key(y)))


def _argsort(keys: list[Array]) -> Array:
    """A stable lexicographic argsort of integer vectors. The first key is the most significant."""
    positions = jnp.arange(len(keys[0]), dtype=jnp.uint32)
    if len(positions) < 2:
        return positions

    def compare_exchange(columns: list[Array], pair: Array) -> tuple[list[Array], None]:
        entries = [(column[pair[0]], column[pair[1]]) for column in columns]
        swap = entries[-1][0] > entries[-1][1]
        for low, high in reversed(entries[:-1]):
            swap = (low > high) | ((low == high) & swap)
        return [
            column.at[pair[0]]
            .set(lax.select(swap, high, low))
            .at[pair[1]]
            .set(lax.select(swap, low, high))
            for column, (low, high) in zip(columns, entries, strict=True)
        ], None

    pairs = jnp.asarray(_sorting_network(len(positions)))
    return lax.scan(compare_exchange, [*keys, positions], pairs)[0][-1]


def _argsort_along(ctx: RuleContext, keys: list[Array], axis: int) -> Array:
    if keys[0].shape[axis] > _MAX_LENGTH:
        raise ctx.unsupported(f"over more than {_MAX_LENGTH:,} elements")
    rows = [jnp.moveaxis(key, axis, -1) for key in keys]
    if not rows[0].size:
        return jnp.zeros(keys[0].shape, jnp.uint32)
    order = _argsort
    for _ in rows[0].shape[:-1]:
        order = functools.partial(lax.map, order)
    return jnp.moveaxis(order(rows), -1, axis)


@rule("sort")
def _sort(ctx: RuleContext) -> list[Value]:
    axis = ctx.params["dimension"]

    def canonical(x: Array) -> Array:
        """A sort treats the two zeros as equal, and puts every NaN last."""
        if not jnp.issubdtype(x.dtype, jnp.floating):
            return x
        return jnp.where(jnp.isnan(x), jnp.nan, jnp.where(x == 0, 0, x))

    def sort(*operands: Array) -> list[Array]:
        keys = [_total_order_key(canonical(x)) for x in operands[: ctx.params["num_keys"]]]
        order = _argsort_along(ctx, keys, axis)
        return [jnp.take_along_axis(x, order, axis, mode="clip") for x in operands]

    return ctx.lower_fun(sort)


@rule("top_k")
def _top_k(ctx: RuleContext) -> list[Value]:
    axis = ctx.params["axis"]

    def top(x: Array) -> list[Array]:
        order = _argsort_along(ctx, [~_total_order_key(x)], axis)
        first = lax.slice_in_dim(order, 0, ctx.params["k"], axis=axis)
        return [jnp.take_along_axis(x, first, axis, mode="clip"), first.astype(jnp.int32)]

    return ctx.lower_fun(top)
