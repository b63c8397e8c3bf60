"""The host loop: advances a job chunk by chunk, and steps only the trials that need it.

Every trial's state stays on the device. After a chunk the host reads three integers, and the
moments of any curve points; after the last, each trial's totals.
"""

import bisect
import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.compiler.tiles import Device, from_tiles
from bwcro_jax.engine.batch.chunks import (
    BLOCK,
    Carry,
    Fault,
    chunk_plan,
    review_steps,
    with_best_fixed_arm,
)
from bwcro_jax.engine.batch.curves import CurveReducer, Curves
from bwcro_jax.engine.batch.job import Job, numerics
from bwcro_jax.engine.batch.kernels import compile_for
from bwcro_jax.engine.batch.program import programs_for, with_order_slots
from bwcro_jax.engine.batch.sizing import buffer_lanes
from bwcro_jax.errors import InputError

Arrays = dict[str, np.ndarray]

# Progress and Ctrl-C wait for the chunk in flight.
_CHUNK_SECONDS = 0.25
_FIRST_CHUNK_WORK = 2**31  # in steps times lanes times bytes
_QUEUE_GROWTH = 8
_FAULTS = {
    Fault.NAN_STATE: "its state came to hold a NaN",
    Fault.NO_SUCH_ARM: "it played an arm that does not exist (`obs.argmax` gives −1 if a score is "
    "NaN), or an arm's mean was NaN",
    Fault.NO_SUCH_SOURCE: "it bought from a source that does not exist",
}

# Told how many trial-steps have just been finished. It may raise to stop the job.
Progress = Callable[[int], None]


class Totals(NamedTuple):
    """Each trial's quantities, as `Accumulators` names them, and its metrics. Lanes are first."""

    quantities: Arrays
    metrics: Arrays
    curves: Curves
    engine: str


class _QueueFull(Exception):
    """A trial has bought more labels than its queue has slots."""


def _survey(
    faults: Array, skips_until: Array | None, lanes: Array, done: Array
) -> tuple[Array, Array | None]:
    """The worst fault and its lane as one number, how many lanes need the step after `done`, and
    the step after which the first of all does; and then those lanes, packed in order."""
    room, last = faults.size, np.iinfo(np.int32).max
    lane = jnp.arange(room, dtype=jnp.int32)
    worst = jnp.min(faults.ravel() * room + lane, where=lane < lanes, initial=last)
    if skips_until is None:
        return jnp.stack([worst, lanes, done]), None
    resumes = jnp.where(lane < lanes, skips_until.ravel(), last)
    ranks = jnp.cumsum(resumes <= done, dtype=jnp.int32)
    order = lane.at[jnp.where(resumes <= done, ranks - 1, room)].set(lane, mode="drop")
    return jnp.stack([worst, ranks[-1], resumes.min()]), order


@functools.lru_cache(32)
def _compiled_survey(device: Device, shape: tuple[int, ...], can_skip: bool) -> jax.stages.Compiled:
    tiled, number = (jax.ShapeDtypeStruct(each, np.int32) for each in (shape, ()))
    return compile_for(device, _survey, tiled, tiled if can_skip else None, number, number)


