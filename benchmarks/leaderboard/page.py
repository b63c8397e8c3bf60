"""The leaderboard's building blocks: sweeps, estimates, Markdown tables and checks."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import bwcro_jax as bw
from bwcro_jax.stats.intervals import mean_interval

NONE = "–"


class Estimate(NamedTuple):
    """A mean, and half of its 95% interval."""

    mean: float
    margin: float

    @classmethod
    def of(cls, values: xr.DataArray) -> "Estimate":
        found = mean_interval(values, 0.95)
        return cls(float(found["mean"]), float(found["high"] - found["mean"]))

    def __str__(self) -> str:
        decimals = (
            min(max(1 - math.floor(math.log10(self.margin)), 0), 3) if self.margin > 1e-6 else 0
        )
        return f"{self.mean:z,.{decimals}f} ± {self.margin:,.{decimals}f}"

    def at_most(self, bound: float) -> str:
        """The verdict, which is open while the interval holds the bound."""
        if self.mean + self.margin <= bound:
            return "met"
        return "**missed**" if self.mean - self.margin > bound else "**undecided**"


class Check(NamedTuple):
    target: str
    measured: str
    verdict: str


class Section(NamedTuple):
    text: str
    checks: Sequence[Check] = ()


def sweep(env: Any, policies: Mapping[str, Any], **keys: Any) -> xr.Dataset:
    """Every sweep has the default seed, so a trial's draws are the same in all of them."""
    return bw.run(env=env, policies=policies, curve_points=1, **keys)


def joined(runs: Iterable[xr.Dataset]) -> xr.Dataset:
    """The policies of several sweeps. Cells and trials that one did not run are NaN."""
    return xr.concat([results[["regret", "labels"]] for results in runs], "policy", join="outer")


def ratio(ours: xr.Dataset, theirs: xr.Dataset) -> Estimate:
    """The geometric mean, over cells, of the ratio of mean regrets. Its interval is paired."""
    a, b = ours.regret.mean("trial"), theirs.regret.mean("trial")
    found = float(np.exp(np.log((a / b).values).mean()))
    pull = (ours.regret / a - theirs.regret / b).mean(a.dims)
    return Estimate(found, found * Estimate.of(pull).margin)


def by_cost(results: xr.Dataset) -> dict[str, xr.Dataset]:
    return {f"c = {cost:g}": results.sel(cost=cost) for cost in results.cost.values}


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def board(cells: Mapping[str, xr.Dataset], optima: Mapping[str, float] | None = None) -> str:
    """A row for each policy, with its regret, labels and any ratio to the optimum in each cell."""
    optima = optima or {}
    policies = next(iter(cells.values())).policy.values.tolist()
    header, rows = ["policy"], [[policy] for policy in policies]
    for title, cell in cells.items():
        columns = [f"regret, {title}", "labels", *(["× optimum"] if title in optima else [])]
        header += columns
        lowest = float(cell.regret.mean("trial").min())
        for policy, row in zip(policies, rows, strict=True):
            own = cell.sel(policy=policy)
            if not own.regret.count():
                row += [NONE] * len(columns)
                continue
            regret, labels = Estimate.of(own.regret), float(own.labels.mean())
            row.append(f"**{regret}**" if math.isclose(regret.mean, lowest) else str(regret))
            row.append(f"{labels:,.{1 if labels < 100 else 0}f}")
            if title in optima:
                row.append(f"{regret.mean / optima[title]:.2f}")
    return table(header, rows)


def with_section(page: str, section: str) -> str:
    """The page, with this section in place of the one that has its title, or else at the end."""
    parts = [part.strip() for part in re.split(r"(?m)^(?=## )", page)] + [section]
    return paragraphs(*{part.partition("\n")[0]: part for part in parts}.values()) + "\n"


def paragraphs(*parts: str) -> str:
    return "\n\n".join(parts)
