"""What a search found, and whether fresh trials bear it out."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

import xarray as xr

from bwcro_jax.atomic import write_atomically
from bwcro_jax.spec.components import AnyPolicy
from bwcro_jax.stats.intervals import Interval, mean_interval
from bwcro_jax.tuning.files import policy_text
from bwcro_jax.tuning.scoring import in_units_of, loss_of


def paired_gain(results: xr.Dataset, policy: str, baseline: str) -> Interval:
    """The share of the baseline's regret that a policy saves, averaged over the cells."""
    before, after = (loss_of(results).sel(policy=name) for name in (baseline, policy))
    shares = in_units_of(before - after, before.mean("trial"))
    return mean_interval(shares.mean([dim for dim in shares.dims if dim != "trial"]), 0.95)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Tuned:
    """The outcome of `bw.tune`. Printed, it is a short report.

    Attributes:
        policy: the best that the search found, which may be the start.
        values: its value for each key of `over`.
        results: a sweep of the policies "tuned" and "start", on trials that the search never saw.
        history: the regret of each generation's median candidate, averaged over the cells.
        interrupted: whether Ctrl-C ended the search early.
    """

    policy: AnyPolicy
    values: dict[str, Any]
    results: xr.Dataset
    history: list[float]
    interrupted: bool

    @functools.cached_property
    def _gains(self) -> Interval:
        return paired_gain(self.results, "tuned", "start")

    @property
    def gain(self) -> float:
        """The share of the start's regret saved on the fresh trials, averaged over the cells."""
        return float(self._gains["mean"])

    @property
    def gain_interval(self) -> tuple[float, float]:
        """The paired 95% interval of `gain`."""
        return float(self._gains["low"]), float(self._gains["high"])

    @property
    def improved(self) -> bool:
        """Whether that interval lies above 0."""
        return self.gain_interval[0] > 0

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy as a table of a spec, which `bw.load_policy` opens too."""
        write_atomically(Path(path), policy_text(self.policy).encode())

    def __repr__(self) -> str:
        variable = "regret" if "regret" in self.results else "reward"
        start, tuned = (self.results[variable].sel(policy=x).mean() for x in ("start", "tuned"))
        numbers = {key: x for key, x in self.values.items() if isinstance(x, float | int)}
        low, high = self.gain_interval
        lines = [
            *[f"Stopped after {len(self.history)} generations."] * self.interrupted,
            *(f"{key} = {number:.4g}" for key, number in numbers.items()),
            f"On {self.results.sizes['trial']:,} fresh trials the mean {variable} is "
            f"{float(tuned):,.2f}, and the start's is {float(start):,.2f}.",
            f"The gain is {self.gain:z.1%}, with a paired 95% interval of {low:z.1%} to "
            f"{high:z.1%}: {'it is better' if self.improved else 'that shows no gain'}.",
        ]
        return "\n".join(lines)
