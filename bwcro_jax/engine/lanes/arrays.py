"""Rules for elementwise maths, reshaping, reductions and matrix products.

Short sums are written out term by term. XLA then fuses them into one vectorised loop over lanes,
and the order of the additions, hence the rounding, is the same for every batch width.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.engine.lanes.registry import ELEMENTWISE, Call, row, rule, stretch

# Compile time grows with the terms written out, so longer axes are folded in a loop.
_LONGEST_UNROLLED = 128
_TERMS_PER_ITERATION = 32

# A long comparison runs as several chains, since each link of one must wait for the last.
_CHAINS = 4

_REDUCERS: dict[str, Callable[[Array, Array], Array]] = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}

Terms = Sequence[Array]


@rule(*ELEMENTWISE)
def _elementwise(call: Call) -> Array:
    def operand(position: int) -> Any:
        if jnp.ndim(call.args[position]) == 0:
            return lax.broadcast(call.args[position], call.out_shape)
        return stretch(call.wide(position), call.out_shape)

    return call.bind(*map(operand, range(len(call.args))))


@rule("broadcast_in_dim")
def _broadcast(call: Call) -> Array:
    dimensions = (*call.params["broadcast_dimensions"], len(call.out_shape) - 1)
    return lax.broadcast_in_dim(call.args[0], call.out_shape, dimensions)


@rule("reshape", "squeeze")
def _reshape(call: Call) -> Any:
    if call.eqn.primitive.name == "reshape" and call.params["dimensions"] is not None:
        return call.vmapped()
    return lax.reshape(call.args[0], call.out_shape)


@rule("transpose")
def _transpose(call: Call) -> Array:
    return lax.transpose(call.args[0], (*call.params["permutation"], len(call.shape(0))))


@rule("slice")
def _slice(call: Call) -> Array:
    strides = call.params["strides"]
    return lax.slice(
        call.args[0],
        (*call.params["start_indices"], 0),
        (*call.params["limit_indices"], call.lanes.width),
        strides and (*strides, 1),
    )


@rule("concatenate", "stack", "unstack", "split", "rev", "cumsum", "sort")
def _along_leading_axis(call: Call) -> Any:
    return call.bind(*map(call.wide, range(len(call.args))))


def fold(
    term: Callable[[Any], Terms], length: int, combine: Callable[[Terms, Terms], Terms]
) -> Terms:
    """Combine `term(0)`, ..., `term(length - 1)` from the left."""
    if length <= _LONGEST_UNROLLED:
        return functools.reduce(combine, map(term, range(length)))
    iterations, head = divmod(length - 1, _TERMS_PER_ITERATION)

    def extend(iteration: Array, total: Terms) -> Terms:
        first = head + 1 + iteration * _TERMS_PER_ITERATION
        terms = (term(first + offset) for offset in range(_TERMS_PER_ITERATION))
        total = functools.reduce(combine, terms, total)
        return list(total)

    start = list(fold(term, head + 1, combine))
    return lax.fori_loop(0, iterations, extend, start)


def _term(value: Array, axis: int, index: Any) -> Array:
    if isinstance(index, int):
        return row(value, index, axis)
    return lax.dynamic_index_in_dim(value, index, axis, False, allow_negative_indices=False)


def _reduce_axis(value: Array, axis: int, reducer: Callable[[Array, Array], Array]) -> Array:
    length = value.shape[axis]
    return fold(lambda i: [_term(value, axis, i)], length, lambda a, b: [reducer(a[0], b[0])])[0]


@rule(*_REDUCERS)
def _reduce_named(call: Call) -> Any:
    if 0 in call.shape(0):
        return call.vmapped()
    value = call.args[0]
    for axis in sorted(call.params["axes"], reverse=True):
        value = _reduce_axis(value, axis, _REDUCERS[call.eqn.primitive.name])
    return value


@rule("reduce")
def _reduce_custom(call: Call) -> Any:
    if len(call.shape(0)) != 1 or call.shape(0) == (0,) or not call.params["dimensions"]:
        return call.vmapped()
    operands = [call.wide(position) for position in range(len(call.args) // 2)]

    def combine(left: Terms, right: Terms) -> Terms:
        return call.lanes.evaluate(call.params["jaxpr"], [*left, *right])

    # The initial values are the reducer's identity, so they can be left out.
    length = len(operands[0])
    if not _CHAINS**2 <= length <= _LONGEST_UNROLLED:
        return fold(lambda i: [_term(x, 0, i) for x in operands], length, combine)
    terms = [[row(x, i) for x in operands] for i in range(length)]
    running: list[Terms] = list(terms[:_CHAINS])
    for position in range(_CHAINS, length):
        running[position % _CHAINS] = combine(running[position % _CHAINS], terms[position])
    return functools.reduce(combine, running)


@rule("argmax", "argmin")
def _arg_extreme(call: Call) -> Array:
    (value,), (axis,) = call.args, call.params["axes"]
    beats = lax.gt if call.eqn.primitive.name == "argmax" else lax.lt

    def term(index: Any) -> Terms:
        position = lax.full(call.out_shape, index, call.params["index_dtype"])
        return [_term(value, axis, index), position]

    def combine(best: Terms, other: Terms) -> Terms:
        first_nan = (other[0] != other[0]) & (best[0] == best[0])
        wins = beats(other[0], best[0]) | first_nan
        return [lax.select(wins, new, old) for new, old in zip(other, best, strict=True)]

    return fold(term, value.shape[axis], combine)[1]


@rule("dot_general")
def _dot(call: Call) -> Any:
    contracted, batch = call.params["dimension_numbers"]
    dtype = call.eqn.outvars[0].aval.dtype  # type: ignore[attr-defined]
    if len(contracted[0]) != 1 or batch[0] or 0 in call.shape(0) or dtype == np.bool_:
        return call.vmapped()
    shape = call.out_shape
    sides = [call.wide(side).astype(dtype) for side in range(2)]
    left_axes = sides[0].ndim - 2
    placements = ((*range(left_axes), len(shape) - 1), tuple(range(left_axes, len(shape))))

    def product(index: Any) -> Terms:
        left, right = (
            lax.broadcast_in_dim(_term(side, axes[0], index), shape, placement)
            for side, axes, placement in zip(sides, contracted, placements, strict=True)
        )
        return [lax.mul(left, right)]

    length = sides[0].shape[contracted[0][0]]
    return fold(product, length, lambda a, b: [lax.add(a[0], b[0])])[0]
