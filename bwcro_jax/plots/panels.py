"""A grid of panels over one legend: the layout of `bwcro plot` and of the paper's figures."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch

from bwcro_jax.plots import canvas, legends
from bwcro_jax.stats.selection import Value

Draw = Callable[[xr.Dataset, Axes], object]

MOST_COLUMNS = 3
# In inches.
_PANEL_WIDTH, _PANEL_HEIGHT, _LEAST_PANEL_WIDTH, _LONE_WIDTH, _TITLE = 3.4, 2.5, 2.1, 6.0, 0.6


def blank(
    count: int,
    columns: int,
    width: float | None = None,
    *,
    shared: bool = False,
    by_row: bool = False,
) -> Figure:
    """Empty panels. Those that are `shared` have one range of x, and one of y, or one `by_row`."""
    if width is None:
        width = max(columns * _PANEL_WIDTH, _LONE_WIDTH)
    rows = math.ceil(count / columns)
    height = rows * max(0.55 * width / columns, min(_PANEL_HEIGHT, 0.4 + 0.55 * width / columns))
    figure = Figure((width, height + _TITLE), layout=ConstrainedLayoutEngine(w_pad=0.06))
    figure.subplots(rows, columns, sharex=shared, sharey="row" if shared and by_row else shared)
    for spare in figure.axes[count:]:
        spare.remove()
    return figure


def faceted(
    results: xr.Dataset,
    draw: Draw,
    facets: Sequence[str],
    *,
    describe: Callable[[Mapping[str, Value]], str] = canvas.values_text,
    shared: bool = False,
    width: float | None = None,
) -> Figure:
    """A panel for each value of one axis, or rows and columns for those of two."""
    places = list(itertools.product(*(range(results.sizes[name]) for name in facets)))
    count, by_row = len(places), len(facets) == 2
    columns = results.sizes[facets[1]] if by_row else 2 if count == 4 else min(count, MOST_COLUMNS)
    if width is not None:
        columns = max(1, min(columns, int(width / _LEAST_PANEL_WIDTH)))
    figure = blank(count, columns, width, shared=shared, by_row=by_row)
    for ax, place in zip(figure.axes, places, strict=True):
        cell = results.isel(dict(zip(facets, place, strict=True)))
        draw(cell, ax)
        ax.set_title(describe({name: cell[name].item() for name in facets}), fontsize="medium")
    mixed_scales = len({ax.get_yscale() for ax in figure.axes}) > 1
    for index, ax in enumerate(figure.axes):
        if mixed_scales:
            ax.set_yscale("linear")
            canvas.group_thousands(ax.yaxis)
        if index % columns:
            ax.set_ylabel("")
        if index + columns < count:
            ax.set_xlabel("")
    return figure


def finish(figure: Figure, title: str) -> Figure:
    """Add the title, and replace the panels' legends by one."""
    keys: dict[str, Artist | None] = {}
    heading = ""
    for ax in figure.axes:
        if legend := ax.get_legend():
            texts = (text.get_text() for text in legend.get_texts())
            keys |= dict(zip(texts, legend.legend_handles, strict=True))
            heading = legend.get_title().get_text()
            legend.remove()
        keys |= {label: line for line, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    # A map's policies come before its other marks, whichever panel first had them.
    keys = dict(sorted(keys.items(), key=lambda key: not isinstance(key[1], Patch)))
    legends.under_figure(figure, keys, heading)
    figure.suptitle(title, fontsize="medium", wrap=True)
    return figure
