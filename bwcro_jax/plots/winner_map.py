"""A map of the best policy over two axes."""

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bwcro_jax.errors import InputError
from bwcro_jax.plots import canvas, legends
from bwcro_jax.plots.style import Styles, looks_for
from bwcro_jax.stats.intervals import difference_interval, mean_interval
from bwcro_jax.stats.selection import Better, Selection, Value, loss_sign, policies_of, trial_values

_MOST_TICKS = 8


def _leaders(values: xr.DataArray, sign: int, confidence: float) -> tuple[np.ndarray, np.ndarray]:
    """Which policies have each cell's best mean, and whether one of them beats every other."""
    losses = sign * mean_interval(values, confidence)["mean"]
    best = losses == losses.min("policy", skipna=False)
    leader = values.isel(policy=best.argmax("policy")).drop_vars("policy")
    lead = difference_interval(values, leader, confidence)
    beaten = (sign * lead["low"] > 0) & (sign * lead["high"] > 0)
    decided = beaten.sum("policy") == values.sizes["policy"] - 1
    return best.values, decided.values


def _paint(ax: Axes, best: np.ndarray, fills: list[str], border: float) -> None:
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


def _ticks(values: xr.DataArray) -> tuple[range, list[Value]]:
    stride = -(-values.size // _MOST_TICKS)
    return range(0, values.size, stride), values.values.tolist()[::stride]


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
    cell, variable = canvas.cell_of(results, at, variable, [x, y])
    policies, sign = policies_of(cell), loss_sign(variable, better)
    if len(policies) < 2:
        raise InputError("a map of winners needs at least two policies")
    values = trial_values(cell, variable, per_step).transpose("policy", y, x, "trial")
    best, decided = _leaders(values, sign, confidence)
    looks = looks_for(cell, styles)
    fills = [looks[policy].fill for policy in policies]
    ax = canvas.axes_for(cell, ax, canvas.caption(x), canvas.caption(y))
    side = max(decided.shape)
    _paint(ax, best, fills, min(1.0, 8 / side))
    keys: list[Artist] = [
        Patch(facecolor=fill, label=looks[policy].keywords(policy)["label"])
        for policy, fill, wins in zip(policies, fills, best, strict=True)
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
    canvas.named_ticks(ax, *_ticks(cell[x]))
    places, shown = _ticks(cell[y])
    ax.set_yticks(places, map(canvas.tick_text, shown))
    ax.spines[:].set_visible(False)
    goal = f"{'least' if sign > 0 else 'most'} {canvas.caption(variable, per_step)}"
    legends.under_axes(ax, keys, goal)
    return ax
