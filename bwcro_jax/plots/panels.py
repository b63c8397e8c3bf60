"""Figures of several panels over one legend, and the default set that `bwcro plot` draws."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.patches import Patch

from bwcro_jax.errors import InputError
from bwcro_jax.plots import canvas
from bwcro_jax.plots.lines import against, frontier, over_time
from bwcro_jax.plots.totals import distribution, regret_split, winners
from bwcro_jax.stats.rows import Rows
from bwcro_jax.stats.selection import Value, axes_of, drop_unreported, squeeze_axes, varying_axes

Draw = Callable[[xr.Dataset, Axes], object]

_MAX_COLUMNS = 3
_MAX_AXES = 4
_MAX_MAPS = 3
# In inches.
_PANEL_WIDTH, _PANEL_HEIGHT, _MIN_PANEL_WIDTH, _MIN_FIGURE_WIDTH, _TITLE = 3.4, 2.5, 2.1, 6.0, 0.6


def empty_grid(count: int, columns: int, width: float | None = None, **sharing: Any) -> Figure:
    """A figure of `count` empty panels. `sharing` holds matplotlib's `sharex` and `sharey`."""
    width = width or max(columns * _PANEL_WIDTH, _MIN_FIGURE_WIDTH)
    rows = math.ceil(count / columns)
    height = rows * max(0.55 * width / columns, min(_PANEL_HEIGHT, 0.4 + 0.55 * width / columns))
    figure = Figure((width, height + _TITLE), layout=ConstrainedLayoutEngine(w_pad=0.06))
    figure.subplots(rows, columns, **sharing)
    for spare in figure.axes[count:]:
        spare.remove()
    return figure


def facet_grid(
    results: xr.Dataset,
    draw: Draw,
    facets: Sequence[str],
    *,
    describe: Callable[[Mapping[str, Value]], str] = canvas.format_values,
    shared: bool = False,
    width: float | None = None,
) -> Figure:
    """A panel for each value of one axis, or rows and columns for those of two."""
    places = list(itertools.product(*(range(results.sizes[name]) for name in facets)))
    count, by_row = len(places), len(facets) == 2
    columns = results.sizes[facets[1]] if by_row else 2 if count == 4 else min(count, _MAX_COLUMNS)
    if width is not None:
        columns = max(1, min(columns, int(width / _MIN_PANEL_WIDTH)))
    sharey = "row" if shared and by_row else shared
    figure = empty_grid(count, columns, width, sharex=shared, sharey=sharey)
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


def shared_legend(figure: Figure) -> Legend:
    """Replace the legends of a figure's panels by one under them all, in a constrained layout.

    >>> import bwcro_jax as bw, matplotlib.figure
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=0.1), policies="wiw", horizon=1000, cost=1)
    >>> left, right = matplotlib.figure.Figure().subplots(1, 2)
    >>> _ = bw.plots.over_time(results, ax=left), bw.plots.labels(results, ax=right)
    >>> bw.plots.shared_legend(left.figure).get_texts()[0].get_text()
    'wiw'
    """
    if not isinstance(figure, Figure):
        raise InputError(f"a shared legend needs a Figure, such as `ax.figure`, not {figure!r}")
    keys: dict[str, Any] = {}
    legends = figure.findobj(Legend)
    for legend in legends:
        keys |= zip((x.get_text() for x in legend.texts), legend.legend_handles, strict=True)
        legend.remove()
    for ax in figure.axes:  # lines that were added after the plot
        keys |= zip(*ax.get_legend_handles_labels()[::-1], strict=True)
    # A map's policies come before its other marks, whichever panel first had them.
    keys = dict(sorted(keys.items(), key=lambda key: not isinstance(key[1], Patch)))
    if not isinstance(figure.get_layout_engine(), ConstrainedLayoutEngine):
        figure.set_layout_engine("constrained")
    room, titles = figure.get_figwidth() - 0.2, (old.get_title().get_text() for old in legends)
    legend = canvas.fit_legend(figure, keys, room, room, loc="outside lower center")
    legend.set_title("; ".join(filter(None, dict.fromkeys(titles))))
    return legend


