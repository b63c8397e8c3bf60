"""What the engine is asked to run, as host arrays, and the numeric mode that it runs in."""

import contextlib
import dataclasses
from collections.abc import Container, Iterator
from typing import Any, Literal

import jax
import numpy as np
from numpy.typing import ArrayLike

from bwcro_jax.compiler.codegen.memory import ALIGNMENT
from bwcro_jax.compiler.cpu import aligned_zeros
from bwcro_jax.compiler.tiles import Engine
from bwcro_jax.engine.batch.kernels import Kernel, PerLane
from bwcro_jax.engine.batch.sizing import Size
from bwcro_jax.engine.scope import Scope
from bwcro_jax.engine.trial import streams
from bwcro_jax.engine.trial.setting import Setting, portable_numerics

Precision = Literal["float32", "float64"]
_SHARED_BYTES = 2**16  # a smaller array costs nothing to copy


@contextlib.contextmanager
def numerics(precision: Precision) -> Iterator[None]:
    """Set JAX's float width, and `portable_numerics`, for this thread."""
    with jax.enable_x64(precision == "float64"), portable_numerics():
        yield


def cast(value: ArrayLike, precision: Precision) -> np.ndarray:
    """A parameter in the engine's dtypes. Data narrower than those is left as it is."""
    array = np.require(np.asarray(value), requirements=["C", "A"])
    if array.dtype.kind == "f" and (array.ndim == 0 or array.dtype == np.float64):
        return array.astype(precision, copy=False)
    if array.dtype.kind == "i" and (array.ndim == 0 or array.dtype == np.int64):
        return array.astype(np.int32, copy=False)
    narrowed = array.dtype == np.uint64 and precision == "float32"  # as JAX would
    return array.astype(np.uint32) if narrowed else array


def cast_setting(setting: Setting, precision: Precision) -> Setting:
    typed = setting._replace(cost=float(setting.cost), horizon=int(setting.horizon))
    return jax.tree.map(lambda leaf: cast(leaf, precision), typed)


@dataclasses.dataclass(frozen=True)
class Job:
    """Each of `trials` in each of some grid cells. Lanes run over cells, then trials.

    `curve_points` are the steps at which curves are recorded. Every scalar of `setting` but the
    horizon is `PerLane`, with one value per cell, so a grid runs the same program as a single cell.
    So are the arrays of an axis. `costs` has each cell's cost in float64.
    """

    setting: Setting
    costs: np.ndarray
    seed: int
    trials: range
    curve_points: np.ndarray
    precision: Precision
    size: Size
    engine: Engine
    scope: Scope

    @property
    def cells(self) -> int:
        return len(self.costs)

    @property
    def lanes(self) -> int:
        return self.cells * len(self.trials)

    @property
    def keys(self) -> PerLane:
        trials = np.tile(np.arange(self.trials.start, self.trials.stop), self.cells)
        return PerLane(streams.trial_keys(self.seed, trials).T)

    def setting_of_lanes(self, per_tile: Container[int], kernel: Kernel[Any]) -> Setting:
        """Each cell's values repeated for its lanes, or for its tiles at the places `per_tile`."""
        leaves, form = jax.tree.flatten(self.setting)
        for place, leaf in enumerate(leaves):
            if place in per_tile:
                cells = np.arange(kernel.tiles) * kernel.width // len(self.trials)
                leaves[place] = leaf.array.take(cells, axis=0, mode="clip")
            elif isinstance(leaf, PerLane):
                leaves[place] = PerLane(leaf.array.repeat(len(self.trials), axis=0))
        return jax.tree.unflatten(form, leaves)


def aligned(array: np.ndarray) -> np.ndarray:
    """At the start of a cache line, so that all jobs on a CPU share it: JAX copies any other."""
    in_place = array.flags.c_contiguous and not array.ctypes.data % ALIGNMENT
    if in_place or array.nbytes < _SHARED_BYTES:
        return array
    copy = aligned_zeros(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def as_batch(setting: Setting, precision: Precision, cells: int = 1) -> Setting:
    """A job's setting, from one in which whatever differs between its cells is `PerLane`."""

    def for_cells(leaf: ArrayLike | PerLane) -> np.ndarray | PerLane:
        if isinstance(leaf, PerLane):
            return PerLane(leaf.array.astype(cast(leaf.array[0], precision).dtype))
        array = cast(leaf, precision)
        return aligned(array) if array.ndim else PerLane(np.full(cells, array))

    batch: Setting = jax.tree.map(for_cells, setting)
    return batch._replace(horizon=np.array(setting.horizon, np.int32))
