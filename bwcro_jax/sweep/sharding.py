"""Cuts the unfinished part of a grid into tasks."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bwcro_jax.engine.job import Job, stack_cells
from bwcro_jax.errors import naming
from bwcro_jax.sweep.grid import Grid, Group
from bwcro_jax.sweep.tasks import Task

# A shard is the work that a kill can lose. This many steps × bytes take some seconds on a core.
_SHARD_WORK = 2**38
_CPU_LANES = 4096  # the batch that _SHARD_WORK is meant for; a larger device gets more
_CURVE_POINTS = 1024  # longer curves get fewer lanes, to bound the host's memory
_FEWEST_LANES = 32
# A shard keeps one curve per cell, so it takes several trials of each before it takes more cells.
_TRIALS_FIRST = 128


class Machine(NamedTuple):
    """How many jobs run at once, and the most lanes that one may have, given a lane's bytes."""

    slots: int
    capacity: Callable[[int], int]


def _missing_ranges(finished: np.ndarray, cells: np.ndarray) -> Iterator[tuple[np.ndarray, range]]:
    """Rectangles of cells and trials that cover what `[cells, trials]` marks as unfinished."""
    by_pattern: dict[bytes, list[int]] = {}
    for cell in cells:
        by_pattern.setdefault(np.packbits(finished[cell]).tobytes(), []).append(cell)
    for alike in by_pattern.values():
        edges = np.flatnonzero(np.diff(finished[alike[0]], prepend=True, append=True))
        for first, last in edges.reshape(-1, 2):
            yield np.array(alike), range(first, last)


def _shard_lanes(group: Group, lanes: int, points: int, machine: Machine) -> int:
    """The lanes per shard that give every slot the same number of shards."""
    capacity = machine.capacity(group.lane_bytes)
    scale = max(capacity // _CPU_LANES, 1)
    by_time = scale * _SHARD_WORK // (group.horizon * group.lane_bytes)
    by_curves = scale * _CPU_LANES * _CURVE_POINTS // points
    most = min(capacity, max(min(by_time, by_curves), 4 * _FEWEST_LANES))
    shards = -(-lanes // (most * machine.slots)) * machine.slots
    tile = 4 * _FEWEST_LANES if lanes > 4 * _FEWEST_LANES * shards else _FEWEST_LANES
    return min(most, -(-lanes // (shards * tile)) * tile)


def _tasks_of(grid: Grid, group: Group, finished: np.ndarray, machine: Machine) -> Iterator[Task]:
    spec, layout = grid.spec, grid.layout
    steps, own = layout.steps(group.horizon), layout.blocks[group.block]
    for cells, trials in _missing_ranges(finished, group.cells):
        lanes = _shard_lanes(group, len(cells) * len(trials), layout.points, machine)
        most_cells = max(lanes // min(len(trials), _TRIALS_FIRST), 1)
        if len(cells) <= lanes // _FEWEST_LANES:  # shards that hold every cell take equally long
            most_cells = len(cells)
        parts = -(-len(cells) // most_cells)
        for part in (cells[first::parts] for first in range(parts)):
            with naming(own.title):
                settings = [
                    grid.prepared_setting(group.block, cell, group.mechanics) for cell in part
                ]
            setting, size = stack_cells(settings, spec.precision), lanes // len(part)
            costs = np.array([cell.cost for cell in settings])
            for first in range(0, len(trials), size):
                some = trials[first : first + size]
                job = Job(
                    setting, spec.seed, some, np.unique(steps), spec.precision, group.lane_bytes
                )
                yield Task(job, group.block, own, part, costs, steps)


def unfinished_tasks(grid: Grid, finished: list[np.ndarray], machine: Machine) -> Iterator[Task]:
    """Policies take turns, so that they compile side by side and a partial result compares them."""

    def of_block(block: int) -> Iterator[Task]:
        for group in grid.groups:
            if group.block == block:
                yield from _tasks_of(grid, group, finished[block], machine)

    turns = itertools.zip_longest(*map(of_block, range(len(finished))))
    return (task for turn in turns for task in turn if task is not None)
