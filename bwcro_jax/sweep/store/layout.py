"""The shape of a result: its policies, axes and variables. Reading shards needs nothing else."""

import dataclasses
import math
from typing import Any

import numpy as np
import psutil

from bwcro_jax.errors import InputError

# Each per-trial variable's dtype and meaning.
VARIABLES: dict[str, tuple[type, str]] = {
    "regret": (np.float64, "regret, label costs included"),
    "action_regret": (np.float64, "regret from wrong actions"),
    "labels": (np.int64, "labels bought"),
    "reward": (np.float64, "reward net of label costs"),
    "ended_on_best": (np.bool_, "whether the last action was a best arm"),
    "steps": (np.int64, "steps that the log allowed"),
    "events": (np.int64, "events read from the log"),
}
CURVED = ("regret", "action_regret", "labels", "reward")

# Assembling and writing a result holds this many copies of it.
_COPIES = 3


@dataclasses.dataclass(frozen=True)
class Layout:
    """`policies` maps each name to the axes that the policy runs over, in the order of `axes`.

    `fixed` holds the horizon and the cost, unless they are axes.
    """

    policies: dict[str, list[str]]
    axes: dict[str, list[Any]]
    fixed: dict[str, Any]
    variables: list[str]
    trials: int
    curve_points: int
    curve_spacing: str

    @property
    def curved(self) -> list[str]:
        return [name for name in CURVED if name in self.variables]

    @property
    def horizons(self) -> list[int]:
        return self.axes.get("horizon") or [self.fixed["horizon"]]

    @property
    def points(self) -> int:
        return min(self.curve_points, max(self.horizons))

    def grid_shape(self, policy: str) -> tuple[int, ...]:
        return tuple(len(self.axes[name]) for name in self.policies[policy])

    def steps(self, horizon: int) -> np.ndarray:
        """The steps at which curves are kept. A horizon with too few repeats its last one."""
        counts = np.arange(1, self.points + 1)
        if self.curve_spacing == "log":
            spread = np.rint(np.geomspace(horizon, 1, self.points)[::-1]).astype(np.int64)
        else:
            spread = -(-counts * horizon // self.points)
        return np.minimum(np.maximum(spread, counts), horizon)

    def check_fits_in_memory(self) -> None:
        cells = len(self.policies) * math.prod(map(len, self.axes.values()))
        per_trial = sum(np.dtype(VARIABLES[name][0]).itemsize for name in self.variables)
        needed = _COPIES * cells * (self.trials * per_trial + self.points * len(self.curved) * 16)
        if needed > (available := psutil.virtual_memory().available):
            raise InputError(
                f"trials = {self.trials:,} in each of {cells:,} cells needs {needed / 1e9:,.1f} GB "
                f"of memory for the result, and {available / 1e9:,.1f} GB is free; lower trials "
                "or curve_points, or split the grid"
            )
