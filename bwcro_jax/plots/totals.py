"""Plots of the trials' final totals: their distribution, regret's parts, and the best policy."""

import numpy as np
import scipy
import xarray as xr
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bwcro_jax.errors import InputError
from bwcro_jax.plots import canvas
from bwcro_jax.plots.canvas import Cell, Names
from bwcro_jax.plots.style import Styles, shade
from bwcro_jax.stats.intervals import difference_interval, mean_interval
from bwcro_jax.stats.selection import Better, Selection, loss_sign
from bwcro_jax.stats.tables import summary

_ECDF_RESOLUTION = 1000
_MARKERS = 5
_MAX_TICKS = 8
_HATCH = "////"


def distribution(
    results: xr.Dataset,
    /,
    variable: str | None = None,
    *,
    versus: str | None = None,
    per_step: bool = False,
    log_x: bool | None = None,
    styles: Styles | None = None,
    names: Names | None = None,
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
    cell = Cell(results, at, variable, per_step, styles, names, versus)
    values = (cell.values - cell.baseline(cell.values)).transpose("policy", "trial").values
    ax = canvas.setup_axes(cell.data, ax, cell.quantity, "share of trials")
    for row, (line, sample) in enumerate(zip(cell.lines.values(), values, strict=True)):
        x, share, marked = np.empty(0), np.empty(0), []
        if (sample := sample[np.isfinite(sample)]).size:
            ecdf = scipy.stats.ecdf(sample).cdf
            # Thinned evenly in both directions, so that a rare outlier keeps its own corner.
            places = ecdf.quantiles - ecdf.quantiles[0], ecdf.probabilities
            cells = sum(np.floor(_ECDF_RESOLUTION * part / (part[-1] or 1)) for part in places)
            kept = np.diff(cells, prepend=-1) > 0
            x = np.r_[ecdf.quantiles[0], ecdf.quantiles[kept]]
            share = np.r_[0, ecdf.probabilities[kept]]
            heights = (np.arange(_MARKERS) + (row + 0.5) / len(values)) / _MARKERS
            marked = np.unique(np.searchsorted(share, heights)).tolist()
        ax.plot(x, share, **{"drawstyle": "steps-post", "markevery": marked} | line)
    if log_x is None:
        finished = values[np.isfinite(values)]
        log_x = bool(finished.size and 0 < canvas.LOG_RATIO * finished.min() < finished.max())
    if log_x:
        ax.set_xscale("log")
    else:
        canvas.set_spaced_ticks(ax.xaxis)
    ax.set_ylim(0, 1.03)
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    ax.grid(color="0.9", linewidth=0.6)
    canvas.add_legend(ax)
    return ax


def regret_split(
    results: xr.Dataset,
    /,
    *,
    per_step: bool = False,
    confidence: float = 0.95,
    styles: Styles | None = None,
    names: Names | None = None,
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
    cell = Cell(results, at, "regret", per_step, styles, names)
    means = summary(
        cell.data, ["regret", "action_regret"], per_step=per_step, confidence=confidence
    )
    rows, fills, wrong = np.arange(len(means)), cell.fills, means["action_regret"]
    label_cost, pale = means["regret"] - wrong, [shade(fill, 0.8) for fill in fills]
    ax = canvas.setup_axes(cell.data, ax, cell.quantity, "")
    ax.barh(rows, label_cost, 0.62, color=fills, edgecolor=fills, linewidth=0.8)
    ax.barh(rows, wrong, 0.62, label_cost, color=pale, edgecolor=fills, linewidth=0.8, hatch=_HATCH)
    ax.hlines(rows, means["regret_low"], means["regret_high"], color="black", linewidth=1.3)
    ends = means[["regret", "regret_high"]].fillna(0).clip(lower=0).max(axis=1)
    for row, mean, end in zip(rows, means["regret"], ends, strict=True):
        text = canvas.format_tick(mean) if np.isfinite(mean) else "not finished"
        ax.annotate(text, (end, row), (4, 0), textcoords="offset points", va="center", size="small")
    ax.set_yticks(rows, [line["label"] for line in cell.lines.values()])
    ax.tick_params(axis="y", length=0)
    # The right-hand side is left free for the totals.
    ax.set(xlim=(0, 1.14 * ends.max() or 1), ylim=(len(rows) - 0.5, -0.5))
    ax.grid(axis="x", color="0.9", linewidth=0.6)
    canvas.set_spaced_ticks(ax.xaxis)
    parts = [
        Patch(facecolor="0.4", edgecolor="0.4", label="cost of labels"),
        Patch(facecolor="0.9", edgecolor="0.4", hatch=_HATCH, label="wrong actions"),
    ]
    canvas.add_legend(ax, parts)
    return ax


def _leaders(values: xr.DataArray, sign: int, confidence: float) -> tuple[np.ndarray, np.ndarray]:
    """Which policies have each cell's best mean, and whether one of them beats every other."""
    losses = sign * mean_interval(values, confidence)["mean"]
    best = losses == losses.min("policy", skipna=False)
    leader = values.isel(policy=best.argmax("policy")).drop_vars("policy")
    lead = difference_interval(values, leader, confidence)
    beaten = (sign * lead["low"] > 0) & (sign * lead["high"] > 0)
    decided = beaten.sum("policy") == values.sizes["policy"] - 1
    return best.values, decided.values


def _fill_cells(ax: Axes, best: np.ndarray, fills: list[str], border: float) -> None:
    """`best` is `[policy, y, x]`. Policies that tie exactly share their cell in stripes."""
    policy, y, x = np.nonzero(best)
    width = 1 / best.sum(axis=0)[y, x]
    left = x - 0.5 + (best.cumsum(axis=0)[policy, y, x] - 1) * width
    xs = np.stack([left, left + width, left + width, left], axis=-1)
    ys = y[:, None] + [-0.5, -0.5, 0.5, 0.5]
    stripes = list(np.stack([xs, ys], axis=-1))
    ax.add_collection(PolyCollection(stripes, facecolors=[fills[row] for row in policy], lw=0))
    rows, columns = (np.arange(size + 1) - 0.5 for size in best.shape[1:])
    ax.hlines(rows, columns[0], columns[-1], color="white", linewidth=border)
    ax.vlines(columns, rows[0], rows[-1], color="white", linewidth=border)
    ax.set(xlim=columns[[0, -1]], ylim=rows[[0, -1]])


def winners(
    results: xr.Dataset,
    x: str,
    y: str,
    /,
    variable: str | None = None,
    *,
    per_step: bool = False,
    confidence: float = 0.95,
    better: Better | None = None,
    styles: Styles | None = None,
    names: Names | None = None,
    ax: Axes | None = None,
    **at: Selection,
) -> Axes:
    """Colour each cell of two axes by the policy with the best mean.

    A dot marks a cell where that policy's paired interval against some other policy includes zero.
    Policies that tie exactly share the cell, and it stays blank until each has finished a trial.
    `better` is "less" or "more", as in `stats.compare`. The other options are those of `over_time`.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=[0, 1], trials=50)
    >>> bw.plots.winners(results, "gap", "cost").get_legend().get_title().get_text()
    'least regret'
    """
    if x == y:
        raise InputError(f"a map needs two different axes, not {x} twice")
    cell = Cell(results, at, variable, per_step, styles, names, shown=[x, y])
    sign = loss_sign(cell.variable, better)
    if len(cell.lines) < 2:
        raise InputError("a map of winners needs at least two policies")
    best, decided = _leaders(cell.values.transpose("policy", y, x, "trial"), sign, confidence)
    ax, side = canvas.setup_axes(cell.data, ax, cell.label(x), cell.label(y)), max(decided.shape)
    _fill_cells(ax, best, cell.fills, min(1.0, 8 / side))
    keys: list[Artist] = [
        Patch(facecolor=fill, label=line["label"])
        for line, fill, wins in zip(cell.lines.values(), cell.fills, best, strict=True)
        if wins.any()
    ]
    finished = best.any(axis=0)
    rows, columns = np.nonzero(finished & ~decided)
    if rows.size:
        ax.plot(columns, rows, "ko", mfc="white", mew=0.6, markersize=min(6, 80 / side))
        undecided = f"undecided at {100 * confidence:g}%"
        keys.append(Line2D([], [], lw=0, c="k", marker="o", mfc="white", mew=0.6, label=undecided))
    if not finished.all():
        keys.append(Patch(facecolor="white", edgecolor="0.6", label="not finished"))
    ys, xs = (np.arange(0, size, -(-size // _MAX_TICKS)) for size in decided.shape)
    canvas.set_category_ticks(ax, xs.tolist(), cell.data[x].values[xs].tolist())
    ax.set_yticks(ys, map(canvas.format_tick, cell.data[y].values[ys].tolist()))
    ax.spines[:].set_visible(False)
    canvas.add_legend(ax, keys, f"{'least' if sign > 0 else 'most'} {cell.quantity}")
    return ax
