"""A plot of an agent's report."""

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bwcro_jax.errors import InputError
from bwcro_jax.plots.canvas import escape_text, setup_axes


def estimates(report: pd.DataFrame, /, ax: Axes | None = None) -> Axes:
    """The arms of `Agent.report()`, best first, with their intervals and chances of being best.

    >>> import bwcro_jax as bw
    >>> voi = bw.policies.VoI(pilot_labels=[20, 20], pilot_rewards=[9, 15])
    >>> ax = bw.plots.estimates(bw.Agent(voi, bw.Problem(arms=2), horizon=50, cost=1).report())
    """
    if not isinstance(report, pd.DataFrame) or not {"low", "p_best", "spent"} <= set(report):
        raise InputError("this plot takes the frame that `Agent.report()` returns")
    rows, places = report.sort_values("estimate"), range(len(report))
    ax = setup_axes(xr.Dataset(), ax, "mean reward, with a 95% interval", "")
    ax.errorbar(rows.estimate, places, xerr=abs(rows[["low", "high"]].T - rows.estimate), fmt="ko")
    ax.set_yticks(places, [escape_text(str(name)) for name in rows.index])
    notes = [f"{row.p_best:.0%} best, n = {row.labels:,}" for row in rows.itertuples()]
    ax.secondary_yaxis("right").set_ticks(places, notes, fontsize="small")
    ax.set_title(f"{rows.labels.sum():,} labels, {rows.spent.sum():,.6g} spent", fontsize="medium")
    return ax
