"""Joins shards into the result's Dataset. Their order and their sizes make no difference.

A shard keeps the moments of the largest whole subtrees among its trials, in the tree of
`moments.py`, and `_MomentTree` joins those further.
"""

import collections
import dataclasses
import itertools
import json
import math

import numpy as np
import xarray as xr

from bwcro_jax.archive import Json
from bwcro_jax.moments import merge_moments
from bwcro_jax.sweep.store.layout import VARIABLES, ResultLayout


@dataclasses.dataclass(frozen=True)
class Shard:
    """Consecutive trials in some cells of one block.

    Attributes:
        edges: the first trial of each subtree, then the trial after the last.
        values: `[cells, trials, ...]` for each variable, which need not be in the layout.
        curves: `[subtrees, 2, cells, points]` moments for each variable that has a curve.
        engine: the name of the engine that ran it.
        dims: the names of a variable's dimensions after the trial, if it has any.
        device: the kind of device that ran it, or "" if that was not recorded.
    """

    block: int
    cells: np.ndarray
    edges: list[int]
    values: dict[str, np.ndarray]
    curves: dict[str, np.ndarray]
    engine: str
    dims: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    device: str = ""

    @property
    def trials(self) -> slice:
        return slice(self.edges[0], self.edges[-1])


class _MomentTree:
    """Accumulates one curve for some cells. It stores the subtrees that still lack a sibling."""

    def __init__(self, cells: int, points: int) -> None:
        self._shape = (cells, points)
        self._unpaired: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}

    def add(self, start: int, size: int, cells: np.ndarray, moments: np.ndarray) -> None:
        """Add the `[2, cells, points]` moments of `size` trials."""
        is_subtree = size.bit_count() == 1 and start % size == 0  # format 1 has other ranges
        if is_subtree and (sibling := (start ^ size, size)) in self._unpaired:
            held, theirs = self._unpaired[sibling]
            pairs = held[cells]
            held[cells] = False
            if not held.any():
                del self._unpaired[sibling]
            if pairs.any():
                parent = np.array(merge_moments(moments[:, pairs], theirs[:, cells[pairs]], size))
                self.add(start & ~size, 2 * size, cells[pairs], parent)
            cells, moments = cells[~pairs], moments[:, ~pairs]
        if len(cells):
            if (start, size) not in self._unpaired:
                empty = np.zeros(self._shape[0], bool), np.zeros((2, *self._shape))
                self._unpaired[start, size] = empty
            held, ours = self._unpaired[start, size]
            held[cells], ours[:, cells] = True, moments

    def mean_and_error(self) -> tuple[np.ndarray, np.ndarray]:
        """The `[cells, points]` mean and standard error. They are NaN below one and two trials."""
        counts = np.zeros((self._shape[0], 1))
        sums, squares = np.zeros((2, *self._shape))
        for start, size in sorted(self._unpaired):
            held, moments = self._unpaired[start, size]
            before, (added, deviations) = counts[held], moments[:, held]
            shift = added / size - sums[held] / np.maximum(before, 1)
            squares[held] += deviations + shift * shift * (before * size / (before + size))
            sums[held] += added
            counts[held] += size
        pairs = np.where(counts > 1, counts * (counts - 1), np.nan)
        return sums / np.where(counts > 0, counts, np.nan), np.sqrt(squares / pairs)


def _sort_variables(names: set[str]) -> list[str]:
    return [name for name in VARIABLES if name in names] + sorted(names - VARIABLES.keys())


def _long_name(name: str) -> str:
    return VARIABLES[name].long_name if name in VARIABLES else name


