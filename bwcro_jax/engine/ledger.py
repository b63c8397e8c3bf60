"""The host's accounts of a job: curves, and the steps that committed trials were spared."""

from typing import Any, NamedTuple

import numpy as np

from bwcro_jax.core import InputError
from bwcro_jax.engine.blocks import Replaying
from bwcro_jax.engine.job import Job
from bwcro_jax.engine.kernel import Batch, Chunk, Sums


class Totals(NamedTuple):
    """Sums over the horizon as `[lanes]`, and up to each mark as `[marks, lanes]`.

    Under replay, `steps` and `events` say how far each trial got.
    """

    final: Sums
    curves: Sums
    last_gap: np.ndarray
    steps: np.ndarray | None
    events: np.ndarray | None


def _exact(total: Any, residual: Any) -> np.ndarray:
    return np.asarray(total, np.float64) + np.asarray(residual)


class Ledger:
    """The kernel adds up the steps that it runs. This adds the rest, in float64."""

    def __init__(self, job: Job) -> None:
        self.marks, self.horizon = job.marks, int(job.setting.horizon)
        shape = (len(job.marks), job.lanes)
        gap, mean = np.empty((2, *shape), job.precision)
        self.curves = Sums(gap, mean, np.empty(shape, np.int32))
        self.spared_gap, self.spared_mean = np.zeros((2, job.lanes))
        self.wakes = np.zeros(job.lanes, np.int64)
        self.final_gap = np.zeros(job.lanes)

    def record(self, lanes: np.ndarray, marks: slice, at_marks: Sums) -> None:
        """Keep the totals that the kernel took at these marks."""
        window = (slice(marks.stop - marks.start), slice(len(lanes)))
        gap, mean, labels = (np.asarray(rows)[window] for rows in at_marks)
        if self.wakes[lanes].any():
            gap, mean = gap + self.spared_gap[lanes], mean + self.spared_mean[lanes]
        columns = slice(None) if len(lanes) == len(self.wakes) else lanes
        for curve, rows in zip(self.curves, (gap, mean, labels), strict=True):
            curve[marks, columns] = rows

    def commit(self, awake: np.ndarray, chunk: Chunk, done: int, reviews: np.ndarray) -> None:
        """Account for committed trials up to the last review that their commitment covers."""
        assert chunk.commitment is not None
        until, mean_per_step, gap_per_step = (np.asarray(x)[: len(awake)] for x in chunk.commitment)
        (rows,) = np.nonzero(until >= reviews[np.searchsorted(reviews, done, "right")])
        if not len(rows):
            return
        lanes, batch = awake[rows], chunk.batch
        wakes = reviews[np.searchsorted(reviews, until[rows], "right") - 1]
        first, last = np.searchsorted(self.marks, (done, wakes.max()), "right")
        # Marks past a trial's waking are written again when the kernel reaches them.
        marks, elapsed = slice(first, last), self.marks[first:last, None] - done
        for curve, spared, total, per_step in (
            (self.curves.gap, self.spared_gap, batch.totals.gap, gap_per_step),
            (self.curves.mean, self.spared_mean, batch.totals.mean, mean_per_step),
        ):
            rate = per_step[rows].astype(np.float64)
            curve[marks, lanes] = np.asarray(total)[rows] + spared[lanes] + elapsed * rate
            spared[lanes] += (wakes - done) * rate
        self.curves.labels[marks, lanes] = np.asarray(batch.totals.labels)[rows]
        self.wakes[lanes] = wakes
        self.final_gap[lanes] = gap_per_step[rows]

    def close(self, batch: Batch) -> Totals:
        """The totals, given every lane as it was after its last stepped step."""
        gap = _exact(batch.totals.gap, batch.residuals.gap) + self.spared_gap
        mean = _exact(batch.totals.mean, batch.residuals.mean) + self.spared_mean
        if np.isnan(gap).any():
            raise InputError("it played an arm that does not exist, or an arm's mean was NaN")
        last_gap = np.where(self.wakes == self.horizon, self.final_gap, batch.last_gap)
        final = Sums(gap, mean, np.asarray(batch.totals.labels, np.int64))
        if isinstance(batch.carry, Replaying):
            steps, events = np.asarray(batch.carry.steps), np.asarray(batch.carry.events)
            return Totals(final, self.curves, last_gap, steps, events)
        return Totals(final, self.curves, last_gap, None, None)
