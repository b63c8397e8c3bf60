"""One unit of work for an executor: a job, and its reduction to a shard."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bwcro_jax.engine.job import Job
from bwcro_jax.engine.lanes.interpreter import is_per_lane
from bwcro_jax.engine.ledger import Totals
from bwcro_jax.engine.runner import Progress, simulate
from bwcro_jax.errors import naming
from bwcro_jax.sweep.store.assembly import Shard
from bwcro_jax.sweep.store.layout import Block
from bwcro_jax.sweep.store.moments import subtrees


@dataclasses.dataclass(frozen=True)
class Task:
    """A job, with its place in the result: some cells of the block that has this `index`."""

    job: Job
    index: int
    block: Block
    cells: np.ndarray
    costs: np.ndarray
    steps: np.ndarray

    def with_data(self, replace: Callable[[np.ndarray], object]) -> "Task":
        """The task with each array that its lanes share, such as a data set, replaced."""
        setting = jax.tree.map(
            lambda leaf: leaf if is_per_lane(leaf) or not np.ndim(leaf) else replace(leaf),
            self.job.setting,
            is_leaf=is_per_lane,
        )
        return dataclasses.replace(self, job=dataclasses.replace(self.job, setting=setting))

    def run(self, device: Any, progress: Progress) -> Shard:
        with naming(self.block.title):
            totals = simulate(self.job, device, progress)
        edges, curves = self._curve_moments(totals)
        return Shard(self.index, self.cells, edges, self._per_trial(totals), curves, engine="xla")

    def _per_trial(self, totals: Totals) -> dict[str, np.ndarray]:
        gap, mean, labels = totals.final
        values = _variables(gap, mean, labels, labels * self.costs.repeat(len(self.job.trials)))
        values["ended_on_best"] = totals.last_gap == 0
        if totals.steps is not None and totals.events is not None:
            values |= {"steps": totals.steps, "events": totals.events}
        return {name: values[name].reshape(self.job.cells, -1) for name in self.block.variables}

    def _curve_moments(self, totals: Totals) -> tuple[list[int], dict[str, np.ndarray]]:
        """A shard's `edges` and `curves`."""
        marks, by_cell = self.job.marks, (self.job.cells, len(self.job.trials))
        gap, mean, labels = (curve.reshape(-1, *by_cell) for curve in totals.curves)
        labels = labels.astype(gap.dtype)
        curves = _variables(gap, mean, labels, labels * self.costs[:, None].astype(gap.dtype))
        points, found = np.searchsorted(marks, self.steps), {}
        for name in self.block.curved:
            edges, moments = subtrees(curves[name], self.job.trials.start)
            if totals.steps is not None:  # a curve ends where its first trial ran out of events
                moments[..., marks[:, None] > totals.steps.reshape(by_cell).min(axis=1)] = np.nan
            found[name] = moments[:, :, points].swapaxes(2, 3)
        return edges, found


def _variables(
    gap: np.ndarray, mean: np.ndarray, labels: np.ndarray, fees: np.ndarray
) -> dict[str, np.ndarray]:
    return {"regret": gap + fees, "action_regret": gap, "labels": labels, "reward": mean - fees}
