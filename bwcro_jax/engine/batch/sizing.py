"""How many trials run side by side, and how many one job may have, on each kind of device."""

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import psutil

from bwcro_jax.compiler.codegen.memory import WARP
from bwcro_jax.compiler.cpu import HEAVY_BYTES, cpu_width, power_of_two
from bwcro_jax.compiler.tiles import Device
from bwcro_jax.errors import InputError

_XLA_TILE_BYTES, _XLA_WIDEST = 2**19, 512
_CPU_BATCH_BYTES, _MAX_CPU_LANES = 2**26, 2**14
_FEWEST_BUFFER_LANES = 2**11
_MAX_HEAVY_LANES = 1024  # their steps dwarf the cost of a call, so more would only take memory
# An H100 holds 132 × 2,048 threads at once. A job of this size needs under 1 GB on the host.
_MAX_GPU_LANES, _GPU_BATCH_BYTES = 2**19, 2**31
# Per lane: the state in, out and in temporaries; a block's draws, and a chunk's curves.
_STATE_COPIES, _RECORD_BYTES = 8, 1024
_SMALLEST_GPU_BYTES = 2**32
_MAX_CPU_SCRATCH_BYTES = 2**29  # of one thread. It is fixed, as the width on `xla` must be.


class Size(NamedTuple):
    """One trial's bytes: those that a step works on, and all that it holds, with its queue.

    It is `wide` if its policy holds large matrices.
    """

    step: int
    held: int
    wide: bool = False


_CURVE_SIZE = Size(1024, 1024)


def _rounded_up(lanes: int, least: int, base: int) -> int:
    """So that similar jobs share a program."""
    while least < lanes:
        least *= base
    return least


def tile_width(engine: str, device: Device, size: Size, lanes: int) -> int:
    """On `xla` a trial's rounding depends on it, so on a CPU it is the same for any `lanes`."""
    if engine == "native" and device.platform != "cpu":
        return WARP
    if engine == "native":
        return 1 if size.wide else cpu_width(size.step, size.held, lanes)
    if device.platform == "cpu":
        widest = power_of_two(_XLA_TILE_BYTES / size.step, 16, _XLA_WIDEST)
        return min(widest, _cpu_capacity(size.held))
    padded = _rounded_up(lanes, 1, 2) if size.wide else _rounded_up(lanes, 1024, 4)
    return min(padded, max(capacity_on(device, size.held), lanes))


def buffer_lanes(engine: str, device: Device, size: Size, lanes: int) -> int:
    """The room in a job's buffers. It has few sizes on a CPU, where unused pages cost nothing,
    and one on `xla` there, so that a trial always meets the same machine code."""
    on_cpu, most = device.platform == "cpu", capacity_on(device, size.held)
    room = _rounded_up(lanes, _FEWEST_BUFFER_LANES, 8 if on_cpu else 2)
    return max(most if on_cpu and engine == "xla" else min(room, most), lanes)


def curve_batch(engine: str, device: Device, lanes: int) -> tuple[int, int]:
    """The width and the room of the kernel that reduces curves, whose bits depend on neither."""
    return tile_width(engine, device, _CURVE_SIZE, lanes), _rounded_up(lanes, 1024, 4)


def width_for_scratch(scratch_bytes: int, width: int, device: Device) -> int:
    """The width at which temporaries that take these bytes at `width` are small enough."""
    most = _MAX_CPU_SCRATCH_BYTES if device.platform == "cpu" else _free_bytes(device) / 4
    return width if scratch_bytes <= most else power_of_two(width * most / scratch_bytes, 1, width)


def _lack_of_memory(scratch_bytes: int) -> InputError:
    return InputError(
        f"there is not enough memory: a step's temporary arrays take {scratch_bytes / 1e9:,.1f} GB "
        "in each worker; make them smaller, or use fewer workers"
    )


def check_scratch(scratch_bytes: int, device: Device) -> None:
    """The system grants more than it has, and kills the process that then uses it."""
    large = device.platform == "cpu" and scratch_bytes > _MAX_CPU_SCRATCH_BYTES
    if large and scratch_bytes > psutil.virtual_memory().available:
        raise _lack_of_memory(scratch_bytes)


@contextlib.contextmanager
def explaining_lack_of_memory(scratch_bytes: int) -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if isinstance(error, MemoryError) or "out of memory" in str(error).lower():
            raise _lack_of_memory(scratch_bytes) from None
        raise


def fewest_lanes(size: Size) -> int:
    """Below this many, a job takes no less time."""
    return 1 if size.wide else 8 if size.step > HEAVY_BYTES else 64


def _cpu_capacity(lane_bytes: int) -> int:
    most = _MAX_CPU_LANES if lane_bytes <= HEAVY_BYTES else _MAX_HEAVY_LANES
    return power_of_two(_CPU_BATCH_BYTES / (lane_bytes + _RECORD_BYTES), 1, most)


def capacity_on(device: Device, lane_bytes: int) -> int:
    """The most lanes that one job may have."""
    if device.platform == "cpu":
        return _cpu_capacity(lane_bytes)
    on_gpu = _free_bytes(device) / 2 / (_STATE_COPIES * lane_bytes + _RECORD_BYTES)
    return power_of_two(min(on_gpu, _GPU_BATCH_BYTES / lane_bytes), 1, _MAX_GPU_LANES)


@functools.cache  # measured before any batch is on the device, so that all jobs agree
def _free_bytes(device: Device) -> int:
    """JAX's `platform` allocator keeps no figures, so with it the GPU is taken to be small."""
    memory = device.memory_stats()
    return int(memory["bytes_limit"] - memory["bytes_in_use"]) if memory else _SMALLEST_GPU_BYTES
