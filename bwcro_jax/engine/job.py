"""What the engine is asked to run, as host arrays, and the numeric mode that it runs in."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import jax
import numpy as np

from bwcro_jax.engine import streams
from bwcro_jax.engine.lanes import PerLane
from bwcro_jax.engine.trial import Setting

Precision = Literal["float32", "float64"]


@contextlib.contextmanager
def numerics(precision: Precision) -> Iterator[None]:
    """Set JAX's float width, and full-precision dots (a GPU defaults to TF32), for this thread."""
    with jax.enable_x64(precision == "float64"), jax.default_matmul_precision("highest"):
        yield


def cast(value: Any, precision: Precision) -> np.ndarray:
    """A parameter in the engine's dtypes. Data narrower than those is left as it is."""
    array = np.asarray(value)
    if array.dtype.kind == "f" and (array.ndim == 0 or array.dtype == np.float64):
        return array.astype(precision, copy=False)
    if array.dtype.kind == "i" and (array.ndim == 0 or array.dtype == np.int64):
        return array.astype(np.int32, copy=False)
    return array


def cast_setting(setting: Setting, precision: Precision) -> Setting:
    typed = setting._replace(cost=float(setting.cost), horizon=int(setting.horizon))
    return jax.tree.map(lambda leaf: cast(leaf, precision), typed)


@dataclasses.dataclass(frozen=True)
class Job:
    """Each of `trials` in each of some grid cells. Lanes run over cells, then trials.

    Every scalar of `setting` but the horizon is `PerLane`, with one value per cell. A grid of any
    parameters therefore runs the very program that a single cell does.
    """

    setting: Setting
    seed: int
    trials: range
    marks: np.ndarray
    precision: Precision
    lane_bytes: int

    @property
    def cells(self) -> int:
        return len(self.setting.cost.array)

    @property
    def lanes(self) -> int:
        return self.cells * len(self.trials)

    def keys(self, lanes: np.ndarray) -> np.ndarray:
        return streams.trial_keys(self.seed, self.trials.start + lanes % len(self.trials))

    def cell_of(self, lanes: np.ndarray) -> np.ndarray:
        return lanes // len(self.trials)


def stack_cells(cells: Sequence[Setting], precision: Precision) -> Setting:
    """Join settings that differ only in scalars other than the horizon."""

    def stack(*leaves: Any) -> Any:
        if np.ndim(leaves[0]):
            return cast(leaves[0], precision)
        return PerLane(np.array(leaves, cast(leaves[0], precision).dtype))

    stacked: Setting = jax.tree.map(
        stack, *(cell._replace(cost=float(cell.cost)) for cell in cells)
    )
    return stacked._replace(horizon=np.int32(cells[0].horizon))
