"""A line and a band for each policy, against time or against an axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bwcro_jax.plots import bands, canvas, legends
from bwcro_jax.plots.style import Style, Styles, looks_for
from bwcro_jax.stats.selection import Selection, policies_of

_MOST_MARKERS = 12
_LOG_RATIO = 30


def _wants_log_y(means: np.ndarray, log_x: bool) -> bool:
    """Whether a linear scale would flatten a power law, or the lowest policy's line."""
    means = means[np.isfinite(means).any(axis=1)]
    if not means.size or np.nanmin(means) <= 0:
        return False
    lowest = np.nanmin(means) if log_x else np.nanmax(means, axis=1).min()
    return bool(np.nanmax(means) > _LOG_RATIO * lowest)


def _draw(
    ax: Axes,
    policies: list[str],
    looks: dict[str, Style],
    x: np.ndarray,
    band: bands.Band,
    joined: bool,
) -> None:
    stride = -(-len(x) // _MOST_MARKERS)
    for row, policy in enumerate(policies):
        mean, low, high = band.centre[row], band.low[row], band.high[row]
        line = looks[policy].keywords(policy)
        if joined and np.isfinite(mean).sum() > 1:
            # Staggered markers keep lines that coincide visible. Gaps leave points without a line.
            if np.isfinite(mean[:-1][np.isfinite(mean[1:])]).all():
                line.setdefault("markevery", (row * stride // len(policies), stride))
            ax.fill_between(x, low, high, color=line["color"], alpha=0.2, linewidth=0)
            ax.plot(x, mean, **line)
        else:
            line["linestyle"] = "none"
            places = x if joined else x + 0.5 * ((row + 0.5) / len(policies) - 0.5)
            ax.vlines(places, low, high, color=line["color"], linewidth=1.2)
            ax.plot(places, mean, **line)
    ax.grid(color="0.9", linewidth=0.6)


def _scale(
    ax: Axes, x: np.ndarray, means: np.ndarray, log_x: bool | None, log_y: bool | None
) -> None:
    log_x = canvas.is_geometric(x) if log_x is None else log_x
    if log_x and x.min() == 0 < x.max():
        ax.set_xscale("symlog", linthresh=x[x > 0].min(), linscale=0.5)
    elif log_x:
        ax.set_xscale("log")
    else:
        canvas.spaced_ticks(ax.xaxis, whole=x.dtype.kind == "i")
    if _wants_log_y(means, log_x) if log_y is None else log_y:
        ax.set_yscale("log", nonpositive="clip")
    else:
        canvas.group_thousands(ax.yaxis)


def _has_room_for_ticks(ax: Axes, x: np.ndarray) -> bool:
    """Whether each of an axis's values can have a tick of its own."""
    places = ax.xaxis.get_transform().transform(x.astype(float))
    widest = max(len(canvas.tick_text(value)) for value in x.tolist())
    return (
        len(x) < 2 or np.diff(places).min() / np.ptp(places) > (widest + 1) / canvas.DIGITS_ACROSS
    )


def over_time(
    results: xr.Dataset,
    /,
    variable: str | None = None,
    *,
    per_step: bool = False,
    confidence: float = 0.95,
    quantiles: Sequence[float] | None = None,
    log_x: bool | None = None,
    log_y: bool | None = None,
    styles: Styles | None = None,
    ax: Axes | None = None,
    **at: Selection,
) -> Axes:
    """A variable's running total against the step t, in one cell of the grid.

    Args:
        variable: regret, action_regret, labels or reward; by default regret, or reward in a replay.
        per_step: draw the total divided by t.
        quantiles: such as `(0.1, 0.9)`, to draw the median and this band of the trials, in place
            of the mean and its interval. Over time, it needs `keep = ["trial_curves"]` in the spec.
        log_x, log_y: by default chosen from the values.
        styles: by policy name, a colour or matplotlib's keywords for a line, `label` included.
        at: the cell, such as `gap=0.1`, and optionally `policy=[...]`.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> bw.plots.over_time(results, per_step=True, gap=0.5).get_ylabel()
    'regret per step'
    """
    cell, variable = canvas.cell_of(results, at, variable)
    steps, band = bands.over_time(cell, variable, per_step, confidence, quantiles)
    looks = looks_for(cell, styles)
    ax = canvas.axes_for(cell, ax, "step t", canvas.caption(variable, per_step))
    _draw(ax, policies_of(cell), looks, steps, band, joined=True)
    _scale(ax, steps, band.centre, log_x, log_y)
    legends.under_axes(ax, title=band.meaning)
    return ax


def against(
    results: xr.Dataset,
    axis: str,
    /,
    variable: str | None = None,
    *,
    per_step: bool = False,
    confidence: float = 0.95,
    quantiles: Sequence[float] | None = None,
    log_x: bool | None = None,
    log_y: bool | None = None,
    styles: Styles | None = None,
    ax: Axes | None = None,
    **at: Selection,
) -> Axes:
    """Any per-trial variable's mean against one axis. The options are those of `over_time`.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> bw.plots.against(results, "gap", "ended_on_best").get_xlabel()
    'gap Δ'
    """
    cell, variable = canvas.cell_of(results, at, variable, [axis])
    band = bands.along(cell, axis, variable, per_step, confidence, quantiles)
    looks, numeric = looks_for(cell, styles), cell[axis].dtype.kind in "iuf"
    x = cell[axis].values if numeric else np.arange(cell.sizes[axis])
    ax = canvas.axes_for(cell, ax, canvas.caption(axis), canvas.caption(variable, per_step))
    _draw(ax, policies_of(cell), looks, x, band, joined=numeric)
    if log_x is None:
        log_x = canvas.is_geometric(x[x != 0])
    _scale(ax, x, band.centre, log_x and numeric, log_y)
    if not numeric:
        canvas.named_ticks(ax, x.tolist(), cell[axis].values.tolist())
        ax.set_xlim(-0.5, len(x) - 0.5)
    elif _has_room_for_ticks(ax, x):
        ax.set_xticks(x, map(canvas.tick_text, x.tolist()))
        ax.set_xticks([], minor=True)
    legends.under_axes(ax, title=band.meaning)
    return ax


def labels(
    results: xr.Dataset, axis: str | None = None, /, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """Labels bought, against an axis or else over time. The options are those of `over_time`.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> bw.plots.labels(results, "gap").get_ylabel(), bw.plots.labels(results, gap=0.1).get_xlabel()
    ('labels bought', 'step t')
    """
    if axis is None:
        return over_time(results, "labels", ax=ax, **options)
    return against(results, axis, "labels", ax=ax, **options)