def add_title_and_legend(figure: Figure, title: str) -> Figure:
    """Add the title and one legend, and make the figure taller to hold that."""
    inches = shared_legend(figure).get_window_extent().height / figure.dpi
    figure.set_figheight(figure.get_figheight() + inches)
    figure.suptitle(title, fontsize="medium", wrap=True)
    return figure


def _faceted_plot(results: xr.Dataset, draw: Draw, shown: list[str], width: float | None) -> Figure:
    """One plot, with two further axes as panels. Any others are held at their middle value."""
    further = varying_axes(results, [name for name in axes_of(results) if name not in shown])
    facets, held = further[:2], further[2:]
    results = results.isel({name: results.sizes[name] // 2 for name in held})
    results = squeeze_axes(results, [*shown, *facets])
    most, title = _MAX_COLUMNS * (2 if len(facets) == 1 else 1), [canvas.cell_title(results)]
    for name in facets:
        if (size := results.sizes[name]) > most:
            title.append(f"{most} of {size} values of {canvas.escape_text(name)}")
            results = results.isel({name: np.rint(np.linspace(0, size - 1, most)).astype(int)})
    describe = partial(canvas.format_values, names=results.attrs["names"])
    figure = facet_grid(results, draw, facets, describe=describe, width=width)
    return add_title_and_legend(figure, "; ".join(filter(None, title)))


def default_figures(
    results: xr.Dataset, width: float | None = None, quantiles: Any = None, **common: Any
) -> Iterator[tuple[str, Figure]]:
    """Each figure that applies to a result, with a name safe for a file. `width` is in inches.

    Every plot gets the `common` options. With `versus`, those that do not take it are left out.
    """
    results, versus = results.assign_attrs(names=common.get("names")), common.get("versus")

    def figure(file: str, name: str, plot: Any, *shown: str, **options: Any) -> tuple[str, Figure]:
        part = drop_unreported(results, name, "env") if "env" in results.dims else results
        # A replay's trials are uneven, so its reward is per step.
        draw = partial(plot, per_step=name == "reward", **options, **common)
        named = () if plot is frontier else shown
        drawn = _faceted_plot(part, lambda cell, ax: draw(cell, *named, ax=ax), [*shown], width)
        if plot is regret_split:  # each bar needs a line of text
            rows, bars = len({ax.get_position().y0 for ax in drawn.axes}), results.sizes["policy"]
            drawn.set_figheight(max(drawn.get_figheight(), rows * (0.8 + 0.2 * min(bars, 40))))
        return re.sub(r"\W", "_", file if versus is None else f"{file}_versus_{versus}"), drawn

    # Several environments may include both replays and others.
    main = ["regret"] if "regret" in results and results["regret"].count() else []
    main += ["reward"] if "steps" in results else []
    longest_first = sorted(axes_of(results), key=lambda name: -results.sizes[name])
    axes = [name for name in longest_first if results.sizes[name] > 1][:_MAX_AXES]
    for name in (*main, "labels"):
        if quantiles is None or f"{name}_trial_curve" in results:
            yield figure(f"{name}_over_time", name, over_time, variable=name, quantiles=quantiles)
    if "regret" in main and versus is None:
        yield figure("regret_split", "regret", regret_split)
    for name in main:
        yield figure(f"{name}_distribution", name, distribution, variable=name)
    for x, name in itertools.product(axes, (*main, "labels")):
        yield figure(f"{name}_against_{x}", name, against, x, variable=name, quantiles=quantiles)
    if results.sizes["policy"] > 1 and versus is None:
        name = main[-1]  # the one that every environment has
        for x, y in itertools.islice(itertools.combinations(axes, 2), _MAX_MAPS):
            yield figure(f"winners_{x}_{y}", name, winners, x, y, variable=name)
        if own := [axis for axis in Rows(results).own if results.sizes[axis] > 1]:
            yield figure("frontier", main[0], frontier, *own)
