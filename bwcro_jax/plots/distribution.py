"""How a variable is distributed over trials, in one cell."""

import numpy as np
import scipy
import xarray as xr
from matplotlib import ticker
from matplotlib.axes import Axes

from bwcro_jax.plots import canvas, legends
from bwcro_jax.plots.style import Styles, looks_for
from bwcro_jax.stats.selection import Selection, policies_of, trial_values

_MOST_CORNERS = 1000
_MARKERS = 5
_LOG_RATIO = 30


def distribution(
    results: xr.Dataset,
    /,
    variable: str | None = None,
    *,
    per_step: bool = False,
    log_x: bool | None = None,
    styles: Styles | None = None,
    ax: Axes | None = None,
    **at: Selection,
) -> Axes:
    """The share of trials whose final value is at most x, which shows the tail that a mean hides.

    The options are those of `over_time`.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> bw.plots.distribution(results, gap=0.1).get_ylabel()
    'share of trials'
    """
    cell, variable = canvas.cell_of(results, at, variable)
    values = (
        trial_values(cell, variable, per_step).transpose("policy", "trial").values.astype(float)
    )
    looks, policies = looks_for(cell, styles), policies_of(cell)
    ax = canvas.axes_for(cell, ax, canvas.caption(variable, per_step), "share of trials")
    for row, (policy, sample) in enumerate(zip(policies, values, strict=True)):
        x, share, marked = np.empty(0), np.empty(0), []
        if (sample := sample[np.isfinite(sample)]).size:
            found = scipy.stats.ecdf(sample).cdf
            # Thinned evenly in both directions, so that a rare outlier keeps its own corner.
            places = found.quantiles - found.quantiles[0], found.probabilities
            cells = sum(np.floor(_MOST_CORNERS * part / (part[-1] or 1)) for part in places)
            kept = np.diff(cells, prepend=-1) > 0
            x = np.r_[found.quantiles[0], found.quantiles[kept]]
            share = np.r_[0, found.probabilities[kept]]
            heights = (np.arange(_MARKERS) + (row + 0.5) / len(policies)) / _MARKERS
            marked = np.unique(np.searchsorted(share, heights)).tolist()
        (line,) = ax.step(x, share, where="post", markevery=marked)
        line.set(**looks[policy].keywords(policy))
    if log_x is None:
        finished = values[np.isfinite(values)]
        log_x = bool(finished.size and 0 < _LOG_RATIO * finished.min() < finished.max())
    if log_x:
        ax.set_xscale("log")
    else:
        canvas.spaced_ticks(ax.xaxis)
    ax.set_ylim(0, 1.03)
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    ax.grid(color="0.9", linewidth=0.6)
    legends.under_axes(ax)
    return ax
