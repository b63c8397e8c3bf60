"""The host loop: advances a job chunk by chunk, and steps only the trials that need it."""

import dataclasses
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np

from bwcro_jax.engine.backends import Device
from bwcro_jax.engine.chunks import BLOCK, Chunk, Marks, Running, chunk_plan, marks_per_chunk
from bwcro_jax.engine.job import Job, numerics
from bwcro_jax.engine.ledger import Arrays, Ledger, Totals, on_host, refuse_faults
from bwcro_jax.engine.program import programs_for, with_order_slots
from bwcro_jax.engine.tally import Quantities

# Progress and Ctrl-C wait for the chunk in flight.
_CHUNK_SECONDS = 0.25
_FIRST_CHUNK_WORK = 2**31  # in steps times lanes times bytes
_QUEUE_GROWTH = 8

# Told how many trial-steps have just been finished. It may raise to stop the job.
Progress = Callable[[int], None]
# Given some of a job's marks, with the `[marks, lanes]` totals and metrics at them.
Curves = Callable[[slice, Arrays, Arrays], None]


def review_steps(horizon: int) -> Iterator[int]:
    """The steps after which committed trials are set aside.

    They depend on t alone, so that a trial's sums are rounded alike in every batch.
    """
    step = BLOCK
    while step < horizon:
        yield step
        step += max(min(step, 4 * BLOCK), step // 4 // BLOCK * BLOCK)
    yield horizon


class _QueueFull(Exception):
    """A trial has bought more labels than its queue has slots."""


class _Run:
    """One job on one device. `awake` lists the lanes in `running`; the rest wait in `resting`."""

    def __init__(self, job: Job, device: Device, curves: Curves) -> None:
        programs = programs_for(job.setting, job.scope)
        self.kernels = programs.kernels(device, job.engine, job.lanes, job.size)
        job = dataclasses.replace(job, setting=self.kernels.advance.resident(job.setting))
        self.job, self.curves, self.ledger = job, curves, Ledger(job)
        self.chunk_steps = _FIRST_CHUNK_WORK / (job.lanes * job.size.step)
        self.awake, self.metrics = np.arange(job.lanes), Quantities()
        self.setting = job.setting_of(self._padded)
        self.running = self.kernels.start(self.setting, job.keys(self._padded), **self._sizes)
        self.resting: Running | None = None

    @property
    def _sizes(self) -> dict[str, int]:
        return {
            "lanes": len(self.awake) + -len(self.awake) % self.kernels.width,
            "used": len(self.awake),
        }

    @property
    def _padded(self) -> np.ndarray:
        """The last vector is filled with repeats, which are as valid and as quick as the rest."""
        return np.resize(self.awake, self._sizes["lanes"])

    def _marks_up_to(self, done: int, until: int) -> tuple[int, slice]:
        """`until`, or less if that holds too many marks, and the marks on the way."""
        marks = self.job.marks
        first = int(np.searchsorted(marks, done, "right"))
        too_far = first + marks_per_chunk(self.setting)
        if too_far < len(marks) and marks[too_far] <= until:
            until = (int(marks[too_far]) - 1) // BLOCK * BLOCK
        return until, slice(first, int(np.searchsorted(marks, until, "right")))

    def _report(self, window: slice, at_marks: Marks) -> None:
        if len(marks := self.job.marks[window]):
            totals, metrics = (
                {name: rows[: len(marks)] for name, rows in on_host(part, len(self.awake)).items()}
                for part in at_marks
            )
            self.curves(window, self.ledger.at_marks(marks, self.awake, totals), metrics)

    def advance(self, done: int, goal: int) -> tuple[int, Chunk]:
        """Run one chunk of the steps up to `goal`. Returns the step reached."""
        most = done + max(int(self.chunk_steps) // BLOCK, 1) * BLOCK
        until, window = self._marks_up_to(done, min(goal, most))
        plan = chunk_plan(self.setting, done, until, self.job.marks[window])
        began = time.perf_counter()
        chunk = self.kernels.advance(self.setting, self.running, plan, **self._sizes)
        pace = (until - done) / (time.perf_counter() - began)
        self.chunk_steps = min(pace * _CHUNK_SECONDS, 16 * self.chunk_steps + BLOCK)
        self.running, self.metrics, tally = chunk.running, chunk.metrics, chunk.running.tally
        if 0 < self.job.setting.mechanics.order_slots < np.max(tally.counts["labels"]):
            raise _QueueFull
        refuse_faults(
            self.job, self.awake, on_host(tally.sums, len(self.awake)), chunk.running.trial.spoilt
        )
        self._report(window, chunk.at_marks)
        return until, chunk

    def sleep(self, done: int) -> int:
        """With every trial committed, pass some of the steps before the first wakes."""
        until, window = self._marks_up_to(done, int(self.ledger.wakes.min()))
        self._report(window, Marks({}, {}))
        return until

    def set_aside(self) -> Running:
        """Copy the awake lanes to `resting`, which then holds every lane."""
        running = jax.tree.map(lambda leaf: np.asarray(leaf)[..., : len(self.awake)], self.running)
        if self.resting is None:
            self.resting = jax.tree.map(lambda x: np.require(x, requirements="W"), running)
        elif len(self.awake):
            for whole, part in zip(*map(jax.tree.leaves, (self.resting, running)), strict=True):
                whole[..., self.awake] = part
        return self.resting

    def keep_awake(self, lanes: np.ndarray) -> None:
        """Pack these lanes into the fewest vectors."""
        if np.array_equal(lanes, self.awake):
            return
        resting, self.awake = self.set_aside(), lanes
        if len(lanes):
            padded = self._padded
            self.setting = self.job.setting_of(padded)
            self.running = jax.tree.map(lambda leaf: np.take(leaf, padded, axis=-1), resting)

    def finish(self, progress: Progress) -> Totals:
        horizon, done = int(self.job.setting.horizon), 0
        reviews = np.fromiter(review_steps(horizon) if self.kernels.can_skip else [horizon], int)
        while done < horizon:
            if len(self.awake):
                goal = int(reviews[np.searchsorted(reviews, done, "right")])
                reached, chunk = self.advance(done, goal)
                if reached == goal < horizon:
                    self.ledger.commit(self.awake, chunk, goal, reviews)
            else:
                goal, reached = int(self.ledger.wakes.min()), self.sleep(done)
            if reached == goal < horizon:
                self.keep_awake(np.flatnonzero(self.ledger.wakes <= goal))
            progress((reached - done) * self.job.lanes)
            done = reached
        metrics = on_host(self.metrics, self.job.lanes)
        return Totals(self.ledger.close(self.set_aside()), metrics, self.kernels.engine)


def simulate(job: Job, device: Device, progress: Progress, curves: Curves) -> Totals:
    """Run a job to its horizon. If a queue fills up it starts again, with a longer one."""
    setting, reported = with_order_slots(job.setting), 0

    def counted(steps: int) -> None:
        nonlocal reported
        reported += steps
        progress(steps)

    with numerics(job.precision):
        while True:
            try:
                return _Run(dataclasses.replace(job, setting=setting), device, curves).finish(
                    counted
                )
            except _QueueFull:
                counted(-reported)
                setting = with_order_slots(
                    job.setting, _QUEUE_GROWTH * setting.mechanics.order_slots
                )
