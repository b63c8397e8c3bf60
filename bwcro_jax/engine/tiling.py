"""How many trials run side by side on each backend, and the loop over such tiles."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.engine.lanes import PerLane, Target

# A tile should stay in a core's cache. Below 32 lanes LLVM unrolls a loop and stops vectorising.
_TILE_BYTES = {Target.NATIVE: 2**15, Target.DISPATCHED: 2**19}
_WIDEST = {Target.NATIVE: 128, Target.DISPATCHED: 512}
_NARROWEST = 32
_BATCH_BYTES = 2**22
_MOST_CPU_LANES = 4096
# A step costs a few kernel launches, which about a million lanes hide.
_MOST_ACCELERATOR_LANES = 2**20
# Per lane: copies of the state in and out and in temporaries; a block's draws, records and marks.
_STATE_COPIES = 8
_RECORD_BYTES = 2048


class Tiling(NamedTuple):
    """A batch of `capacity` lanes, run `width` at a time."""

    width: int
    capacity: int


def _power_of_two(at_most: float, low: int, high: int) -> int:
    return min(max(1 << int(math.log2(max(at_most, 1))), low), high)


def cpu_tiling(target: Target, lane_bytes: int) -> Tiling:
    """The same for any number of trials, so a trial always meets the same machine code."""
    width = _power_of_two(_TILE_BYTES[target] / lane_bytes, _NARROWEST, _WIDEST[target])
    return Tiling(width, max(cpu_capacity(lane_bytes), width))


def cpu_capacity(lane_bytes: int) -> int:
    return _power_of_two(_BATCH_BYTES / lane_bytes, _NARROWEST, _MOST_CPU_LANES)


def accelerator_capacity(lane_bytes: int, free_bytes: int) -> int:
    """The most lanes that fit in half of the free memory."""
    needed = _STATE_COPIES * lane_bytes + _RECORD_BYTES
    return _power_of_two(free_bytes / 2 / needed, 1, _MOST_ACCELERATOR_LANES)


def accelerator_tiling(lanes: int, capacity: int) -> Tiling:
    """One tile. Its width is a power of 4, so that similar sweeps share a compiled program."""
    width = min(4 ** math.ceil(math.log(max(lanes, 1024), 4)), max(capacity, lanes))
    return Tiling(width, width)


def over_tiles(function: Callable[..., Any], tiling: Tiling, tiles: Array, *args: Any) -> Any:
    """Apply `function` to the first `tiles` tiles of its `PerLane` arguments."""
    if tiling.width == tiling.capacity:
        return function(*args)

    def tile(first_lane: Any) -> Any:
        def cut(leaf: Any) -> Any:
            if not isinstance(leaf, PerLane):
                return leaf
            return PerLane(
                lax.dynamic_slice_in_dim(
                    leaf.array, first_lane, tiling.width, -1, allow_negative_indices=False
                )
            )

        return jax.tree.map(cut, args, is_leaf=lambda leaf: isinstance(leaf, PerLane))

    traced = jax.jit(function, inline=True)  # so that learning its shapes costs no second trace

    def run(index: Array, results: Any) -> Any:
        first_lane = index * tiling.width
        return jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(
                whole, part, first_lane, whole.ndim - 1, allow_negative_indices=False
            ),
            results,
            traced(*tile(first_lane)),
        )

    empty = jax.tree.map(
        lambda leaf: jnp.zeros((*leaf.shape[:-1], tiling.capacity), leaf.dtype),
        traced.eval_shape(*tile(jnp.int32(0))),
    )
    return lax.fori_loop(jnp.int32(0), tiles, run, empty)
