"""Every plot that applies to a result, as a bounded set of figures with a few panels each."""

import itertools
import re
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bwcro_jax.plots import canvas, panels
from bwcro_jax.plots.lines import against, over_time
from bwcro_jax.plots.split import regret_split
from bwcro_jax.plots.winner_map import winners
from bwcro_jax.stats.selection import axes_of, checked_variable, single_valued

_MOST_AXES = 4
_MOST_MAPS = 3


def _spread(size: int, most: int) -> list[int]:
    return np.rint(np.linspace(0, size - 1, min(size, most))).astype(int).tolist()


def _figure(results: xr.Dataset, plot: Callable[..., Axes], *shown: str) -> Figure:
    """Two further axes become panels. The rest are held at a middle value, named in the title."""
    further = [name for name in axes_of(results) if name not in shown and results.sizes[name] > 1]
    facets, held = further[:2], further[2:]
    results = results.isel({name: results.sizes[name] // 2 for name in held})
    results = single_valued(results, [*shown, *facets])
    most = panels.MOST_COLUMNS * (2 if len(facets) == 1 else 1)
    thinned = [
        f"{most} of {results.sizes[name]} values of {canvas.literal(name)}"
        for name in facets
        if results.sizes[name] > most
    ]
    results = results.isel({name: _spread(results.sizes[name], most) for name in facets})
    figure = panels.faceted(results, lambda cell, ax: plot(cell, *shown, ax=ax), facets)
    if plot is regret_split:  # each policy's bar needs a line of text
        rows = -(-len(figure.axes) // panels.MOST_COLUMNS)
        needed = 0.25 * rows * min(results.sizes["policy"], 40)
        figure.set_figheight(max(figure.get_figheight(), needed))
    return panels.finish(figure, "; ".join(filter(None, [canvas.cell_title(results), *thinned])))


def figures(results: xr.Dataset) -> Iterator[tuple[str, Figure]]:
    """Each figure, with a name that is safe for a file."""
    main = checked_variable(results, None)
    # A replay's trials may have had different numbers of steps.
    per_step = {main: "steps" in results, "labels": False}
    longest_first = sorted(axes_of(results), key=lambda name: -results.sizes[name])
    axes = [name for name in longest_first if results.sizes[name] > 1][:_MOST_AXES]
    for name, rate in per_step.items():
        yield (
            f"{name}_over_time",
            _figure(results, partial(over_time, variable=name, per_step=rate)),
        )
    if "regret" in results:
        yield "regret_split", _figure(results, regret_split)
    for axis, (name, rate) in itertools.product(axes, per_step.items()):
        plot = partial(against, variable=name, per_step=rate)
        yield re.sub(r"\W", "_", f"{name}_against_{axis}"), _figure(results, plot, axis)
    if results.sizes["policy"] > 1:
        for x, y in itertools.islice(itertools.combinations(axes, 2), _MOST_MAPS):
            plot = partial(winners, variable=main, per_step=per_step[main])
            yield re.sub(r"\W", "_", f"winners_{x}_{y}"), _figure(results, plot, x, y)
