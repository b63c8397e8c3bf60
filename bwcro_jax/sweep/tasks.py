"""One unit of work for an executor: a job, and its reduction to a shard."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bwcro_jax.engine.job import Job
from bwcro_jax.engine.lanes.interpreter import is_per_lane
from bwcro_jax.engine.ledger import Totals
from bwcro_jax.engine.runner import Progress, simulate
from bwcro_jax.errors import naming
from bwcro_jax.sweep.store.assembly import Shard


@dataclasses.dataclass(frozen=True)
class Task:
    """A job, with its place in the result and the variables wanted from it."""

    job: Job
    policy: str
    cells: np.ndarray
    costs: np.ndarray
    variables: list[str]
    curved: list[str]
    steps: np.ndarray

    def with_data(self, replace: Callable[[Any], Any]) -> "Task":
        """The task with each array that its lanes share, such as a data set, replaced."""
        setting = jax.tree.map(
            lambda leaf: leaf if is_per_lane(leaf) or not np.ndim(leaf) else replace(leaf),
            self.job.setting,
            is_leaf=is_per_lane,
        )
        return dataclasses.replace(self, job=dataclasses.replace(self.job, setting=setting))

    def run(self, device: Any, progress: Progress) -> Shard:
        with naming(f"policies.{self.policy}"):
            totals = simulate(self.job, device, progress)
        values, moments = self._per_trial(totals), self._curve_moments(totals)
        return Shard(self.policy, self.cells, self.job.trials.start, values, *moments)

    def _per_trial(self, totals: Totals) -> dict[str, np.ndarray]:
        gap, mean, labels = totals.final
        values = _variables(gap, mean, labels, labels * self.costs.repeat(len(self.job.trials)))
        values |= {
            "ended_on_best": totals.last_gap == 0,
            "steps": totals.steps,
            "events": totals.events,
        }
        return {name: values[name].reshape(self.job.cells, -1) for name in self.variables}

    def _curve_moments(self, totals: Totals) -> np.ndarray:
        """Means and sums of squared deviations, as `[2, cells, variables, points]`."""
        marks, by_cell = self.job.marks, (self.job.cells, len(self.job.trials))
        gap, mean, labels = (curve.reshape(-1, *by_cell) for curve in totals.curves)
        labels = labels.astype(gap.dtype)
        curves = _variables(gap, mean, labels, labels * self.costs[:, None].astype(gap.dtype))
        moments = np.array([_moments(curves[name]) for name in self.curved])
        if totals.steps is not None:  # a curve ends where the first of its trials ran out of events
            moments[..., marks[:, None] > totals.steps.reshape(by_cell).min(axis=1)] = np.nan
        return moments[:, :, np.searchsorted(marks, self.steps)].transpose(1, 3, 0, 2)


def _variables(gap: Any, mean: Any, labels: Any, fees: Any) -> dict[str, Any]:
    return {"regret": gap + fees, "action_regret": gap, "labels": labels, "reward": mean - fees}


def _moments(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = curves.mean(axis=-1, dtype=np.float64)
    deviations = curves - mean.astype(curves.dtype)[..., None]
    return mean, np.einsum("...i,...i->...", deviations, deviations)
