"""Joins shards into the result's Dataset."""

import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bwcro_jax.sweep.store.layout import VARIABLES, Layout


class Shard(NamedTuple):
    """Consecutive trials in some cells of one policy's grid.

    Each of `values` is `[cells, trials]`. The curves' means over those trials, and their sums of
    squared deviations, are `[cells, variables, points]`.
    """

    policy: str
    cells: np.ndarray
    first_trial: int
    values: dict[str, np.ndarray]
    curve_means: np.ndarray
    curve_squares: np.ndarray

    @property
    def trials(self) -> slice:
        return slice(self.first_trial, self.first_trial + self.values["labels"].shape[1])


class Assembly:
    """A result in the making. Each policy's arrays have one row per cell of its own grid."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        cells = {policy: math.prod(layout.grid_shape(policy)) for policy in layout.policies}

        def per_policy(dtype: Any, *shape: int) -> dict[str, np.ndarray]:
            return {policy: np.zeros((count, *shape), dtype) for policy, count in cells.items()}

        self.finished = per_policy(bool, layout.trials)
        self._values = {v: per_policy(VARIABLES[v][0], layout.trials) for v in layout.variables}
        self._counts = per_policy(float, 1, 1)
        self._means = per_policy(float, len(layout.curved), layout.points)
        self._squares = per_policy(float, len(layout.curved), layout.points)

    @property
    def finished_fraction(self) -> float:
        masks = self.finished.values()
        return sum(int(mask.sum()) for mask in masks) / sum(mask.size for mask in masks)

    def add(self, shard: Shard) -> None:
        policy, cells, trials = shard.policy, shard.cells, shard.trials
        # A copy of a shard, or one from a later run with more trials that a reader chanced on.
        if trials.stop > self.layout.trials or self.finished[policy][cells, trials].any():
            return
        self.finished[policy][cells, trials] = True
        for name, values in shard.values.items():
            self._values[name][policy][cells, trials] = values
        # The pairwise merge of two samples' moments.
        before, added = self._counts[policy][cells], trials.stop - trials.start
        shift = shard.curve_means - self._means[policy][cells]
        self._counts[policy][cells] += added
        self._means[policy][cells] += shift * (added / (before + added))
        between = shift * shift * (before * added / (before + added))
        self._squares[policy][cells] += shard.curve_squares + between

    def _joined(self, rows: dict[str, np.ndarray]) -> np.ndarray:
        """`[policy, *axes, last]`. A policy is repeated along the axes that it does not have."""
        axes = self.layout.axes
        full = (*map(len, axes.values()), next(iter(rows.values())).shape[-1])

        def spread(policy: str) -> np.ndarray:
            own = self.layout.policies[policy]
            shape = [len(values) if name in own else 1 for name, values in axes.items()]
            return np.broadcast_to(rows[policy].reshape(*shape, -1), full)

        return np.stack([spread(policy) for policy in rows])

    def _curves(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """One variable's mean and standard error, which are NaN below one and two trials."""
        means, errors = {}, {}
        for policy, counts in self._counts.items():
            count = counts[:, 0]
            means[policy] = np.where(count > 0, self._means[policy][:, position], np.nan)
            pairs = np.where(count > 1, count * (count - 1), np.nan)
            errors[policy] = np.sqrt(self._squares[policy][:, position] / pairs)
        return self._joined(means), self._joined(errors)

    def dataset(self, attrs: dict[str, Any]) -> xr.Dataset:
        """The result. Trials that have not finished are NaN."""
        layout, fraction = self.layout, self.finished_fraction
        dims = ("policy", *layout.axes)
        variables: dict[str, Any] = {}
        for name in layout.variables:
            values = self._joined(self._values[name])
            if fraction < 1:
                values = np.where(self._joined(self.finished), values, np.nan)
            variables[name] = ((*dims, "trial"), values, {"long_name": VARIABLES[name][1]})
        for position, name in enumerate(layout.curved):
            mean, error = self._curves(position)
            meaning = f"{VARIABLES[name][1]}, up to each step"
            variables[f"{name}_curve"] = ((*dims, "point"), mean, {"long_name": f"mean {meaning}"})
            described = {"long_name": f"standard error of {meaning}"}
            variables[f"{name}_curve_se"] = ((*dims, "point"), error, described)
        steps = np.array([layout.steps(horizon) for horizon in layout.horizons])
        coords = {
            "policy": np.array(list(layout.policies), object),
            **layout.axes,
            **layout.fixed,
            "trial": np.arange(layout.trials),
            "step": (("horizon", "point"), steps)
            if "horizon" in layout.axes
            else ("point", steps[0]),
        }
        return xr.Dataset(variables, coords, attrs | {"finished": fraction})
