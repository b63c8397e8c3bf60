"""Rules for `x[i]` and `x.at[i]`, where each lane has its own `i`.

On a short axis a comparison with every position beats a gather or scatter, which run lane by lane.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.engine.lanes.registry import Call, row, rule, stretch

_LONGEST_COMPARED = 24

_SCATTERS: dict[str, Callable[[Array, Array], Array]] = {
    "scatter": lambda old, new: new,
    "scatter-add": lax.add,
    "scatter-sub": lax.sub,
    "scatter-mul": lax.mul,
    "scatter-min": lax.min,
    "scatter-max": lax.max,
}


@rule("dynamic_slice")
def _dynamic_slice(call: Call) -> Any:
    shape, sizes = call.shape(0), call.params["slice_sizes"]
    cut = [axis for axis in range(len(shape)) if sizes[axis] < shape[axis]]
    by_lane = [axis for axis in cut if call.varies(1 + axis)]
    if not by_lane:
        value = call.wide(0)
        for axis in cut:
            value = lax.dynamic_slice_in_dim(
                value, call.args[1 + axis], sizes[axis], axis, allow_negative_indices=False
            )
        return value
    if len(cut) > 1 or sizes[cut[0]] > 1:
        return call.vmapped()
    (axis,) = cut
    index = call.args[1 + axis]
    if shape[axis] <= _LONGEST_COMPARED:
        return _select_row(call.wide(0), axis, index).reshape(call.out_shape)
    if call.varies(0) and len(shape) == 1:
        return _gather_element(call.args[0], index).reshape(call.out_shape)
    return call.vmapped()


def _select_row(value: Array, axis: int, index: Array) -> Array:
    chosen = row(value, 0, axis)
    for position in range(1, value.shape[axis]):
        # `>=` clamps an index past the end, as dynamic_slice does.
        reached = stretch(lax.ge(index, index.dtype.type(position)), chosen.shape)
        chosen = lax.select(reached, row(value, position, axis), chosen)
    return chosen


def _flat_positions(index: Array) -> Array:
    width = index.shape[0]
    return index.astype(jnp.int32) * width + lax.iota(jnp.int32, width)


def _gather_element(value: Array, index: Array) -> Array:
    positions = _flat_positions(jnp.clip(index, 0, len(value) - 1))
    flat = value.reshape(-1)
    return flat.at[positions].get(mode="promise_in_bounds", wrap_negative_indices=False)


@rule(*_SCATTERS)
def _scatter(call: Call) -> Any:
    numbers = call.params["dimension_numbers"]
    shape, axes = call.shape(0), tuple(numbers.scatter_dims_to_operand_dims)
    whole_rows = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    if (
        call.shape(1) != (len(axes),)
        or tuple(numbers.inserted_window_dims) != axes
        or numbers.operand_batching_dims
        or call.shape(2) != whole_rows
        or call.params["mode"] == lax.GatherScatterMode.CLIP
    ):
        return call.vmapped()
    value, indices, update = call.wide(0), call.wide(1), call.wide(2)
    if math.prod(shape[axis] for axis in axes) > _LONGEST_COMPARED:
        return _scatter_element(call) if len(shape) == 1 else call.vmapped()
    hit = lax.full(value.shape, True)
    for position, axis in enumerate(axes):
        everywhere = lax.broadcasted_iota(indices.dtype, value.shape, axis)
        hit &= everywhere == stretch(row(indices, position), value.shape)
    kept = tuple(axis for axis in range(value.ndim) if axis not in axes)
    update = lax.broadcast_in_dim(update, value.shape, kept)
    return lax.select(hit, _SCATTERS[call.eqn.primitive.name](value, update), value)


def _scatter_element(call: Call) -> Array:
    value, index = call.wide(0), call.wide(1)[0]
    if call.lanes.is_native:
        return _write_lane_by_lane(call, value, index)
    # Out-of-range indices stay out of range, and are dropped, without overflowing.
    positions = _flat_positions(jnp.clip(index, -1, len(value)))[:, None]
    flat: Array = call.bind(value.reshape(-1), positions, call.wide(2), indices_are_sorted=False)
    return flat.reshape(value.shape)


def _write_lane_by_lane(call: Call, value: Array, index: Array) -> Array:
    """A scatter as a loop, which unlike a scatter can be part of a native function."""
    combine = _SCATTERS[call.eqn.primitive.name]
    # As unsigned, a negative index is past the end too. Slicing clamps it, and it is dropped.
    columns = (index.astype(jnp.uint32)[None], call.wide(2)[None])

    def write(lane: Array, value: Array) -> Array:
        at, new = (lax.dynamic_slice(x, (jnp.uint32(0), lane), (1, 1)) for x in columns)
        old = lax.dynamic_slice(value, (at[0, 0], lane), (1, 1))
        kept = lax.select(at < len(value), combine(old, new), old)
        return lax.dynamic_update_slice(value, kept, (at[0, 0], lane))

    return lax.fori_loop(jnp.uint32(0), jnp.uint32(call.lanes.width), write, value)
