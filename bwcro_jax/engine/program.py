"""Compiles a policy's kernels for a device, once per shape."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import make_single_device_sharding

from bwcro_jax.engine import kernel
from bwcro_jax.engine.job import Job, Precision, numerics
from bwcro_jax.engine.lanes import Lanes, PerLane, Target, fusion, per_lane
from bwcro_jax.engine.lanes.interpreter import is_per_lane
from bwcro_jax.engine.tiling import (
    Tiling,
    accelerator_capacity,
    accelerator_tiling,
    cpu_capacity,
    cpu_tiling,
    over_tiles,
)
from bwcro_jax.engine.trial import Setting

_PROGRAMS_KEPT = 256
_lookup = threading.Lock()


def capacity_on(device: Any, lane_bytes: int) -> int:
    """The most lanes that one job may have."""
    if device.platform == "cpu":
        return cpu_capacity(lane_bytes)
    return accelerator_capacity(lane_bytes, _free_bytes(device))


@functools.cache  # measured before any batch is on the device, so that all jobs agree
def _free_bytes(device: Any) -> int:
    memory = device.memory_stats()
    return int(memory["bytes_limit"] - memory["bytes_in_use"])


def _start(tiling: Tiling, target: Target, setting: Setting, keys: Array) -> kernel.Batch:
    target = Target.DISPATCHED if target is Target.NATIVE else target  # it runs once, and may sort
    return kernel.start(Lanes(tiling.capacity, target), setting, keys)


def _advance(
    tiling: Tiling, target: Target, setting: Setting, batch: kernel.Batch, plan: Array
) -> kernel.Chunk:
    def one_tile(setting: Setting, marked: kernel.Batch, plan: Array) -> kernel.Chunk:
        tile = jax.tree.map(lambda leaf: leaf.array, marked, is_leaf=is_per_lane)
        lanes = Lanes(tiling.width, target, zero=plan[0] >> 31)
        return kernel.advance(lanes, setting, tile, plan[1], plan[2], plan[3:])

    def all_tiles(setting: Setting, batch: kernel.Batch, plan: Array) -> Any:
        return over_tiles(one_tile, tiling, plan[0], setting, per_lane(batch), plan)

    if target is Target.NATIVE:
        return fusion.call_natively(all_tiles, setting, batch, plan)
    return all_tiles(setting, batch, plan)


def chunk_plan(tiles: int, done: int, until: int, marks: np.ndarray) -> np.ndarray:
    """The numbers that steer one call of `advance`, in one array to make one transfer."""
    plan = np.full(kernel.MARKS_PER_CHUNK + 4, np.iinfo(np.int32).max, np.int32)
    plan[: 3 + len(marks)] = (tiles, done, until, *marks)
    return plan


def kernels(
    setting: Setting, tiling: Tiling, target: Target, sharding: Any = None
) -> list[tuple[Any, tuple[Any, ...]]]:
    """The jitted `start` and `advance`, each with the shapes of its arguments."""

    def described(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

    def widened(leaf: Any) -> Any:
        if is_per_lane(leaf):
            return PerLane(described((tiling.capacity,), leaf.array.dtype))
        return described(leaf.shape, leaf.dtype)

    wide = jax.tree.map(widened, setting, is_leaf=is_per_lane)
    keys = described((2, tiling.capacity), np.uint32)
    start = jax.jit(functools.partial(_start, tiling, target))
    batch = jax.tree.map(
        lambda leaf: described(leaf.shape, leaf.dtype), start.eval_shape(wide, keys)
    )
    plan = described((kernel.MARKS_PER_CHUNK + 4,), np.int32)
    advance = jax.jit(functools.partial(_advance, tiling, target))
    return [(start, (wide, keys)), (advance, (wide, batch, plan))]


@dataclasses.dataclass(frozen=True)
class Program:
    """`start(setting, keys) -> Batch` and `advance(setting, batch, chunk_plan) -> Chunk`."""

    start: Callable[..., kernel.Batch]
    advance: Callable[..., kernel.Chunk]
    tiling: Tiling
    can_skip: bool


def _compile(setting: Setting, device: Any, tilings: dict[Target, Tiling]) -> Program:
    """Compile for the first of the targets that can hold the program."""
    for target, tiling in tilings.items():
        jitted = kernels(setting, tiling, target, make_single_device_sharding(device))
        start, advance = (function.trace(*arguments) for function, arguments in jitted)
        if target is not Target.NATIVE or fusion.can_be_native(advance.jaxpr):
            break
    options = functools.partial(fusion.compiler_options, device.platform)
    with ThreadPoolExecutor(1) as second_core:
        starting = second_core.submit(start.lower().compile, options())
        compiled = advance.lower().compile(options(unrolled=target is Target.DISPATCHED))
    return Program(starting.result(), compiled, tiling, advance.out_info.commitment is not None)


@dataclasses.dataclass
class _Slot:
    """Lets one thread compile a program while others wait for it, or compile other ones."""

    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    program: Program | None = None


@functools.lru_cache(_PROGRAMS_KEPT)
def _slot(structure: Any, shapes: Any, precision: Precision, device: Any, tilings: Any) -> _Slot:
    return _Slot()


def _tilings(job: Job, device: Any) -> dict[Target, Tiling]:
    """The ways to run a job on a device, the fastest first."""
    if device.platform == "cpu":
        targets = (Target.NATIVE, Target.DISPATCHED)
        return {target: cpu_tiling(target, job.lane_bytes) for target in targets}
    return {Target.ACCELERATOR: accelerator_tiling(job.lanes, capacity_on(device, job.lane_bytes))}


def program_for(job: Job, device: Any) -> Program:
    tilings = _tilings(job, device)
    leaves, structure = jax.tree.flatten(job.setting, is_leaf=is_per_lane)
    shapes = tuple(x.array.dtype if is_per_lane(x) else (x.shape, x.dtype) for x in leaves)
    with _lookup:
        slot = _slot(structure, shapes, job.precision, device, tuple(tilings.items()))
    with slot.lock, numerics(job.precision):
        if slot.program is None:
            slot.program = _compile(job.setting, device, tilings)
        return slot.program
