"""Regret as stacked bars: what labels cost, and what wrong actions cost."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from bwcro_jax.plots import canvas, legends
from bwcro_jax.plots.style import Styles, looks_for, shaded
from bwcro_jax.stats.intervals import mean_interval
from bwcro_jax.stats.selection import Selection, checked_variable, policies_of, trial_values

_HATCH = "////"


def regret_split(
    results: xr.Dataset,
    /,
    *,
    per_step: bool = False,
    confidence: float = 0.95,
    styles: Styles | None = None,
    ax: Axes | None = None,
    **at: Selection,
) -> Axes:
    """Each policy's regret in one cell, split into the cost of labels and of wrong actions.

    The whisker is the total's interval. The options are those of `over_time`.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> [text.get_text() for text in bw.plots.regret_split(results, gap=0.1).get_yticklabels()]
    ['ucb', 'wiw']
    """
    cell, _ = canvas.cell_of(results, at, "regret")
    total, actions = (
        mean_interval(trial_values(cell, checked_variable(cell, name), per_step), confidence)
        for name in ("regret", "action_regret")
    )
    fees = (total["mean"] - actions["mean"]).values
    looks, policies = looks_for(cell, styles), policies_of(cell)
    rows, fills = np.arange(len(policies)), [looks[policy].fill for policy in policies]
    ax = canvas.axes_for(cell, ax, canvas.caption("regret", per_step), "")
    ax.barh(rows, fees, 0.62, color=fills, edgecolor=fills, linewidth=0.8)
    wrong, pale = actions["mean"].values, [shaded(fill, 0.8) for fill in fills]
    ax.barh(rows, wrong, 0.62, fees, color=pale, edgecolor=fills, linewidth=0.8, hatch=_HATCH)
    ax.hlines(rows, total["low"].values, total["high"].values, color="black", linewidth=1.3)
    for row, mean, end in zip(rows, total["mean"].values, total["high"].values, strict=True):
        text = canvas.tick_text(mean) if np.isfinite(mean) else "not finished"
        place = (np.nanmax([0, mean, end]), row)
        ax.annotate(text, place, (4, 0), textcoords="offset points", va="center", size="small")
    ax.set_yticks(rows, [looks[policy].keywords(policy)["label"] for policy in policies])
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    # The right-hand side is left free for the totals.
    ax.set_xlim(0, 1.14 * np.nanmax([0, *total["mean"].values, *total["high"].values]) or 1)
    ax.grid(axis="x", color="0.9", linewidth=0.6)
    canvas.spaced_ticks(ax.xaxis)
    parts = [
        Patch(facecolor="0.4", edgecolor="0.4", label="cost of labels"),
        Patch(facecolor="0.9", edgecolor="0.4", hatch=_HATCH, label="wrong actions"),
    ]
    legends.under_axes(ax, parts)
    return ax
