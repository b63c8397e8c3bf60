"""Reduces a chunk's curve points over trials, on the device and in float64.

Each lane of that kernel takes one curve point of one subtree of trials, in the tree of `moments.py`.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.compiler.tiles import Device, from_tiles
from bwcro_jax.engine.batch import sizing
from bwcro_jax.engine.batch.chunks import Carry, CurveValues, Quantities, Skip
from bwcro_jax.engine.batch.job import Job
from bwcro_jax.engine.batch.kernels import PerLane, traced_once
from bwcro_jax.engine.scope import BUILT_IN
from bwcro_jax.moments import join_subtrees, merge_moments, subtree_edges

_LEVELS = 8  # a subtree has up to 2⁸ trials, so 100 points send the host 25 bytes for each
_CURVES = ("regret", "action_regret", "labels", "reward")
_MAX_LANES = 2**18  # of one call, unless a single point needs more


def cumulative_values(totals: Mapping[str, Any], cost: Any) -> dict[str, Any]:
    """Regrets, labels, reward and spending, from the totals that `Accumulators` names."""
    gap, labels = totals["gap"], totals["labels"]
    spent = totals.get("fee", labels) * cost
    regrets = {"regret": gap + spent, "action_regret": gap}
    return regrets | {"labels": labels, "reward": totals["mean"] - spent, "spent": spent}


class _Tiles(NamedTuple):
    """What curves need of all trials. `stopped` has the totals at which a `skip` began."""

    points: CurveValues
    skip: Skip | None
    stopped: Quantities | None


class _Point(NamedTuple):
    """A curve point's `step` and its `slot` in the chunk, and a subtree's lanes and their cost."""

    step: Any
    slot: Any
    first: Any
    size: Any
    cost: Any


def _values(tiles: _Tiles, point: _Point, lane: Array) -> Array:
    """One trial's value on each curve."""
    width = np.uint32(tiles.points.totals["gap"].shape[-1])
    tile, column = lax.div(lane, width), lax.rem(lane, width)

    def read(tiled: Any, *slot: Array) -> Any:
        return jax.tree.map(lambda x: x.at[tile, *slot, column].get(mode="clip"), tiled)

    totals, metrics = jax.tree.map(jnp.float64, read(tiles.points, point.slot))
    if (skip := read(tiles.skip)) is not None:
        is_skipped = (skip.since < point.step) & (point.step <= skip.until)
        stopped = skip.added_to(jax.tree.map(jnp.float64, read(tiles.stopped)), point.step)
        totals = {name: jnp.where(is_skipped, stopped[name], totals[name]) for name in totals}
    values = cumulative_values(totals, point.cost)
    return jnp.stack([*(values[name] for name in _CURVES), *metrics.values()])


def _subtree_moments(tiles: _Tiles, largest: Array, point: _Point) -> Array:
    """`[2, curves]`. A binary counter of the trials so far says which subtrees to merge.

    All lanes count up to the `largest` subtree, so that they merge on the same iterations.
    """

    def add_trial(done: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
        unpaired, found = loop

        def has_sibling(tree: tuple[Array, Array]) -> Array:
            return (done >> tree[0]) & 1 == 1

        def merge(tree: tuple[Array, Array]) -> tuple[Array, Array]:
            level, moments = tree
            size = (jnp.uint32(1) << level).astype(jnp.float64)
            return level + 1, jnp.stack(merge_moments(unpaired[level], moments, size))

        values = _values(tiles, point, point.first + jnp.minimum(done, point.size - 1))
        leaf = jnp.uint32(0), jnp.stack([values, jnp.zeros_like(values)])
        level, moments = lax.while_loop(has_sibling, merge, leaf)
        found = lax.cond(
            done & (done + 1) == 0,  # one subtree holds them all
            lambda: jnp.where(done + 1 == point.size, moments, found),
            lambda: found,
        )
        return unpaired.at[level].set(moments), found

    blank = jnp.zeros((2, len(_CURVES) + len(tiles.points.metrics)))
    first = jnp.zeros((_LEVELS + 1, *blank.shape)), blank
    return lax.fori_loop(jnp.uint32(0), largest, add_trial, first)[1]


class Curves:
    """A job's curves, which grow chunk by chunk, so that no trial's whole curve need be kept.

    Attributes:
        edges: of the largest subtrees among the job's trials.
        moments: `[subtrees, 2, points, cells]`, for each curve.
        by_trial: `[trials, points, cells]`, for each curve, if the job keeps those.
    """

    def __init__(self, job: Job, engine: str, device: Device, can_skip: bool) -> None:
        self._job, self._engine, self._device, self._can_skip = job, engine, device, can_skip
        self._keeps_trials = "trial_curves" in job.setting.config.keep
        self._small_edges = subtree_edges(job.trials, 1 if self._keeps_trials else 2**_LEVELS)
        self.edges: list[int] = []
        self.moments: dict[str, np.ndarray] = {}
        self.by_trial: dict[str, np.ndarray] = {}

    def add(self, window: range, carry: Carry) -> None:
        """Given the curve points that the last chunk passed."""
        skipped = (carry.skip, carry.accumulators.settled) if self._can_skip else (None, None)
        tiles, names = _Tiles(carry.points, *skipped), [*_CURVES, *carry.points.metrics]
        shape = len(self._job.curve_points), self._job.cells
        for part in self._parts(window):
            small = self._reduce(tiles, part, window.start)
            self.edges, joined = join_subtrees(self._small_edges, small)
            for position, name in enumerate(names):
                if name not in self.moments:
                    self.moments[name] = np.empty((len(joined), 2, *shape))
                    if self._keeps_trials:
                        self.by_trial[name] = np.empty((len(small), *shape))
                self.moments[name][:, :, part] = joined[:, :, position]
                if self._keeps_trials:
                    self.by_trial[name][:, part] = small[:, 0, position]

    def _parts(self, window: range) -> Iterator[slice]:
        count = max(_MAX_LANES // (self._job.cells * (len(self._small_edges) - 1)), 1)
        return itertools.starmap(slice, itertools.pairwise([*window[::count], window.stop]))

    def _reduce(self, tiles: _Tiles, part: slice, first_point: int) -> np.ndarray:
        """`[subtrees, 2, curves, points, cells]`, for the small subtrees."""
        job, edges = self._job, np.array(self._small_edges)
        cells, sizes = np.arange(job.cells)[:, None, None], np.diff(edges)[:, None]
        first = cells * len(job.trials) + (edges[:-1, None] - job.trials.start)
        slots = np.arange(part.start, part.stop) - first_point
        point = _Point(
            job.curve_points[part].astype(np.int32),
            *(x.astype(np.uint32) for x in (slots, first, sizes)),
            job.costs[cells],
        )
        lanes = _Point(*(PerLane(x.ravel()) for x in np.broadcast_arrays(*point)))
        arguments, count = (tiles, np.uint32(sizes.max()), lanes), len(lanes.step.array)
        with jax.enable_x64(True):
            size = sizing.curve_batch(self._engine, self._device, count)
            traced = traced_once(BUILT_IN, _subtree_moments, *arguments)
            kernel = traced.kernel(self._engine, self._device, *size)
        moments = from_tiles(np.asarray(kernel(*arguments, count=count)), count)
        return moments.reshape(job.cells, len(sizes), len(slots), 2, -1).transpose(1, 3, 4, 2, 0)
