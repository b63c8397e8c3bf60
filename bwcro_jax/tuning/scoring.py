"""Scores candidates by sweeps, which load the data and trace the user's code only once."""

import contextlib
import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from bwcro_jax.spec.components import AnyPolicy
from bwcro_jax.spec.keys import make_spec
from bwcro_jax.sweep.executors import Executor, connect
from bwcro_jax.sweep.grid import Grid
from bwcro_jax.sweep.run import local_executor, run_unfinished
from bwcro_jax.sweep.store.assembly import ResultBuilder
from bwcro_jax.tuning.space import CANDIDATE


def loss_of(results: xr.Dataset) -> xr.DataArray:
    """Regret, or less reward under replay."""
    return (
        results["regret"].fillna(-results["reward"]) if "regret" in results else -results["reward"]
    )


def in_units_of(values: xr.DataArray, typical: xr.DataArray) -> xr.DataArray:
    """So that a cell with a long horizon or a high cost counts no more than another."""
    return values / abs(typical).where(typical != 0, 1)


class Scorer(contextlib.ExitStack):
    """Runs populations under a spec's other keys, each on trials that no other has had.

    `history` has the regret of each population's median candidate, averaged over the cells.
    """

    def __init__(
        self,
        table: Mapping[str, object],
        folder: Path,
        policy: AnyPolicy,
        workers: int | None,
        scheduler: object,
    ) -> None:
        super().__init__()
        self._keys = {**table, "curve_points": 1}
        self._folder, self._workers, self._scheduler = folder, workers, scheduler
        self._executor: Executor | None = None
        # With all the user's keys, so that what would stop the last sweep is refused now.
        self.grid = Grid(make_spec({**table, "policies": {"tuned": policy}}, folder))
        # Far from the spec's own seed, and from the next few, which a user may well try.
        self._seeds = itertools.count(self.grid.spec.seed + 2**31)
        self.history: list[float] = []

    def losses(self, population: AnyPolicy, trials: int) -> np.ndarray:
        """Each candidate's loss, relative to the median candidate's and averaged over the cells."""
        keys = {
            "policies": {"tuned": population},
            "trials": trials,
            "seed": next(self._seeds) % 2**32,
        }
        grid = Grid(make_spec(self._keys | keys, self._folder), like=self.grid)
        if self._executor is None:  # whose device depends on the size of a population
            remote = self._scheduler is not None
            self._executor = (
                connect(self._scheduler) if remote else local_executor(grid, self._workers)
            )
            self.callback(self._executor.close)
        builder = ResultBuilder(grid.layout)
        run_unfinished(grid, builder, self._executor, None, lambda steps: None)
        means = loss_of(builder.dataset({})).mean("trial")
        typical = means.median(CANDIDATE)
        self.history.append(float(typical.mean()))
        return in_units_of(means, typical).mean(typical.dims).to_numpy()
