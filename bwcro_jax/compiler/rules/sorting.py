"""Rules for sorting, by a fixed network of exchanges, so that every lane does the same work."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.compiler.ir import Value
from bwcro_jax.compiler.rules.table import Call, rule

_LONGEST = 16_384  # its network has 760,000 exchanges


@functools.lru_cache(16)
def _exchanges(length: int) -> np.ndarray:
    """`[exchanges, 2]` positions: Batcher's merge exchange (Knuth 5.2.2M), for any length ≥ 2."""
    top = 1 << (length - 1).bit_length() - 1
    pairs = []
    for run in (top >> shift for shift in range(top.bit_length())):
        bound, side, distance = top, 0, run
        while distance:
            low = np.flatnonzero(np.arange(length - distance) & run == side)
            pairs.append(np.stack([low, low + distance], axis=1))
            bound, side, distance = bound >> 1, run, bound - run
    return np.concatenate(pairs).astype(np.uint32)


def _ordinal(x: Array) -> Array:
    """Integers in the floats' total order: −NaN, −∞, …, −0, +0, …, ∞, NaN."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    bits = lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _order(keys: list[Array]) -> Array:
    """The positions that sort vectors of integers, the first foremost. Equal ones stay in order."""
    positions = jnp.arange(len(keys[0]), dtype=jnp.uint32)
    if len(positions) < 2:
        return positions

    def exchange(columns: list[Array], pair: Array) -> tuple[list[Array], None]:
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

    pairs = jnp.asarray(_exchanges(len(positions)))
    return lax.scan(exchange, [*keys, positions], pairs)[0][-1]


def _order_along(keys: list[Array], axis: int, call: Call) -> Array:
    if keys[0].shape[axis] > _LONGEST:
        raise call.refuse(f"over more than {_LONGEST:,} elements")
    rows = [jnp.moveaxis(key, axis, -1) for key in keys]
    if not rows[0].size:
        return jnp.zeros(keys[0].shape, jnp.uint32)
    order = _order
    for _ in rows[0].shape[:-1]:
        order = functools.partial(lax.map, order)
    return jnp.moveaxis(order(rows), -1, axis)


@rule("sort")
def _sort(call: Call) -> list[Value]:
    axis = call.params["dimension"]

    def canonical(x: Array) -> Array:
        """A sort takes the two zeros as equal, and puts every NaN last."""
        if not jnp.issubdtype(x.dtype, jnp.floating):
            return x
        return jnp.where(jnp.isnan(x), jnp.nan, jnp.where(x == 0, 0, x))

    def sort(*operands: Array) -> list[Array]:
        keys = [_ordinal(canonical(x)) for x in operands[: call.params["num_keys"]]]
        order = _order_along(keys, axis, call)
        return [jnp.take_along_axis(x, order, axis, mode="clip") for x in operands]

    return call.expand(sort)


@rule("top_k")
def _top_k(call: Call) -> list[Value]:
    axis = call.params["axis"]

    def top(x: jax.Array) -> list[Array]:
        order = _order_along([~_ordinal(x)], axis, call)
        first = lax.slice_in_dim(order, 0, call.params["k"], axis=axis)
        return [jnp.take_along_axis(x, first, axis, mode="clip"), first.astype(jnp.int32)]

    return call.expand(top)
