"""The shape of a result: its policies, axes and variables. Reading shards needs nothing else."""

import dataclasses
import math
from typing import Any, NamedTuple, cast

import numpy as np
import psutil

from bwcro_jax.errors import InputError


class Variable(NamedTuple):
    """A per-trial variable, with any dimensions that it has after the trial."""

    dtype: type
    long_name: str
    dims: tuple[str, ...] = ()


VARIABLES = {
    "regret": Variable(np.float64, "regret, label costs included"),
    "action_regret": Variable(np.float64, "regret from wrong actions"),
    "hindsight_regret": Variable(np.float64, "regret against the best fixed arm"),
    "labels": Variable(np.int64, "labels bought"),
    "last_label": Variable(np.int64, "the step of the last label"),
    "stopped": Variable(np.bool_, "whether labelling had stopped by the last step"),
    "reward": Variable(np.float64, "reward net of label costs"),
    "ended_on_best": Variable(np.bool_, "whether the last action was a best arm"),
    "steps": Variable(np.int64, "steps that the log allowed"),
    "events": Variable(np.int64, "events read from the log"),
    "final_arm": Variable(np.int32, "the arm played on the last step"),
    "spent": Variable(np.float64, "spent on labels"),
    "labels_by_source": Variable(np.int64, "labels bought from each source", ("source",)),
    "pulls_by_arm": Variable(np.int64, "steps on which each arm was played", ("arm",)),
    "labels_by_arm": Variable(np.int64, "labels bought for each arm", ("arm",)),
    "confusion": Variable(np.int64, "steps with each true class and answer", ("class", "answer")),
}
CURVE_VARIABLES = ("regret", "action_regret", "labels", "reward")

# Assembling and writing a result holds this many copies of it.
_COPIES = 3


@dataclasses.dataclass(frozen=True)
class Block:
    """One policy in one environment, whose name is "" if it is the only one.

    `axes` has those that the block runs over, in the layout's order, each with the keys that lead
    to its parameter, such as `["policy", "base", "delta"]`. A cell is a flat index into them.
    """

    policy: str
    env: str
    axes: dict[str, list[str]]
    variables: list[str]

    @property
    def curve_variables(self) -> list[str]:
        return [name for name in CURVE_VARIABLES if name in self.variables]

    @property
    def title(self) -> str:
        return f"policies.{self.policy}" + (f" in env.{self.env}" if self.env else "")


@dataclasses.dataclass(frozen=True)
class Placement:
    """Where a stored block lies in a grown sweep, and its values' positions on each new axis."""

    block: int
    positions: dict[str, list[int]]

    @property
    def keeps_order(self) -> bool:
        return all(places == sorted(places) for places in self.positions.values())

    def map_cells(self, cells: np.ndarray, layout: "ResultLayout") -> np.ndarray:
        """The new indices of some old cells. `positions` is in the order of the old axes."""
        if not self.positions:
            return cells
        old = np.unravel_index(cells, [len(places) for places in self.positions.values()])
        new = {name: np.take(self.positions[name], old[i]) for i, name in enumerate(self.positions)}
        block = layout.blocks[self.block]
        return np.asarray(np.ravel_multi_index([new[n] for n in block.axes], layout.shape(block)))


@dataclasses.dataclass(frozen=True)
class ResultLayout:
    """The dimensions and coordinates of a result.

    Blocks are ordered by policy, then environment. If environments are named, `env` is the first
    of `axes`. `fixed` holds the horizon and the cost, unless they are axes. `coords` labels the
    dimensions that only some variables have, such as `source`. `arm_names` is by environment.
    `along` has the dimension and the values of each scalar key that moves together with others.
    """

    blocks: list[Block]
    axes: dict[str, list[int | float | bool | str]]
    fixed: dict[str, float]
    trials: int
    curve_points: int
    curve_spacing: str
    coords: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    arm_names: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    along: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def policies(self) -> list[str]:
        return list(dict.fromkeys(block.policy for block in self.blocks))

    @property
    def dims(self) -> tuple[str, ...]:
        return ("policy", *self.axes)

    def dims_of(self, policy: str) -> list[str]:
        """The dimensions that a policy runs over. Its results are repeated along the others."""
        blocks = [block for block in self.blocks if block.policy == policy]
        own = {name for block in blocks for name in [*block.axes, *["env"] * bool(block.env)]}
        return [name for name in self.axes if name in own]

    def has_same_cells(self, other: "ResultLayout") -> bool:
        def key(layout: ResultLayout) -> object:
            blocks = [(block.policy, block.axes) for block in layout.blocks]
            return layout.trials, list(layout.axes.items()), blocks

        return key(self) == key(other)

    @property
    def horizons(self) -> tuple[str | None, list[int]]:
        """The dimension along which the horizon varies, if any, and its values."""
        if "horizon" in self.fixed:
            return None, [int(self.fixed["horizon"])]
        return self.along.get("horizon") or ("horizon", cast(list[int], self.axes["horizon"]))

    @property
    def points(self) -> int:
        return min(self.curve_points, max(self.horizons[1]))

    def shape(self, block: Block) -> tuple[int, ...]:
        return tuple(len(self.axes[name]) for name in block.axes)

    def steps(self, horizon: int) -> np.ndarray:
        """The steps at which curves are kept. A horizon with too few repeats its last one."""
        counts = np.arange(1, self.points + 1)
        if self.curve_spacing == "log":
            spread = np.rint(np.geomspace(horizon, 1, self.points)[::-1]).astype(np.int64)
        else:
            spread = -(-counts * horizon // self.points)
        return np.minimum(np.maximum(spread, counts), horizon)

    def check_fits_in_memory(self, per_trial: int) -> None:
        """Refuse a result that is too large, given the bytes of one trial's variables."""
        cells = len(self.policies) * math.prod(map(len, self.axes.values()))
        per_curve = 16 * self.points * (_COPIES + self.trials.bit_count())  # unpaired subtrees
        needed = cells * (_COPIES * self.trials * per_trial + len(CURVE_VARIABLES) * per_curve)
        if needed > (available := psutil.virtual_memory().available):
            raise InputError(
                f"trials = {self.trials:,} in each of {cells:,} cells needs {needed / 1e9:,.1f} GB "
                f"of memory for the result, and {available / 1e9:,.1f} GB is free; lower trials "
                "or curve_points, or split the grid"
            )
