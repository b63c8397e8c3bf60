"""Reduces a chunk's curve points over trials, on the device and in float64.

A lane of that kernel takes one curve point of one subtree of trials, in the tree of `moments.py`.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.compiler import Program
from bwcro_jax.compiler.tiles import Device, from_tiles
from bwcro_jax.engine.batch import sizing
from bwcro_jax.engine.batch.chunks import (
    BLOCK,
    Carry,
    CurveValues,
    Quantities,
    Skip,
    with_best_fixed_arm,
)
from bwcro_jax.engine.batch.job import Job
from bwcro_jax.engine.batch.kernels import Kernel, PerLane, traced_once
from bwcro_jax.engine.scope import BUILT_IN
from bwcro_jax.moments import join_subtrees, merge_moments, subtree_edges

_LEVELS = 8  # a subtree has up to 2⁸ trials, so 100 points send the host 25 bytes for each
_MAX_LANES = 2**18  # whose moments the host holds at once, unless a single point needs more


def cumulative_values(totals: Mapping[str, Any], cost: Any) -> dict[str, Any]:
    """Regrets, labels, reward and spending, from the totals that `Accumulators` names."""
    gap, labels = totals["gap"], totals["labels"]
    spent = totals.get("fee", labels) * cost
    regrets = {"regret": gap + spent, "action_regret": gap}
    if "fixed_gap" in totals:
        regrets["hindsight_regret"] = gap + spent - totals["fixed_gap"]
    return regrets | {"labels": labels, "reward": totals["mean"] - spent, "spent": spent}


def _curve_names(points: CurveValues) -> list[str]:
    hindsight = ["hindsight_regret"] if "fixed_gap" in points.totals else []
    return ["regret", "action_regret", "labels", "reward", *hindsight, *points.metrics]


class _Tiles(NamedTuple):
    """What curves need of all trials. `stopped` has the totals at which a `skip` began."""

    points: CurveValues
    skip: Skip | None
    stopped: Quantities | None


class _Point(NamedTuple):
    """A curve point's `slot` in the chunk, and a subtree's lanes and their cost."""

    slot: Any
    first: Any
    size: Any
    cost: Any


def _values(tiles: _Tiles, point: _Point, step: Array, lane: Array) -> list[Array]:
    """One trial's value on each curve."""
    width = np.uint32(tiles.points.totals["gap"].shape[-1])
    tile, column = lax.div(lane, width), lax.rem(lane, width)

    def read(tiled: Any, *slot: Array) -> Any:
        return jax.tree.map(lambda x: x.at[tile, *slot, column].get(mode="clip"), tiled)

    totals, metrics = jax.tree.map(jnp.float64, read(tiles.points, point.slot))
    if (skip := read(tiles.skip)) is not None:
        is_skipped = (skip.since < step) & (step <= skip.until)
        stopped = skip.added_to(jax.tree.map(jnp.float64, read(tiles.stopped)), step)
        totals = {name: jnp.where(is_skipped, stopped[name], totals[name]) for name in totals}
    values = cumulative_values(totals, point.cost) | metrics
    return [values[name] for name in _curve_names(tiles.points)]


# Each curve's S and M2. As scalars they stay in registers, which an array would not.
_Moments = list[tuple[Array, Array]]


def _subtree_moments(tiles: _Tiles, steps: Array, largest: Array, point: _Point) -> Array:
    """`[2, curves]`. A binary counter of the trials so far says which subtrees to merge.

    All lanes count up to the `largest` subtree, so that they merge on the same iterations.
    """

    def add_trial(done: Array, loop: tuple[_Moments, Array]) -> tuple[_Moments, Array]:
        unpaired, found = loop

        def has_sibling(tree: tuple[Array, _Moments]) -> Array:
            return (done >> tree[0]) & 1 == 1

        def merge(tree: tuple[Array, _Moments]) -> tuple[Array, _Moments]:
            level, moments = tree
            siblings = zip(jax.tree.map(lambda x: x[level], unpaired), moments, strict=True)
            size = (jnp.uint32(1) << level).astype(jnp.float64)
            return level + 1, [merge_moments(left, right, size) for left, right in siblings]

        lane = point.first + jnp.minimum(done, point.size - 1)
        leaf = [(x, jnp.zeros(())) for x in _values(tiles, point, steps[point.slot], lane)]
        level, moments = lax.while_loop(has_sibling, merge, (jnp.uint32(0), leaf))
        found = lax.cond(
            done & (done + 1) == 0,  # one subtree holds them all
            lambda: jnp.where(done + 1 == point.size, jnp.array(moments).T, found),
            lambda: found,
        )
        return jax.tree.map(lambda x, new: x.at[level].set(new), unpaired, moments), found

    curves, by_level = len(_curve_names(tiles.points)), jnp.zeros(_LEVELS + 1)
    first = [(by_level, by_level)] * curves, jnp.zeros((2, curves))
    return lax.fori_loop(jnp.uint32(0), largest, add_trial, first)[1]


