"""Line plots against time, an axis or labels, with the mean's interval or with quantiles."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bwcro_jax.errors import InputError
from bwcro_jax.plots import canvas
from bwcro_jax.plots.canvas import Cell, Names
from bwcro_jax.plots.style import Styles
from bwcro_jax.stats import intervals, summary
from bwcro_jax.stats.selection import Selection, lacked_axes, select, variables_of

# `[centre, low, high]` by `[policy, x]`, and the legend's title if it is not a mean's interval.
Band = tuple[np.ndarray, str | None]

_MAX_MARKERS = 12
_BESIDE: dict[str, Any] = {"xytext": (5, 0), "textcoords": "offset points", "size": "x-small"}
_ROUNDING = 1e-4  # relative to the largest total, since a curve may be stored in float32


def _stack(*parts: xr.DataArray) -> np.ndarray:
    return np.stack([part.transpose("policy", ...) for part in parts])


def check_quantiles(quantiles: Sequence[float]) -> None:
    is_pair = np.shape(quantiles) == (2,) and np.asarray(quantiles).dtype.kind in "iuf"
    if not is_pair or not 0 <= quantiles[0] < quantiles[1] <= 1:
        raise InputError(f"quantiles = {quantiles!r}: should be a low and a high, as (0.1, 0.9)")


def _sample_band(
    cell: Cell, values: xr.DataArray, confidence: float, quantiles: Sequence[float] | None
) -> Band:
    """The mean over trials and its interval, or else the median and two `quantiles`."""
    if quantiles is not None:
        check_quantiles(quantiles)
        title = f"median, and {100 * quantiles[0]:g}% to {100 * quantiles[1]:g}% quantiles"
        levels = intervals.trial_quantiles(values - cell.baseline(values), (0.5, *quantiles))
        return _stack(*levels), title
    if cell.versus is None:
        ends = intervals.mean_interval(values, confidence)
    else:
        ends = intervals.difference_interval(values, cell.baseline(values), confidence)
    band = _stack(ends["mean"], ends["low"], ends["high"])
    band[1:, values["policy"] == cell.versus] = 0  # a proportion's interval always has width
    return band, None


def _band_over_time(
    cell: Cell, points: np.ndarray, confidence: float, quantiles: Sequence[float] | None
) -> Band:
    kept, variable = cell.data.isel(point=points), cell.variable
    if f"{variable}_curve" not in kept:
        curved = ", ".join(name for name in variables_of(kept) if f"{name}_curve" in kept)
        raise InputError(f"{variable} has no curve over time; these do: {curved or 'none'}")
    divisor, chosen = kept["step"] if cell.per_step else 1, kept[variable].notnull()
    by_trial = kept.get(f"{variable}_trial_curve")
    if quantiles is None and _stored_curve_matches(kept, variable):
        mean, se = (kept[f"{variable}_{part}"] / divisor for part in ("curve", "curve_se"))
        if cell.versus is None:
            ends = intervals.t_interval(mean, se, chosen.sum("trial"), confidence)
            return _stack(mean, ends["low"], ends["high"]), None
        if by_trial is None:  # two curves' own errors do not give that of their difference
            title = "no paired interval without trial curves"
            return _stack(mean - cell.baseline(mean), np.nan * mean, np.nan * mean), title
    if by_trial is None:
        other = "the stored curve is the mean of all the sweep's trials; other trials or values"
        raise InputError(
            f"{other if quantiles is None else 'quantiles over time'} need each trial's curve of "
            f'{variable}; run the sweep with keep = ["trial_curves"], or draw the final values '
            "with `against` or `distribution`"
        )
    curves = (by_trial / divisor).where(chosen)
    if quantiles is None:  # like a stored curve, a mean ends where a trial first ran out of events
        curves = curves.where(curves.count("trial") == chosen.sum("trial"))
    return _sample_band(cell, curves, confidence, quantiles)


def _stored_curve_matches(cell: xr.Dataset, variable: str) -> bool:
    """Whether the stored mean curve is over these trials, which a selection or mask changes."""
    curve, trials = cell[f"{variable}_curve"], cell["trial"].values
    run = json.loads(cell.attrs.get("spec", "{}")).get("trials", len(trials))
    if "trial" in curve.dims or not len(set(trials)) == len(trials) >= run:  # `where` adds the dim
        return False
    # A mask on this variable alone shows only in the values: the curve ends at their mean.
    values = cell[variable].astype(float)
    end = curve.where(cell["step"] == cell.get("horizon", np.nan))
    slack = _ROUNDING * abs(values).max("trial").fillna(0)
    mean = values.sum("trial") / values.count("trial").clip(1)
    return not (abs(end - mean) > slack).any()


def _wants_log_y(means: np.ndarray, log_x: bool) -> bool:
    """Whether a linear scale would flatten a power law, or the lowest policy's line."""
    means = means[np.isfinite(means).any(axis=1)]
    if not means.size or np.nanmin(means) <= 0:
        return False
    lowest = np.nanmin(means) if log_x else np.nanmax(means, axis=1).min()
    return bool(np.nanmax(means) > canvas.LOG_RATIO * lowest)