class _Run:
    """One job on one device. The next chunk steps the first `active` lanes of `order`."""

    def __init__(self, job: Job, device: Device) -> None:
        programs = programs_for(job.setting, job.scope)
        self.engine = engine = programs.engine_on(device, job.engine, job.size)
        width = programs.width(device, engine, job.lanes, job.size)
        room = buffer_lanes(engine, device, job.size, job.lanes)
        per_tile = programs.per_tile(job, engine, device, width)
        advance = programs.advance.with_per_tile(per_tile)
        start, self.kernel = programs.kernels(advance, engine, device, width, room)
        self.job, self.can_skip = job, programs.can_skip
        self.curves = CurveReducer(job, self.engine, device, self.can_skip)
        self.chunk_steps = _FIRST_CHUNK_WORK / (job.lanes * job.size.step)
        self.setting = self.kernel.resident(job.setting_of_lanes(per_tile, self.kernel))
        self.carry: Carry = start(self.setting, job.keys, count=job.lanes)
        self.metrics: dict[str, Array] = {}
        self.active, self.first_resumes = job.lanes, 0
        room = self.kernel.tiles * self.kernel.width
        self.order: ArrayLike | None = np.arange(room, dtype=np.int32) if self.can_skip else None

    def survey(self, done: int) -> None:
        """Raise for any trial that has gone wrong, and pack those that are not being skipped."""
        job, faults, until = self.job, self.carry.fault, self.carry.skip.until
        survey = _compiled_survey(self.kernel.device, faults.shape, self.can_skip)
        numbers, self.order = survey(
            faults, until if self.can_skip else None, np.int32(job.lanes), np.int32(done)
        )
        worst, self.active, self.first_resumes = np.asarray(numbers).tolist()
        fault, lane = divmod(worst, self.kernel.tiles * self.kernel.width)
        if fault == Fault.QUEUE_FULL:
            raise _QueueFull
        if fault != Fault.NONE:
            trial = job.trials[lane % len(job.trials)]
            raise InputError(
                f"in trial {trial} {_FAULTS[fault]}; `bw.trace(..., trial={trial})` shows when"
            )

    def _points_up_to(self, done: int, until: int) -> tuple[int, range]:
        """`until`, or less if that holds too many curve points, and the points on the way."""
        curve_points = self.job.curve_points
        first = int(np.searchsorted(curve_points, done, "right"))
        if first + BLOCK < len(curve_points) and curve_points[first + BLOCK] <= until:
            until = (int(curve_points[first + BLOCK]) - 1) // BLOCK * BLOCK
        return until, range(first, int(np.searchsorted(curve_points, until, "right")))

    def advance(self, done: int, goal: int) -> tuple[int, range]:
        """Run one chunk of the steps up to `goal`. Returns the step reached, and its points."""
        most = done + max(int(self.chunk_steps) // BLOCK, 1) * BLOCK
        until, window = self._points_up_to(done, min(goal, most))
        plan, began = chunk_plan(done, until, self.job.curve_points[window]), time.perf_counter()
        self.carry, self.metrics, _ = self.kernel(
            self.setting, self.carry, plan, count=self.active, order=self.order
        )
        steps_per_second = (until - done) / (time.perf_counter() - began)
        self.chunk_steps = min(steps_per_second * _CHUNK_SECONDS, 16 * self.chunk_steps + BLOCK)
        return until, window

    def finish(self, progress: Progress) -> Totals:
        horizon, done = int(self.job.setting.horizon), 0
        reviews = review_steps(tuple(self.job.setting.policy.reopenings)).tolist()
        while done < horizon:
            if self.active:
                review = reviews[bisect.bisect(reviews, done)] if self.can_skip else horizon
                reached, window = self.advance(done, min(review, horizon))
            else:
                reached, window = self._points_up_to(done, self.first_resumes)
            self.survey(reached)
            self.curves.add(window, self.carry)
            progress((reached - done) * self.job.lanes)
            done = reached
        metrics = self._to_host(self.metrics)
        return Totals(self._totals(), metrics, self.curves.finish(), self.engine)

    def _to_host(self, tiled: object) -> Any:
        # A copy, so that a shard does not keep the whole of a buffer.
        return jax.tree.map(lambda x: from_tiles(np.asarray(x), self.job.lanes).copy(), tiled)

    def _totals(self) -> Arrays:
        carry = self.carry
        sums, residuals, _, counts, last = self._to_host(carry.accumulators._replace(recent={}))
        totals = {name: sums[name].astype(np.float64) + residuals[name] for name in sums}
        totals = with_best_fixed_arm(totals, axis=1)
        if self.can_skip:
            skip = self._to_host(carry.skip)
            totals = skip.added_to(totals, skip.until)
        if carry.steps is not None:
            counts |= self._to_host({"steps": carry.steps, "events": carry.trial.events})
        return totals | counts | {f"last_{name}": value for name, value in last.items()}


def simulate(job: Job, device: Device, progress: Progress) -> Totals:
    """Run a job to its horizon. If a queue fills up it starts again, with a longer one."""
    setting, reported = with_order_slots(job.setting), 0

    def counted(steps: int) -> None:
        nonlocal reported
        reported += steps
        progress(steps)

    with numerics(job.precision):
        while True:
            try:
                return _Run(dataclasses.replace(job, setting=setting), device).finish(counted)
            except _QueueFull:
                counted(-reported)
                setting = with_order_slots(job.setting, _QUEUE_GROWTH * setting.config.order_slots)
