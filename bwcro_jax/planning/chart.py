"""Net value against labels bought."""

from collections.abc import Hashable, Mapping

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bwcro_jax.plots import legends
from bwcro_jax.plots.canvas import axes_for, group_thousands, spaced_ticks, tick_text
from bwcro_jax.plots.style import default_styles

# Each way's caption, and the policy whose look it takes.
_CURVES = {"voi": ("one at a time (voi)", "voi"), "batch": ("one batch, split evenly", "fixed_n")}


def draw(table: pd.DataFrame, choice: Mapping[Hashable, float], ax: Axes | None) -> Axes:
    ax = axes_for(xr.Dataset(), ax, "labels bought, on average", "net gain over labelling nothing")
    looks = default_styles({kind: {"kind": kind} for _, kind in _CURVES.values()})
    for way, (caption, kind) in _CURVES.items():
        rows = table[table.way.isin([way, "nothing"])].sort_values("labels")
        ax.plot(rows.labels, rows.gain, label=caption, **looks[kind].line)
        low, high = rows.gain - rows.gain_margin, rows.gain + rows.gain_margin
        ax.fill_between(rows.labels, low, high, color=looks[kind].color, alpha=0.2, linewidth=0)
    ax.axhline(0, color="0.6", linewidth=0.8)
    (ring,) = ax.plot(choice["labels"], choice["gain"], "ko", label="recommended")
    ring.set(markersize=12, markerfacecolor="none", clip_on=False)
    ax.set_xlim(left=0)
    if choice["gain"] > 0:  # or the losses of buying far too many would flatten the peak
        ax.set_ylim(bottom=max(ax.get_ylim()[0], -0.5 * table.gain.max()))
        ax.set_ylim(top=1.1 * (table.gain + table.gain_margin).max())
    everything = table.iloc[-1]
    ax.set_title(
        f"Labelling all {everything.labels:,.0f} steps would "
        f"{'gain' if everything.gain > 0 else 'lose'} {tick_text(abs(everything.gain))}",
        fontsize="medium",
    )
    spaced_ticks(ax.xaxis)
    group_thousands(ax.yaxis)
    legends.under_axes(ax)
    return ax
