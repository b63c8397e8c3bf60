"""Every plot that applies to a result, as a bounded set of figures with a few panels each."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bwcro_jax.plots import canvas
from bwcro_jax.plots.lines import against, over_time
from bwcro_jax.plots.split import regret_split
from bwcro_jax.plots.winner_map import winners
from bwcro_jax.stats.selection import axes_of, checked_variable, single_valued

_MOST_AXES = 4
_MOST_MAPS = 3
_MOST_PER_SIDE = 3
_SMALL_PANEL_INCHES = (3.5, 2.8)


def _spread(size: int, most: int) -> list[int]:
    return np.rint(np.linspace(0, size - 1, min(size, most))).astype(int).tolist()


def _panels(results: xr.Dataset, facets: Sequence[str]) -> tuple[list[dict[str, int]], int]:
    """Each panel's position along the `facets`, and the number of columns."""
    most = _MOST_PER_SIDE * (2 if len(facets) == 1 else 1)
    picks = [_spread(results.sizes[name], most) for name in facets]
    panels = [dict(zip(facets, place, strict=True)) for place in itertools.product(*picks)]
    if len(facets) == 2:
        return panels, len(picks[1])
    return panels, 2 if len(panels) == 4 else min(len(panels), _MOST_PER_SIDE)


def _share_legend(figure: Figure, axes: list[Axes]) -> None:
    keys: dict[str, Any] = {}
    title = ""
    for ax in axes:
        if legend := ax.get_legend():
            texts = (text.get_text() for text in legend.get_texts())
            keys |= dict(zip(texts, legend.legend_handles, strict=True))
            title = legend.get_title().get_text()
            legend.remove()
    keys = dict(sorted(keys.items(), key=lambda key: not isinstance(key[1], Patch)))
    longest = max(map(len, keys), default=0)
    figure.legend(
        keys.values(),
        keys,
        title=title.replace("\n", " "),
        loc="outside lower center",
        ncols=max(1, int(figure.get_figwidth() / (0.8 + 0.08 * longest))),
        frameon=False,
        handlelength=2.6,
    )


def _share_frame(axes: list[Axes], columns: int) -> None:
    mixed_scales = len({ax.get_yscale() for ax in axes}) > 1
    for index, ax in enumerate(axes):
        if mixed_scales:
            ax.set_yscale("linear")
            canvas.group_thousands(ax.yaxis)
        if index % columns:
            ax.set_ylabel("")
        if index + columns < len(axes):
            ax.set_xlabel("")


def _figure(results: xr.Dataset, plot: Callable[..., Axes], *shown: str) -> Figure:
    """Two further axes become panels. The rest are held at a middle value, named in the title."""
    further = [name for name in axes_of(results) if name not in shown and results.sizes[name] > 1]
    facets, held = further[:2], further[2:]
    results = results.isel({name: results.sizes[name] // 2 for name in held})
    results = single_valued(results, [*shown, *facets])
    panels, columns = _panels(results, facets)
    rows = math.ceil(len(panels) / columns)
    width, height = _SMALL_PANEL_INCHES if facets else canvas.PANEL_INCHES
    height = max(height, 0.25 * min(results.sizes["policy"], 40))
    figure = Figure(
        (columns * width + 0.6, rows * height + 0.6 * bool(facets)), layout="constrained"
    )
    axes = [
        plot(results.isel(panel), *shown, ax=figure.add_subplot(rows, columns, number))
        for number, panel in enumerate(panels, 1)
    ]
    if facets:
        for ax, panel in zip(axes, panels, strict=True):
            own = xr.Dataset(coords={name: results[name].values[panel[name]] for name in panel})
            ax.set_title(canvas.cell_title(own), fontsize="medium")
        thinned = [
            f"{len(picked)} of {results.sizes[name]} values of {canvas.literal(name)}"
            for name in facets
            if len(picked := {panel[name] for panel in panels}) < results.sizes[name]
        ]
        figure.suptitle("; ".join(filter(None, [canvas.cell_title(results), *thinned])), wrap=True)
        _share_frame(axes, columns)
        _share_legend(figure, axes)
    return figure


def figures(results: xr.Dataset) -> Iterator[tuple[str, Figure]]:
    """Each figure, with a name that is safe for a file."""
    main = checked_variable(results, None)
    # A replay's trials may have had different numbers of steps.
    options: dict[str, Any] = {"variable": main, "per_step": "steps" in results}
    lines: dict[str, dict[str, Any]] = {main: options, "labels": {"variable": "labels"}}
    longest_first = sorted(axes_of(results), key=lambda name: -results.sizes[name])
    axes = [name for name in longest_first if results.sizes[name] > 1][:_MOST_AXES]
    plots: dict[str, tuple[Any, ...]] = {
        f"{name}_over_time": (functools.partial(over_time, **lines[name]),) for name in lines
    }
    if "regret" in results:
        plots["regret_split"] = (regret_split,)
    for axis, name in itertools.product(axes, lines):
        plots[f"{name}_against_{axis}"] = (functools.partial(against, **lines[name]), axis)
    if results.sizes["policy"] > 1:
        for x, y in itertools.islice(itertools.combinations(axes, 2), _MOST_MAPS):
            plots[f"winners_{x}_{y}"] = (functools.partial(winners, **options), x, y)
    for name, arguments in plots.items():
        yield re.sub(r"\W", "_", name), _figure(results, *arguments)
