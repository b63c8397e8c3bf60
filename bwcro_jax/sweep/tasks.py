"""Cuts the unfinished part of a grid into tasks. A task runs a job and reduces it to a shard."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bwcro_jax.compiler.tiles import Device, warn_of_slow_engine
from bwcro_jax.engine.batch.curves import Curves, cumulative_values
from bwcro_jax.engine.batch.job import Job
from bwcro_jax.engine.batch.program import obstacle_to_native
from bwcro_jax.engine.batch.runner import Arrays, Progress, Totals, simulate
from bwcro_jax.engine.batch.sizing import fewest_lanes
from bwcro_jax.errors import naming
from bwcro_jax.sweep.grid import Grid, Group
from bwcro_jax.sweep.store.assembly import Shard
from bwcro_jax.sweep.store.layout import CURVE_VARIABLES, VARIABLES, Block

# A shard is the work that a kill can lose. This many steps × bytes take some seconds on a core.
_SHARD_WORK = 2**39
# A shard keeps one curve per cell, so it takes several trials of each before it takes more cells.
_TRIALS_PER_CELL = 128
_MIN_TRIALS_PER_CELL = 32  # enough, if one shard can then hold every cell


@dataclasses.dataclass(frozen=True)
class Task:
    """A job, with its place in the result: some `cells` of the `index`-th block.

    `steps` has the step of each point of a curve.
    """

    job: Job
    index: int
    block: Block
    cells: np.ndarray
    steps: np.ndarray

    def run(self, device: Device, progress: Progress) -> Shard:
        with naming(self.block.title):
            totals = simulate(self.job, device, progress)
        values, dims = self._per_trial(totals)
        moments, by_trial = self._curves(totals.curves, values.get("steps"))
        dims |= {name: ["point"] for name in by_trial}
        where = self.index, self.cells, totals.curves.edges
        return Shard(*where, values | by_trial, moments, totals.engine, dims, device.device_kind)

    def _per_trial(self, totals: Totals) -> tuple[Arrays, dict[str, list[str]]]:
        """A shard's `values` and `dims`."""
        shape = self.job.cells, len(self.job.trials)
        known, metrics = (
            {name: x.reshape(*shape, *x.shape[1:]) for name, x in arrays.items()}
            for arrays in (totals.quantities, totals.metrics)
        )
        known |= cumulative_values(known, self.job.costs[:, None])
        known |= {"ended_on_best": known["last_gap"] == 0, "final_arm": known["last_action"]}
        if "last_label" in known:
            known["stopped"] = known["last_label"] < known.get("steps", self.job.setting.horizon)
        values: Arrays = {
            x: known[x].astype(VARIABLES[x].dtype, copy=False) for x in self.block.variables
        }
        dims = {name: list(VARIABLES[name].dims) for name in values if VARIABLES[name].dims}
        for name, metric in metrics.items():
            dims[name] = [f"{name}_dim_{axis}" for axis in range(metric.ndim - 2)]
        return values | metrics, dims

    def _curves(self, curves: Curves, steps: np.ndarray | None) -> tuple[Arrays, Arrays]:
        """The moments and the per-trial curves. Both are NaN once a trial has run out of steps."""
        points = self.job.curve_points
        if steps is not None:
            for moments in curves.moments.values():
                moments[..., points[:, None] > steps.min(axis=1)] = np.nan
            for curve in curves.by_trial.values():
                curve[points[:, None] > steps.T[:, None]] = np.nan
        places = np.searchsorted(points, self.steps)
        unknown = set(CURVE_VARIABLES) - set(self.block.variables)
        names = [name for name in curves.moments if name not in unknown]
        return {name: curves.moments[name][:, :, places].swapaxes(2, 3) for name in names}, {
            f"{name}_trial_curve": np.moveaxis(curves.by_trial[name][:, places], 2, 0)
            for name in names
            if curves.by_trial
        }


class Resources(NamedTuple):
    """An executor runs `slots` jobs at once, each of at most `capacity(lane_bytes)` lanes."""

    slots: int
    capacity: Callable[[int], int]
    has_gpu: bool


def _missing_ranges(finished: np.ndarray, cells: np.ndarray) -> Iterator[tuple[np.ndarray, range]]:
    """Rectangles of cells and trials that cover the gaps of a `[cells, trials]` mask."""
    by_pattern: dict[bytes, list[int]] = {}
    for cell in cells:
        by_pattern.setdefault(np.packbits(finished[cell]).tobytes(), []).append(cell)
    for alike in by_pattern.values():
        edges = np.flatnonzero(np.diff(finished[alike[0]], prepend=True, append=True))
        for first, last in edges.reshape(-1, 2):
            yield np.array(alike), range(first, last)


def _shard_lanes(group: Group, lanes: int, resources: Resources) -> int:
    """The lanes per shard that give every slot the same number of shards."""
    capacity, fewest = resources.capacity(group.size.held), fewest_lanes(group.size)
    by_time = _SHARD_WORK // (group.horizon * group.size.step * fewest)
    # A GPU takes as long for a small batch as for a full one.
    most = capacity if resources.has_gpu else min(capacity, max(by_time, 2) * fewest)
    shards = -(-lanes // (most * resources.slots)) * resources.slots
    return min(most, -(-lanes // (shards * fewest)) * fewest)


def _tasks_of(
    grid: Grid, group: Group, finished: np.ndarray, resources: Resources, warned: set[str]
) -> Iterator[Task]:
    """One group's tasks. `warned` collects the policies that the native engine cannot run."""
    spec, layout = grid.spec, grid.layout
    steps, own = layout.steps(group.horizon), layout.blocks[group.block]
    scope = grid.scopes[group.block]
    for cells, trials in _missing_ranges(finished, group.cells):
        lanes = _shard_lanes(group, len(cells) * len(trials), resources)
        most_cells = max(lanes // min(len(trials), _TRIALS_PER_CELL), 1)
        if len(cells) <= lanes // _MIN_TRIALS_PER_CELL:  # such shards all take equally long
            most_cells = len(cells)
        parts = -(-len(cells) // most_cells)
        for part in (cells[first::parts] for first in range(parts)):
            with naming(own.title):
                (setting, costs), count = grid.batch(group, part), lanes // len(part)
                obstacle = obstacle_to_native(setting, spec.precision, spec.engine, scope)
            if obstacle and own.policy not in warned:
                warned.add(own.policy)
                warn_of_slow_engine(f"policies.{own.policy}", obstacle)
            options = np.unique(steps), spec.precision, group.size, spec.engine, scope
            for first in range(0, len(trials), count):
                job = Job(setting, costs, spec.seed, trials[first : first + count], *options)
                yield Task(job, group.block, own, part, steps)


def unfinished_tasks(
    grid: Grid, finished: list[np.ndarray], resources: Resources
) -> Iterator[Task]:
    """Blocks are interleaved, so that they compile in parallel and a partial result has each."""
    warned: set[str] = set()

    def of_block(block: int) -> Iterator[Task]:
        for group in grid.groups:
            if group.block == block:
                yield from _tasks_of(grid, group, finished[block], resources, warned)

    turns = itertools.zip_longest(*map(of_block, range(len(finished))))
    return (task for turn in turns for task in turn if task is not None)
