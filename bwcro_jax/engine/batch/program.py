"""A setting's traced programs, their sizes, and the choice of the engine that runs them."""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np

from bwcro_jax.compiler import Program, Unsupported
from bwcro_jax.compiler.cpu import is_wide
from bwcro_jax.compiler.fingerprint import Fingerprint
from bwcro_jax.compiler.tiles import Device, Engine, from_tiles, no_native_rule
from bwcro_jax.compiler.trust import is_trusted
from bwcro_jax.engine.batch import chunks, sizing
from bwcro_jax.engine.batch.job import Job, Precision, cast_setting, numerics
from bwcro_jax.engine.batch.kernels import (
    PerLane,
    Traced,
    kernels_within_memory,
    per_lane,
    signature,
)
from bwcro_jax.engine.scope import Scope
from bwcro_jax.engine.trial.contract import check_one_step
from bwcro_jax.engine.trial.setting import Setting
from bwcro_jax.engine.trial.step import Trial
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_QUEUE_BYTES

# Under `rounds` one order could last the whole horizon, but few do. A queue grows when it is full.
_FIRST_ORDER_SLOTS = 512


def with_order_slots(setting: Setting, most: int = _FIRST_ORDER_SLOTS) -> Setting:
    slots = min(setting.config.order_slots, most)
    return setting._replace(config=dataclasses.replace(setting.config, order_slots=slots))


class Programs:
    """The traced programs of all settings in one scope that have one shape."""

    def __init__(self, scope: Scope, like: Setting) -> None:
        self.start = Traced(scope, chunks.start, like, PerLane(np.zeros((1, 2), np.uint32)))
        arguments = like, per_lane(self.start.shapes), chunks.chunk_plan(0, 0, np.zeros(0))

        def advance(may_skip: bool) -> Traced[chunks.Chunk]:
            function = functools.partial(chunks.advance, may_skip=may_skip)
            return Traced(scope, function, *arguments, updates=1)

        self.advance = advance(may_skip=True)
        # Effects, such as printing, must happen on the real steps of real trials, and on no others.
        self.has_effects = bool(self.advance.entry.jaxpr.effects)
        if self.has_effects:
            self.advance = advance(may_skip=False)
        self.can_skip = self.advance.shapes.can_skip.value
        self.advance.signature = self.advance.signature._replace(packed=self.can_skip)

    @property
    def fingerprint(self) -> Fingerprint:
        start, advance = self.start.entry.fingerprint, self.advance.entry.fingerprint
        return Fingerprint(start.digest + advance.digest, start.complete and advance.complete)

    @property
    def obstacle(self) -> Unsupported | None:
        """What keeps the steps off the native engine."""
        return program if isinstance(program := self.advance.program, Unsupported) else None

    def engine_on(self, device: Device, asked: Engine, size: sizing.Size) -> str:
        """On a GPU, native code gives a trial one thread, and XLA gives a matrix many."""
        if asked != "auto":
            return asked
        suits = device.platform == "cpu" or not size.wide
        return "native" if suits and not self.obstacle and is_trusted(device) else "xla"

    def width(self, device: Device, engine: str, lanes: int, size: sizing.Size) -> int:
        return 1 if self.has_effects else sizing.tile_width(engine, device, size, lanes)

    def per_tile(self, job: Job, engine: str, device: Device, width: int) -> list[int]:
        """The places of an axis's arrays in the setting, if each tile can lie within one cell.

        A copy for each lane would crowd the cache, and halve the speed of a network of 5 kB.
        """
        is_native = engine == "native" and isinstance(self.start.program, Program)
        if not is_native or device.platform != "cpu" or self.can_skip or len(job.trials) % width:
            return []
        leaves = enumerate(jax.tree.leaves(job.setting))
        return [place for place, x in leaves if isinstance(x, PerLane) and x.array.ndim > 1]

    def kernels(
        self, steps: Traced[Any], engine: str, device: Device, width: int, room: int
    ) -> list[Any]:
        """`start(setting, keys, count=)`, and the kernel of the `steps` that go on from it."""
        effects, tiled = self.start.entry.jaxpr.effects, self.start.signature.per_trial
        if not effects and (engine == "xla" or not isinstance(self.start.program, Unsupported)):
            first = self.start.with_per_tile(steps.signature.per_tile)
            return kernels_within_memory((first, steps), engine, device, width, room)
        # Then `start` runs on xla, in calls of one size, since its rounding may depend on that.
        held = _bytes(self.start.shapes.trial)
        lanes = 1 if effects else sizing.tile_width("xla", device, sizing.Size(held, held), 1)
        (on_xla,) = kernels_within_memory([self.start], "xla", device, lanes, lanes)
        (kernel,) = kernels_within_memory([steps], engine, device, width, room)

        def start(*arguments: object, count: int) -> chunks.Carry:
            pairs = zip(map(kernel.tiled, jax.tree.leaves(arguments)), tiled, strict=True)
            given = [(from_tiles(np.asarray(x), count) if own else x, own) for x, own in pairs]
            parts = []
            for first in range(0, count, lanes):
                part = [PerLane(x[first : first + lanes]) if own else x for x, own in given]
                carry = on_xla(part, count=min(lanes, count - first))
                parts.append(jax.tree.map(lambda x: from_tiles(np.asarray(x), lanes), carry))
            rows = jax.tree.map(lambda *x: PerLane(np.concatenate(x)[:count]), *parts)
            return kernel.resident(rows)

        return [start, kernel]