class ResultBuilder:
    """Collects shards into a result. `finished` is a `[cells, trials]` mask for each block."""

    def __init__(self, layout: ResultLayout) -> None:
        self.layout = layout
        self._cells = [math.prod(layout.shape(block)) for block in layout.blocks]
        self.finished = [np.zeros((cells, layout.trials), bool) for cells in self._cells]
        self._shards: list[Shard] = []
        self._trees: dict[str, dict[int, _MomentTree]] = collections.defaultdict(dict)

    @property
    def finished_fraction(self) -> float:
        return sum(int(mask.sum()) for mask in self.finished) / sum(m.size for m in self.finished)

    def add(self, shard: Shard) -> None:
        block, cells, trials = shard.block, shard.cells, shard.trials
        # Skip a duplicate, or a shard that a concurrent run with more trials has just written.
        if trials.stop > self.layout.trials or self.finished[block][cells, trials].any():
            return
        self.finished[block][cells, trials] = True
        self._shards.append(dataclasses.replace(shard, curves={}))
        for name, subtrees in shard.curves.items():
            tree = self._trees[name].setdefault(
                block, _MomentTree(self._cells[block], self.layout.points)
            )
            ranges = itertools.pairwise(shard.edges)
            for (start, stop), moments in zip(ranges, subtrees, strict=True):
                tree.add(start, stop - start, cells, moments)

    def _stack_blocks(self, rows: dict[int, np.ndarray], last: tuple[int, ...]) -> np.ndarray:
        """Stack blocks into `[policy, *axes, *last]`, repeating each along the axes it lacks."""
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
        """One variable. It is NaN where no shard has it, as past the arms of a small problem."""
        shards = [shard for shard in self._shards if name in shard.values]
        arrays = [shard.values[name] for shard in shards]
        extra = shards[0].dims.get(name, []) if shards else []
        last = (self.layout.trials, *(sizes[dim] for dim in extra))
        dtype = np.dtype(np.float64)
        if sum(array.size for array in arrays) == sum(self._cells) * math.prod(last):
            dtype = np.result_type(*{array.dtype for array in arrays})
        fill = np.nan if dtype.kind == "f" else 0
        blocks = {shard.block for shard in shards}
        rows = {block: np.full((self._cells[block], *last), fill, dtype) for block in blocks}
        for shard, array in zip(shards, arrays, strict=True):
            corner = (slice(None), shard.trials, *(slice(size) for size in array.shape[2:]))
            rows[shard.block][corner][shard.cells] = array
        dims = (*self.layout.dims, "trial", *map(self._extra_dim, extra))
        return xr.Variable(dims, self._stack_blocks(rows, last), {"long_name": _long_name(name)})

    def _extra_dim(self, name: str) -> str:
        """Rename a dimension such as `arm` if a policy's field of that name is a grid axis."""
        return f"{name}_index" if name in self.layout.axes else name

    def _curves(self, name: str) -> dict[str, xr.Variable]:
        found = {block: tree.mean_and_error() for block, tree in self._trees[name].items()}
        variables = {}
        for position, (suffix, what) in enumerate((("", "mean"), ("_se", "standard error of"))):
            rows = {block: pair[position] for block, pair in found.items()}
            variables[f"{name}_curve{suffix}"] = xr.Variable(
                (*self.layout.dims, "point"),
                self._stack_blocks(rows, (self.layout.points,)),
                {"long_name": f"{what} {_long_name(name)}, up to each step"},
            )
        return variables

    @property
    def _engines(self) -> dict[str, str]:
        """The engine that ran each policy. A sweep that was resumed may have used both."""
        used: dict[str, set[str]] = {policy: set() for policy in self.layout.policies}
        for shard in self._shards:
            used[self.layout.blocks[shard.block].policy].add(shard.engine)
        return {policy: " and ".join(sorted(names)) for policy, names in used.items() if names}

    @property
    def devices(self) -> list[str]:
        """The kinds of device that ran the shards, from the first stage's on."""
        return list(dict.fromkeys(shard.device for shard in self._shards if shard.device))

    def _arm_names(self, arms: int) -> xr.Variable:
        """The names of each environment's arms, with "" for an arm that has none."""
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
        variables = {name: self._per_trial(name, sizes) for name in _sort_variables(names)}
        with_curves = set(self._trees).union(*(block.curve_variables for block in blocks))
        for name in _sort_variables(with_curves):
            variables |= self._curves(name)
        by, horizons = layout.horizons
        steps = np.array([layout.steps(horizon) for horizon in horizons])
        coords: dict[str, object] = {
            "policy": np.array(layout.policies, object),
            **layout.axes,
            **layout.fixed,
            **{name: tuple(pair) for name, pair in layout.along.items()},
            "trial": np.arange(layout.trials),
            "step": ((by, "point"), steps) if by else ("point", steps[0]),
        }
        if layout.arm_names:
            coords["arm_name"] = self._arm_names(sizes["arm"])
        facts = {"engine": json.dumps(self._engines), "finished": self.finished_fraction}
        facts["axes"] = json.dumps({name: layout.dims_of(name) for name in layout.policies})
        if self.devices:
            facts["device"] = " and ".join(sorted(self.devices))
        results = xr.Dataset(variables, coords, attrs | facts)
        named = {self._extra_dim(dim): names for dim, names in layout.coords.items()}
        return results.assign_coords({dim: named[dim] for dim in named if dim in results.dims})