def _draw_lines(ax: Axes, cell: Cell, x: np.ndarray, band: np.ndarray, joined: bool) -> None:
    """Lines in shaded bands if `joined`, or else separate points with whiskers."""
    stride, count = -(-len(x) // _MAX_MARKERS), len(cell.lines)
    for row, (line, mean, low, high) in enumerate(zip(cell.lines.values(), *band, strict=True)):
        if joined and np.isfinite(mean).sum() > 1:
            # Staggered markers keep lines that coincide visible. Gaps leave points without a line.
            if np.isfinite(mean[:-1][np.isfinite(mean[1:])]).all():
                line.setdefault("markevery", (row * stride // count, stride))
            ax.fill_between(x, low, high, color=line["color"], alpha=0.2, linewidth=0)
            ax.plot(x, mean, **line)
        else:
            line["linestyle"] = "none"
            places = x if joined else x + 0.5 * ((row + 0.5) / count - 0.5)
            ax.vlines(places, low, high, color=line["color"], linewidth=1.2)
            ax.plot(places, mean, **line)


def _set_scales(
    ax: Axes, x: np.ndarray, means: np.ndarray, log_x: bool | None, log_y: bool | None
) -> None:
    log_x = canvas.is_geometric(x[x != 0]) if log_x is None else log_x
    if log_x and x.min() == 0 < x.max():
        ax.set_xscale("symlog", linthresh=x[x > 0].min(), linscale=0.5)
    elif log_x:
        ax.set_xscale("log")
    else:
        canvas.set_spaced_ticks(ax.xaxis, whole=x.dtype.kind == "i")
    if _wants_log_y(means, log_x) if log_y is None else log_y:
        ax.set_yscale("symlog" if (means < 0).any() else "log")
    else:
        canvas.group_thousands(ax.yaxis)
    ax.grid(color="0.9", linewidth=0.6)


def _has_room_for_ticks(ax: Axes, x: np.ndarray) -> bool:
    """Whether each of an axis's values can have a tick of its own."""
    places = ax.xaxis.get_transform().transform(x.astype(float))
    share = (1 + max(len(canvas.format_tick(value)) for value in x.tolist())) / canvas.DIGITS_ACROSS
    return bool((np.diff(places) > share * np.ptp(places)).all())


def over_time(
    results: xr.Dataset,
    /,
    variable: str | None = None,
    *,
    versus: str | None = None,
    per_step: bool = False,
    confidence: float = 0.95,
    quantiles: Sequence[float] | None = None,
    log_x: bool | None = None,
    log_y: bool | None = None,
    styles: Styles | None = None,
    names: Names | None = None,
    ax: Axes | None = None,
    **at: Selection,
) -> Axes:
    """A variable's running total against the step t, in one cell of the grid.

    Args:
        variable: regret, action_regret, labels or reward; by default regret, or reward in a replay.
        versus: a baseline policy, to draw the paired differences from it. Over time, their interval
            needs `keep = ["trial_curves"]` in the spec, and is otherwise left out.
        per_step: draw the total divided by t.
        quantiles: such as `(0.1, 0.9)`, to draw the median and this band of the trials, in place
            of the mean and its interval. Over time, it too needs the trial curves.
        log_x, log_y: by default chosen from the values.
        styles: by policy name, a colour or matplotlib's keywords for a line, `label` included.
        names: text for axes, variables or policies, which may be maths, as `{"gap": "$g$"}`.
        at: the cell, such as `gap=0.1`, and optionally `policy=[...]`.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> bw.plots.over_time(results, per_step=True, gap=0.5).get_ylabel()
    'regret per step'
    """
    cell = Cell(results, at, variable, per_step, styles, names, versus)
    steps, points = np.unique(cell.data.get("step", []), return_index=True)
    band, title = _band_over_time(cell, points, confidence, quantiles)
    ax = canvas.setup_axes(cell.data, ax, "step t", cell.quantity)
    _draw_lines(ax, cell, steps, band, joined=True)
    _set_scales(ax, steps, band[0], log_x, log_y)
    canvas.add_legend(ax, title=title)
    return ax


def against(
    results: xr.Dataset,
    axis: str,
    /,
    variable: str | None = None,
    *,
    versus: str | None = None,
    per_step: bool = False,
    confidence: float = 0.95,
    quantiles: Sequence[float] | None = None,
    log_x: bool | None = None,
    log_y: bool | None = None,
    styles: Styles | None = None,
    names: Names | None = None,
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
    cell = Cell(results, at, variable, per_step, styles, names, versus, [axis])
    band, title = _sample_band(cell, cell.values, confidence, quantiles)
    values = cell.data[axis].values
    x = values if (numeric := values.dtype.kind in "iuf") else np.arange(len(values))
    ax = canvas.setup_axes(cell.data, ax, cell.label(axis), cell.quantity)
    _draw_lines(ax, cell, x, band, joined=numeric)
    _set_scales(ax, x, band[0], numeric and log_x, log_y)
    if not numeric:
        canvas.set_category_ticks(ax, x.tolist(), values.tolist())
        ax.set_xlim(-0.5, len(x) - 0.5)
    elif _has_room_for_ticks(ax, x):
        ax.set_xticks(x, map(canvas.format_tick, x.tolist()))
        ax.set_xticks([], minor=True)
    canvas.add_legend(ax, title=title)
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


def frontier(
    results: xr.Dataset,
    axis: str | None = None,
    /,
    variable: str | None = None,
    *,
    per_step: bool = False,
    confidence: float = 0.95,
    log_x: bool | None = None,
    log_y: bool | None = None,
    styles: Styles | None = None,
    names: Names | None = None,
    ax: Axes | None = None,
    **at: Selection,
) -> Axes:
    """`action_regret`, or another variable, against labels: a point for each setting of a policy.

    The points are joined along the policy's own axis. Name the `axis` if every policy has it, as
    with `cost`. The options are those of `over_time`.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=0.1), policies=["voi", "wiw"],
    ...                  horizon=1000, cost=[0.1, 1], trials=50)
    >>> bw.plots.frontier(results, "cost").get_ylabel()
    'regret from wrong actions'
    """
    results = select(results, at)
    own = [x for by, x in lacked_axes(results) if by == "policy" and results.sizes.get(x, 1) > 1]
    shown = [name for name in own if name != axis] + ([axis] if axis else [])
    variable = variable or ("action_regret" if "action_regret" in results else None)
    cell = Cell(results, {}, variable, per_step, styles, names, shown=shown)
    drawn = ["labels", cell.variable]
    table = summary(cell.data, drawn, per_step=per_step, confidence=confidence, distinct=True)
    x, y = (table[[k, f"{k}_low", f"{k}_high"]].to_numpy().T for k in drawn)
    ax = canvas.setup_axes(cell.data, ax, cell.label("labels"), cell.quantity)
    for policy, settings in table.index.to_frame(index=False).groupby("policy", sort=False):
        varied = [name for name in shown if name in settings and settings[name].nunique() > 1]
        for rows in (part.index for _, part in settings.groupby(["policy", *varied[:-1]])):
            color = ax.plot(x[0, rows], y[0, rows], **cell.lines[str(policy)])[0].get_color()
            ax.hlines(y[0, rows], *x[1:, rows], color=color, linewidth=0.8, alpha=0.6)
            ax.vlines(x[0, rows], *y[1:, rows], color=color, linewidth=0.8, alpha=0.6)
            # One end's text hangs and the other's stands, in case the points are close.
            ends = sorted(rows[[0, -1]], key=y[0].item) if varied else []
            for end, side in zip(ends, ("top", "bottom"), strict=False):
                text = canvas.format_values({k: settings[k][end] for k in varied}, names)
                ax.annotate(text, (x[0, end], y[0, end]), color=color, va=side, **_BESIDE)
    _set_scales(ax, x[0][np.isfinite(x[0])], y[:1].T, log_x, log_y)
    canvas.add_legend(ax)
    return ax