def programs_for(setting: Setting, scope: Scope) -> Programs:
    """For a setting from `as_batch`. Call it, and what it returns, under `numerics`."""
    return scope.once(signature(setting), lambda: Programs(scope, setting))


def first_programs(setting: Setting, precision: Precision, scope: Scope) -> Programs:
    """Those that a job of this stacked setting starts with, before any queue has grown."""
    with numerics(precision):
        return programs_for(with_order_slots(setting), scope)


def obstacle_to_native(
    setting: Setting, precision: Precision, asked: Engine, scope: Scope
) -> str | None:
    """Why `auto` must run a stacked setting on `xla`, if it must. For `native` that is an error."""
    if asked == "xla":
        return None
    with numerics(precision):
        obstacle = first_programs(setting, precision, scope).obstacle
    if obstacle and asked == "native":
        raise no_native_rule(obstacle)
    return str(obstacle) if obstacle else None


def _bytes(shapes: object) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def check_trial(
    setting: Setting, precision: Precision, scope: Scope
) -> tuple[sizing.Size, dict[str, jax.ShapeDtypeStruct]]:
    """One trial's size, and the shapes of its metrics. Raises `InputError` on a broken contract."""
    cast, words = cast_setting(setting, precision), np.zeros(2, np.uint32)

    def shapes() -> tuple[Trial, jax.ShapeDtypeStruct, dict[str, jax.ShapeDtypeStruct]]:
        with scope.entered():
            return jax.eval_shape(functools.partial(check_one_step), cast, words)

    with numerics(precision):
        trial, contexts, metrics = scope.once((check_one_step, signature(cast)), shapes)
    held, queue = _bytes((trial, contexts)), _bytes(trial.purchases)
    if queue > MAX_QUEUE_BYTES:
        cause = (
            "rounds, whose one order may last the horizon,"
            if setting.config.order_slots
            else "delay"
        )
        raise InputError(
            f"labels: {cause} needs a queue of {queue / 1e9:,.1f} GB for each trial, past the "
            f"limit of {MAX_QUEUE_BYTES / 1e9:g} GB"
        )
    wide = is_wide(leaf.shape for leaf in jax.tree.leaves(trial.state))
    return sizing.Size(held - queue, held, wide), metrics