class Curves(NamedTuple):
    """A job's curves.

    Attributes:
        edges: of the largest subtrees among the job's trials.
        moments: `[subtrees, 2, points, cells]`, for each curve.
        by_trial: `[trials, points, cells]`, for each curve, if the job keeps those.
    """

    edges: list[int]
    moments: dict[str, np.ndarray]
    by_trial: dict[str, np.ndarray]


class CurveReducer:
    """Reduces a job's curves chunk by chunk, so that no trial's whole curve need be kept."""

    def __init__(self, job: Job, engine: str, device: Device, can_skip: bool) -> None:
        self._job, self._engine, self._device, self._can_skip = job, engine, device, can_skip
        self._keeps_trials = "trial_curves" in job.setting.config.keep
        self._edges = subtree_edges(job.trials, 1 if self._keeps_trials else 2**_LEVELS)
        self._sizes = np.diff(self._edges).astype(np.uint32)
        self._most_points = max(_MAX_LANES // (job.cells * len(self._sizes)), 1)
        self._calls: dict[range, tuple[Kernel[Array], _Point]] = {}
        self._names: list[str] = []
        # `[subtrees, 2, curves, points, cells]`: the kernel's small ones, and then the largest.
        self._unjoined: list[np.ndarray] = []
        self._joined: list[np.ndarray] = []
        self._by_trial: list[np.ndarray] = []

    def add(self, window: range, carry: Carry) -> None:
        """Given the curve points that the last chunk passed."""
        settled = with_best_fixed_arm(carry.accumulators.settled, axis=1)  # after the tiles
        skipped = (carry.skip, settled) if self._can_skip else (None, None)
        tiles, self._names = _Tiles(carry.points, *skipped), _curve_names(carry.points)
        steps = np.zeros(BLOCK, np.int32)
        steps[: len(window)] = self._job.curve_points[window.start : window.stop]
        for first in range(0, len(window), self._most_points):
            slots = range(first, min(first + self._most_points, len(window)))
            if sum(part.shape[3] for part in self._unjoined) + len(slots) > self._most_points:
                self._join()
            self._unjoined.append(self._reduce(slots, tiles, steps, self._sizes.max()))

    def _reduce(self, slots: range, *shared: object) -> np.ndarray:
        job, shape = self._job, (self._job.cells, len(self._sizes), len(slots))
        count = math.prod(shape)
        if slots not in self._calls:
            cell, subtree, slot = np.indices(shape, np.uint32).reshape(3, -1)
            starts = np.subtract(self._edges, job.trials.start).astype(np.uint32)
            first = cell * len(job.trials) + starts[subtree]
            columns = slot + slots.start, first, self._sizes[subtree], job.costs[cell]
            lanes = _Point(*map(PerLane, columns))
            with jax.enable_x64(True):
                traced = traced_once(BUILT_IN, _subtree_moments, *shared, lanes)
                # On a CPU it is native even beside `xla`, which would take a second to compile it.
                is_native = self._device.platform == "cpu" and isinstance(traced.program, Program)
                engine = "native" if is_native else self._engine
                size = sizing.curve_batch(engine, self._device, count)
                kernel = traced.kernel(engine, self._device, *size)
            self._calls[slots] = kernel, jax.tree.map(kernel.tiled, lanes)
        kernel, lanes = self._calls[slots]
        moments = from_tiles(np.asarray(kernel(*shared, lanes, count=count)), count)
        return moments.reshape(*shape, 2, -1).transpose(1, 3, 4, 2, 0)

    def _join(self) -> list[int]:
        small, self._unjoined = np.concatenate(self._unjoined, axis=3), []
        edges, joined = join_subtrees(self._edges, small)
        self._joined.append(joined)
        if self._keeps_trials:
            self._by_trial.append(small[:, 0].copy())
        return edges

    def finish(self) -> Curves:
        def by_name(parts: list[np.ndarray]) -> dict[str, np.ndarray]:
            curves = np.moveaxis(np.concatenate(parts, axis=-2), -3, 0) if parts else ()
            return dict(zip(self._names, curves, strict=False))

        return Curves(self._join(), by_name(self._joined), by_name(self._by_trial))
