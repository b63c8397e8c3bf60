"""The host's accounts of a job: its totals, with the steps that committed trials were spared."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from bwcro_jax.engine.chunks import Chunk, Running
from bwcro_jax.engine.job import Job
from bwcro_jax.errors import InputError

Arrays = dict[str, np.ndarray]


def on_host(arrays: Mapping[str, ArrayLike], lanes: int) -> Arrays:
    """Without the lanes that only fill the last vector."""
    return {name: np.asarray(array)[..., :lanes] for name, array in arrays.items()}


class Totals(NamedTuple):
    """Each trial's quantities, as `Tally` names them, and its policy's metrics. Lanes are last."""

    quantities: Arrays
    metrics: Arrays
    engine: str


class Ledger:
    """The kernel adds up the steps that it runs. This adds the rest, in float64.

    Until a sleeping trial `wakes`, its total at step t is `base + t·rate`.
    """

    def __init__(self, job: Job) -> None:
        self.job, self.horizon = job, int(job.setting.horizon)
        self.wakes = np.zeros(job.lanes, np.int64)
        self._spared = {name: np.zeros(job.lanes) for name in ("gap", "mean")}
        self._rates = {name: np.zeros(job.lanes) for name in self._spared}
        self._bases: Arrays = {}
        self._actions = np.zeros(job.lanes, np.int32)
        self._spared_pulls: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def at_marks(self, marks: np.ndarray, awake: np.ndarray, stepped: Arrays) -> Arrays:
        """`[marks, lanes]` totals, given those that the kernel took of the awake lanes."""
        if not self._bases:
            return stepped
        totals = {}
        for name, base in self._bases.items():
            totals[name] = base + marks[:, None] * self._rates.get(name, 0.0)
            if len(awake):
                spared = self._spared[name][awake] if name in self._spared else 0.0
                totals[name][:, awake] = stepped[name] + spared
        return totals

    def commit(self, awake: np.ndarray, chunk: Chunk, done: int, reviews: np.ndarray) -> None:
        """Put committed trials to sleep, up to the last review that their commitment covers."""
        assert chunk.commitment is not None
        held = on_host(chunk.commitment._asdict(), len(awake))
        (rows,) = np.nonzero(held["until"] >= reviews[np.searchsorted(reviews, done, "right")])
        if not len(rows):
            return
        lanes, tally = awake[rows], chunk.running.tally
        wakes = reviews[np.searchsorted(reviews, held["until"][rows], "right") - 1]
        for name, total in (tally.sums | {"labels": tally.counts["labels"]}).items():
            base = self._bases.setdefault(name, np.zeros(self.job.lanes))
            base[lanes] = np.asarray(total)[rows]
            if name in self._rates:
                rate = self._rates[name][lanes] = held[name][rows].astype(np.float64)
                base[lanes] += self._spared[name][lanes] - done * rate
                self._spared[name][lanes] += (wakes - done) * rate
        self.wakes[lanes], self._actions[lanes] = wakes, held["action"][rows]
        if "pulls_by_arm" in tally.counts:
            self._spared_pulls.append((held["action"][rows], lanes, wakes - done))

    def close(self, running: Running) -> Arrays:
        """Every quantity, given each lane as it was after its last stepped step."""
        tally, asleep = running.tally, self.wakes == self.horizon
        totals: Arrays = {
            name: np.asarray(total, np.float64)
            + tally.residuals[name]
            + self._spared.get(name, 0.0)
            for name, total in tally.sums.items()
        }
        refuse_faults(self.job, np.arange(self.job.lanes), totals, running.trial.spoilt)
        totals |= {name: np.asarray(count, np.int64) for name, count in tally.counts.items()}
        for actions, lanes, steps in self._spared_pulls:
            totals["pulls_by_arm"][actions, lanes] += steps
        totals["last_action"] = np.where(asleep, self._actions, tally.last["action"])
        totals["last_gap"] = np.where(asleep, self._rates["gap"], tally.last["gap"])
        if running.steps is not None and running.trial.rounds is not None:
            totals["steps"] = np.asarray(running.steps, np.int64)
            totals["events"] = np.asarray(running.trial.rounds, np.int64)
        return totals


def refuse_faults(job: Job, lanes: np.ndarray, sums: Arrays, spoilt: ArrayLike) -> None:
    """Raise `InputError` for the first of these lanes whose trial went wrong."""
    faults = {
        "its state came to hold a NaN": np.asarray(spoilt),
        "it played an arm that does not exist (`obs.argmax` gives −1 if a score is NaN), or an "
        "arm's mean was NaN": np.isnan(sums["gap"]),
        "it bought from a source that does not exist": np.isnan(sums.get("fee", np.zeros(0))),
    }
    for fault, found in faults.items():
        for lane in lanes[np.flatnonzero(found[: len(lanes)])[:1]]:
            trial = job.trials[lane % len(job.trials)]
            raise InputError(f"in trial {trial} {fault}; `bw.trace(..., trial={trial})` shows when")
