"""How many trials run side by side, and how many one job may have, on each kind of device."""

import functools
import math
from typing import NamedTuple

from bwcro_jax import compiler
from bwcro_jax.engine.backends import Device

# Two vectors at once hide the latency of a step, as long as their states stay in the cache.
_LIGHT_BYTES = 2**9
_HEAVY_BYTES = 2**12  # a step takes so long that it pays to compile for fewer trials
_MOST_VECTOR_BYTES = 2**28
_XLA_TILE_BYTES, _XLA_WIDEST = 2**19, 512
_CPU_BATCH_BYTES, _MOST_CPU_LANES = 2**26, 8192
_MOST_HEAVY_LANES = 1024  # more would only spread a trial's arrays over more pages
# An H100 holds 132 × 2,048 threads at once. A job of this size needs under 1 GB on the host.
_MOST_GPU_LANES, _GPU_BATCH_BYTES = 2**19, 2**31
# Per lane: copies of the state in and out and in temporaries; a block's draws, and a chunk's marks.
_STATE_COPIES, _RECORD_BYTES = 8, 1024
_SMALLEST_CARD_BYTES = 2**32


class Size(NamedTuple):
    """One trial's bytes: those that a step works on, and all that it holds, with its queue."""

    step: int
    held: int


def _power_of_two(at_most: float, low: int, high: int) -> int:
    return min(max(1 << int(math.log2(max(at_most, 1))), low), high)


def native_width(size: Size, lanes: int) -> int:
    """The lanes of one pass through the machine code. No result depends on it."""
    vectors = 2 if size.step <= _LIGHT_BYTES else 1
    width = vectors * compiler.host().vector_bytes // 4
    if size.step > _HEAVY_BYTES:
        width = min(width, 1 << (lanes - 1).bit_length())
    return _power_of_two(_MOST_VECTOR_BYTES / size.held, 1, width)


def xla_width(size: Size) -> int:
    """The same for any number of trials, so that a trial always meets the same machine code."""
    return min(
        _power_of_two(_XLA_TILE_BYTES / size.step, 16, _XLA_WIDEST), _cpu_capacity(size.held)
    )


def accelerator_width(lanes: int, lane_bytes: int, device: Device) -> int:
    """All lanes at once, rounded up to a power of 4 so that similar sweeps share a program."""
    rounded = 4 ** math.ceil(math.log(max(lanes, 1024), 4))
    return min(rounded, max(capacity_on(device, lane_bytes), lanes))


def fewest_lanes(size: Size) -> int:
    """Below this many, a job takes no less time."""
    return 8 if size.step > _HEAVY_BYTES else 64


def _cpu_capacity(lane_bytes: int) -> int:
    most = _MOST_CPU_LANES if lane_bytes <= _HEAVY_BYTES else _MOST_HEAVY_LANES
    return _power_of_two(_CPU_BATCH_BYTES / lane_bytes, 1, most)


def capacity_on(device: Device, lane_bytes: int) -> int:
    """The most lanes that one job may have."""
    if device.platform == "cpu":
        return _cpu_capacity(lane_bytes)
    on_card = _free_bytes(device) / 2 / (_STATE_COPIES * lane_bytes + _RECORD_BYTES)
    return _power_of_two(min(on_card, _GPU_BATCH_BYTES / lane_bytes), 1, _MOST_GPU_LANES)


@functools.cache  # measured before any batch is on the device, so that all jobs agree
def _free_bytes(device: Device) -> int:
    """JAX's `platform` allocator keeps no figures, so with it the card is taken to be small."""
    memory = device.memory_stats()
    return int(memory["bytes_limit"] - memory["bytes_in_use"]) if memory else _SMALLEST_CARD_BYTES
