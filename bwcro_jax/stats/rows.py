"""The rows of a table: one for each setting that was run."""

import numpy as np
import pandas as pd
import xarray as xr

from bwcro_jax.stats.selection import axes_of, lacked_axes


class Rows:
    """A result's settings, without the repeats along axes that only other policies have.

    `places` has each row's position along each dimension, or −1 along one that it lacks. `of_entry`
    is the row of each entry of the whole grid. The repeats along the axis `repeat` are kept, or if
    it is `policy` or `env`, those of every policy or environment. Unless `distinct`, all are.
    """

    def __init__(
        self, results: xr.Dataset, *variables: str, repeat: str | None = None, distinct: bool = True
    ) -> None:
        self.results, self.dims = results, ["policy", *axes_of(results, *variables)]
        shape = [results.sizes[dim] for dim in self.dims]
        grid = pd.DataFrame(np.indices(shape).reshape(len(shape), -1).T, columns=self.dims)
        self.own = []  # the axes that only some policies have
        for (owner, axis), names in lacked_axes(results).items() if distinct else ():
            lacks = np.isin(np.atleast_1d(results.get(owner, "")), names)
            if axis in grid and lacks.any() and repeat not in (owner, axis):
                grid[axis] = np.where(lacks[grid.get(owner, 0)], -1, grid[axis])
                self.own += [axis] if owner == "policy" else []
        self.places, self.of_entry = grid.drop_duplicates(), _number(grid)

    def take(self, values: xr.DataArray) -> xr.DataArray:
        """Per-trial values as `[row, trial]`."""
        sizes = {dim: self.results.sizes[dim] for dim in (*self.dims, "trial")}
        flat = values.variable.set_dims(sizes).values.reshape(-1, sizes["trial"])
        return xr.DataArray(flat[self.places.index], dims=("row", "trial"), name=values.name)

    def index(self, places: pd.DataFrame | None = None) -> pd.Index:
        """The coordinates of these or other places, with NaN for −1, less axes that none has."""
        places = self.places if places is None else places
        levels, codes, dims = [], [], [dim for dim in places.columns if places[dim].max() != -1]
        for dim in dims:
            code, level = self.results.get_index("policy" if dim == "versus" else dim).factorize()
            codes.append(np.append(code, -1)[places[dim]])
            levels.append(level.astype(object) if -1 in codes[-1] else level)  # integers stay so
        index = pd.MultiIndex(levels, codes, names=dims)  # type: ignore[arg-type]
        return index.remove_unused_levels() if len(dims) > 1 else index.get_level_values(0)

    def cells(self, keys: pd.DataFrame) -> np.ndarray:
        """Number the cell of each row of `keys`: its values of the axes that all policies have."""
        return _number(keys.drop(columns=["versus", *self.own], errors="ignore").assign(policy=0))


def _number(keys: pd.DataFrame) -> np.ndarray:
    return keys.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()
