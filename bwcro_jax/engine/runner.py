"""The host loop: advances a job chunk by chunk, and steps only the trials that need it."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from bwcro_jax.engine.blocks import BLOCK
from bwcro_jax.engine.job import Job, numerics
from bwcro_jax.engine.kernel import MARKS_PER_CHUNK, Batch, Chunk
from bwcro_jax.engine.lanes import PerLane
from bwcro_jax.engine.lanes.interpreter import is_per_lane
from bwcro_jax.engine.ledger import Ledger, Totals
from bwcro_jax.engine.program import chunk_plan, program_for

# Progress and Ctrl-C wait for the chunk in flight.
_CHUNK_SECONDS = 0.25
_FIRST_CHUNK_WORK = 2**30  # in steps times lanes times bytes

# Told how many trial-steps have just been finished. It may raise to stop the job.
Progress = Callable[[int], None]


def review_steps(horizon: int) -> Iterator[int]:
    """The steps after which committed trials are set aside.

    They depend on t alone, so that a trial's sums are rounded alike in every batch.
    """
    step = BLOCK
    while step < horizon:
        yield step
        step += max(min(step, 4 * BLOCK), step // 4 // BLOCK * BLOCK)
    yield horizon


class _Run:
    """One job on one device. `awake` lists the lanes in `batch`; the rest wait in `resting`."""

    def __init__(self, job: Job, device: Any) -> None:
        self.job, self.device = job, device
        self.program = program_for(job, device)
        self.ledger = Ledger(job)
        self.chunk_steps = _FIRST_CHUNK_WORK / (job.lanes * job.lane_bytes)
        self.awake = np.arange(job.lanes)
        self.setting = self._setting_of(self._padded(self.awake))
        self.batch = self.program.start(self.setting, job.keys(self._padded(self.awake)))
        self.resting: Batch | None = None

    def _padded(self, lanes: np.ndarray) -> np.ndarray:
        """Fill the batch with repeats, which are as valid and as quick as the real lanes."""
        return np.resize(lanes, self.program.tiling.capacity)

    def _setting_of(self, lanes: np.ndarray) -> Any:
        cells = self.job.cell_of(lanes)
        return jax.tree.map(
            lambda leaf: PerLane(leaf.array[cells]) if is_per_lane(leaf) else leaf,
            self.job.setting,
            is_leaf=is_per_lane,
        )

    def advance(self, done: int, goal: int) -> tuple[int, Chunk]:
        """Run one chunk of the steps up to `goal`. Returns the step reached."""
        marks = self.job.marks
        first = int(np.searchsorted(marks, done, "right"))
        until = min(goal, done + max(int(self.chunk_steps) // BLOCK, 1) * BLOCK)
        if first + MARKS_PER_CHUNK < len(marks) and marks[first + MARKS_PER_CHUNK] <= until:
            until = (int(marks[first + MARKS_PER_CHUNK]) - 1) // BLOCK * BLOCK
        last = int(np.searchsorted(marks, until, "right"))
        tiles = -(-len(self.awake) // self.program.tiling.width)
        began = time.perf_counter()
        plan = chunk_plan(tiles, done, until, marks[first:last])
        chunk = jax.block_until_ready(self.program.advance(self.setting, self.batch, plan))
        pace = (until - done) / (time.perf_counter() - began)
        self.chunk_steps = min(pace * _CHUNK_SECONDS, 8 * self.chunk_steps + BLOCK)
        self.batch = chunk.batch
        if last > first:
            self.ledger.record(self.awake, slice(first, last), chunk.at_marks)
        return until, chunk

    def set_aside(self) -> Batch:
        """Copy the lanes in the batch to `resting`, which then holds every lane."""
        batch = jax.tree.map(lambda leaf: np.asarray(leaf)[..., : len(self.awake)], self.batch)
        if self.resting is None:
            self.resting = jax.tree.map(np.array, batch)
        else:
            for whole, part in zip(*map(jax.tree.leaves, (self.resting, batch)), strict=True):
                whole[..., self.awake] = part
        return self.resting

    def keep_awake(self, lanes: np.ndarray) -> None:
        """Pack these lanes into the first tiles."""
        if np.array_equal(lanes, self.awake):
            return
        resting = self.set_aside()
        self.awake = lanes
        if len(lanes):
            padded = self._padded(lanes)
            self.setting = self._setting_of(padded)
            self.batch = jax.tree.map(lambda leaf: np.take(leaf, padded, axis=-1), resting)


def simulate(job: Job, device: Any, progress: Progress) -> Totals:
    """Run a job to its horizon."""
    horizon = int(job.setting.horizon)
    with numerics(job.precision):
        run = _Run(job, device)
        reviews = np.fromiter(review_steps(horizon) if run.program.can_skip else [horizon], int)
        done = 0
        while done < horizon:
            goal = int(reviews[np.searchsorted(reviews, done, "right")])
            if len(run.awake):
                reached, chunk = run.advance(done, goal)
                if reached == goal < horizon:
                    run.ledger.commit(run.awake, chunk, goal, reviews)
            else:
                reached = goal = int(run.ledger.wakes.min())
            if reached == goal < horizon:
                run.keep_awake(np.flatnonzero(run.ledger.wakes <= goal))
            progress((reached - done) * job.lanes)
            done = reached
        return run.ledger.close(run.set_aside())
