"""Joins shards into the result's Dataset. Their order and their sizes make no difference."""

import collections
import dataclasses
import itertools
import json
import math

import numpy as np
import xarray as xr

from bwcro_jax.archive import Json
from bwcro_jax.sweep.store.layout import VARIABLES, Layout
from bwcro_jax.sweep.store.moments import Tree


@dataclasses.dataclass(frozen=True)
class Shard:
    """Consecutive trials in some cells of one block.

    Attributes:
        edges: the first trial of each subtree (see `moments`), then the trial after the last.
        values: `[cells, trials, ...]` for each variable, which need not be in the layout.
        curves: `[subtrees, 2, cells, points]` moments for each variable that has a curve.
        engine: the name of the engine that ran it.
        dims: the names of a variable's dimensions after the trial, if it has any.
    """

    block: int
    cells: np.ndarray
    edges: list[int]
    values: dict[str, np.ndarray]
    curves: dict[str, np.ndarray]
    engine: str
    dims: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    @property
    def trials(self) -> slice:
        return slice(self.edges[0], self.edges[-1])


def _in_order(names: set[str]) -> list[str]:
    return [name for name in VARIABLES if name in names] + sorted(names - VARIABLES.keys())


def _meaning(name: str) -> str:
    return VARIABLES[name].meaning if name in VARIABLES else name


class Assembly:
    """A result in the making. `finished` is `[cells, trials]` for each block."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._cells = [math.prod(layout.shape(block)) for block in layout.blocks]
        self.finished = [np.zeros((cells, layout.trials), bool) for cells in self._cells]
        self._shards: list[Shard] = []
        self._trees: dict[str, dict[int, Tree]] = collections.defaultdict(dict)

    @property
    def finished_fraction(self) -> float:
        return sum(int(mask.sum()) for mask in self.finished) / sum(m.size for m in self.finished)

    def add(self, shard: Shard) -> None:
        block, cells, trials = shard.block, shard.cells, shard.trials
        # A copy of a shard, or one from a later run with more trials that a reader chanced on.
        if trials.stop > self.layout.trials or self.finished[block][cells, trials].any():
            return
        self.finished[block][cells, trials] = True
        self._shards.append(dataclasses.replace(shard, curves={}))
        for name, subtrees in shard.curves.items():
            tree = self._trees[name].setdefault(block, Tree(self._cells[block], self.layout.points))
            for (start, stop), moments in zip(
                itertools.pairwise(shard.edges), subtrees, strict=True
            ):
                tree.add(start, stop - start, cells, moments)

    def _joined(self, rows: dict[int, np.ndarray], last: tuple[int, ...]) -> np.ndarray:
        """`[policy, *axes, *last]`. A block is repeated along the axes that it does not have."""
        layout = self.layout
        spread = []
        axes = {name: len(values) for name, values in layout.axes.items()}
        for index, block in enumerate(layout.blocks):
            sizes = {name: size for name, size in axes.items() if not (block.env and name == "env")}
            shape = [size if name in block.axes else 1 for name, size in sizes.items()]
            own = rows[index].reshape(*shape, *last) if index in rows else np.nan
            spread.append(np.broadcast_to(own, (*sizes.values(), *last)))
        return np.stack(spread).reshape(len(layout.policies), *axes.values(), *last)

    def _per_trial(self, name: str, sizes: dict[str, int]) -> xr.Variable:
        """It is NaN wherever no shard gave it, such as past the arms of a smaller problem."""
        shards = [shard for shard in self._shards if name in shard.values]
        arrays = [shard.values[name] for shard in shards]
        extra = shards[0].dims.get(name, []) if shards else []
        last = (self.layout.trials, *(sizes[dim] for dim in extra))
        dtype = np.dtype(np.float64)
        if sum(array.size for array in arrays) == sum(self._cells) * math.prod(last):
            dtype = np.result_type(*{array.dtype for array in arrays})
        gap = np.nan if dtype.kind == "f" else 0
        blocks = {shard.block for shard in shards}
        rows = {block: np.full((self._cells[block], *last), gap, dtype) for block in blocks}
        for shard, array in zip(shards, arrays, strict=True):
            corner = (slice(None), shard.trials, *(slice(size) for size in array.shape[2:]))
            rows[shard.block][corner][shard.cells] = array
        dims = (*self.layout.dims, "trial", *map(self._extra_dim, extra))
        return xr.Variable(dims, self._joined(rows, last), {"long_name": _meaning(name)})

    def _extra_dim(self, name: str) -> str:
        """A policy's own field, such as `arm`, may be an axis already."""
        return f"{name}_index" if name in self.layout.axes else name

    def _curves(self, name: str) -> dict[str, xr.Variable]:
        found = {block: tree.mean_and_error() for block, tree in self._trees[name].items()}
        variables = {}
        for position, (suffix, what) in enumerate((("", "mean"), ("_se", "standard error of"))):
            rows = {block: pair[position] for block, pair in found.items()}
            variables[f"{name}_curve{suffix}"] = xr.Variable(
                (*self.layout.dims, "point"),
                self._joined(rows, (self.layout.points,)),
                {"long_name": f"{what} {_meaning(name)}, up to each step"},
            )
        return variables

    @property
    def _engines(self) -> dict[str, str]:
        """What ran each policy. A sweep that was resumed may have had both engines."""
        used: dict[str, set[str]] = {policy: set() for policy in self.layout.policies}
        for shard in self._shards:
            used[self.layout.blocks[shard.block].policy].add(shard.engine)
        return {policy: " and ".join(sorted(names)) for policy, names in used.items() if names}

    def _arm_names(self, arms: int) -> xr.Variable:
        """Each environment's. An arm that has no name has ""."""
        given, envs = self.layout.arm_names, dict.fromkeys(b.env for b in self.layout.blocks)
        names = np.full((len(envs), arms), "", object)
        for row, env in zip(names, envs, strict=True):
            row[: len(given.get(env, ()))] = given.get(env, ())
        by_env = xr.Variable(("env", self._extra_dim("arm")), names)
        return by_env.squeeze("env") if "" in envs else by_env

    def dataset(self, attrs: Json) -> xr.Dataset:
        """The result. Trials that have not finished are NaN."""
        layout, blocks = self.layout, self.layout.blocks
        names = set().union(*(b.variables for b in blocks), *(s.values for s in self._shards))
        sizes = {"arm": max(map(len, layout.arm_names.values()), default=0)}
        for shard in self._shards:
            for name, array in shard.values.items():
                for dim, size in zip(shard.dims.get(name, []), array.shape[2:], strict=True):
                    sizes[dim] = max(sizes.get(dim, 0), size)
        variables = {name: self._per_trial(name, sizes) for name in _in_order(names)}
        for name in _in_order(set(self._trees).union(*(block.curved for block in blocks))):
            variables |= self._curves(name)
        steps = np.array([layout.steps(horizon) for horizon in layout.horizons])
        coords: dict[str, object] = {
            "policy": np.array(layout.policies, object),
            **layout.axes,
            **layout.fixed,
            "trial": np.arange(layout.trials),
            "step": (("horizon", "point"), steps)
            if "horizon" in layout.axes
            else ("point", steps[0]),
        }
        if layout.arm_names:
            coords["arm_name"] = self._arm_names(sizes["arm"])
        progress = {"engine": json.dumps(self._engines), "finished": self.finished_fraction}
        results = xr.Dataset(variables, coords, attrs | progress)
        named = {self._extra_dim(dim): names for dim, names in layout.coords.items()}
        return results.assign_coords({dim: named[dim] for dim in named if dim in results.dims})
