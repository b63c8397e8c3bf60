"""Traces a setting's programs once for each shape, and chooses the engine that runs them."""

import dataclasses
import functools
import threading
import warnings
from typing import NamedTuple

import jax
import numpy as np

from bwcro_jax import compiler
from bwcro_jax.engine import chunks, sizing
from bwcro_jax.engine.backends import Device
from bwcro_jax.engine.batching import Engine, Kernel, PerLane, Traced, per_lane
from bwcro_jax.engine.job import Precision, numerics
from bwcro_jax.engine.setting import Setting
from bwcro_jax.errors import InputError

_PROGRAMS_KEPT = 256
# Under `rounds` one order could last the whole horizon, but few do. A queue grows when it is full.
_FIRST_ORDER_SLOTS = 512
_Leaf = tuple[tuple[int, ...] | None, np.dtype]  # no shape for a scalar that each lane has
_tracing = threading.Lock()


def with_order_slots(setting: Setting, most: int = _FIRST_ORDER_SLOTS) -> Setting:
    slots = min(setting.mechanics.order_slots, most)
    return setting._replace(mechanics=dataclasses.replace(setting.mechanics, order_slots=slots))


class Kernels(NamedTuple):
    """`start(setting, keys)` and `advance(setting, running, chunk_plan)`, compiled."""

    start: Kernel[chunks.Running]
    advance: Kernel[chunks.Chunk]
    engine: str
    width: int
    can_skip: bool


class Programs:
    """The traced programs of all settings that have one shape."""

    def __init__(self, like: Setting) -> None:
        self.like = like
        self.start = Traced(chunks.start, like, PerLane(np.zeros((2, 1), np.uint32)))
        arguments = like, per_lane(self.start.shapes), chunks.chunk_plan(like, 0, 0, np.zeros(0))

        def advance(can_skip: bool) -> Traced[chunks.Chunk]:
            function = functools.partial(chunks.advance, can_skip=can_skip)
            return Traced(function, *arguments, updates=1)

        self.advance = advance(can_skip=True)
        # What prints must run on the real steps of real trials, and on no others.
        self.prints = bool(self.start.jaxpr.effects or self.advance.jaxpr.effects)
        if self.prints:
            self.advance = advance(can_skip=False)

    @property
    def obstacle(self) -> compiler.Unsupported | None:
        """What keeps them off the native engine."""
        programs = (self.advance.program, self.start.program)
        return next((x for x in programs if isinstance(x, compiler.Unsupported)), None)

    def engine_on(self, device: Device, asked: Engine) -> str:
        """No card has passed the differential tests yet, so `auto` keeps the compiler off GPUs."""
        if asked == "auto":
            return "native" if device.platform == "cpu" and not self.obstacle else "xla"
        return asked

    def width(self, device: Device, engine: str, lanes: int, size: sizing.Size) -> int:
        if self.prints:
            return 1
        if device.platform != "cpu":
            return 1 if engine == "native" else sizing.accelerator_width(lanes, size.held, device)
        return sizing.xla_width(size) if engine == "xla" else sizing.native_width(size, lanes)

    def kernels(self, device: Device, asked: Engine, lanes: int, size: sizing.Size) -> Kernels:
        engine = self.engine_on(device, asked)
        width = self.width(device, engine, lanes, size)
        start = self.start.kernel(engine, device, width)
        advance = self.advance.kernel(engine, device, width)
        return Kernels(start, advance, engine, width, self.advance.shapes.commitment is not None)


@functools.lru_cache(_PROGRAMS_KEPT)
def _programs(
    structure: jax.tree_util.PyTreeDef, shapes: tuple[_Leaf, ...], _: Precision
) -> Programs:
    def like(shape: tuple[int, ...] | None, dtype: np.dtype) -> object:
        return (
            PerLane(jax.ShapeDtypeStruct((1,), dtype))
            if shape is None
            else jax.ShapeDtypeStruct(shape, dtype)
        )

    return Programs(jax.tree.unflatten(structure, [like(*shape) for shape in shapes]))


def programs_for(setting: Setting, precision: Precision) -> Programs:
    """For a setting from `stack_cells`. Call it, and what it returns, under `numerics`."""
    leaves, structure = jax.tree.flatten(setting)
    shapes = (
        (None, x.array.dtype) if isinstance(x, PerLane) else (x.shape, x.dtype) for x in leaves
    )
    with _tracing:
        return _programs(structure, tuple(shapes), precision)


def obstacle_to_native(setting: Setting, precision: Precision, asked: Engine) -> str | None:
    """Why `auto` must run a stacked setting on `xla`, if it must. For `native` that is an error."""
    if asked == "xla":
        return None
    with numerics(precision):
        obstacle = programs_for(with_order_slots(setting), precision).obstacle
    if obstacle and asked == "native":
        raise InputError(f'engine = "native" has no rule for {obstacle}; use "auto" or "xla"')
    return str(obstacle) if obstacle else None


def warn_of_slow_engine(who: str, obstacle: str) -> None:
    warnings.warn(
        f"{who} runs on the xla engine, which is many times slower: the native engine has no rule "
        f'for {obstacle}. Set engine = "xla" to accept that without a warning',
        stacklevel=3,
    )
