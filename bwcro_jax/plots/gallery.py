"""Every plot that applies to a result, as a bounded set of figures with a few panels each."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bwcro_jax.plots import canvas, panels
from bwcro_jax.plots.distribution import distribution
from bwcro_jax.plots.lines import against, over_time
from bwcro_jax.plots.split import regret_split
from bwcro_jax.plots.style import Styles
from bwcro_jax.plots.winner_map import winners
from bwcro_jax.stats.selection import (
    axes_of,
    checked_variable,
    repeats_along,
    reporting,
    single_valued,
)

_MOST_AXES = 4
_MOST_MAPS = 3


def _spread(size: int, most: int) -> list[int]:
    return np.rint(np.linspace(0, size - 1, min(size, most))).astype(int).tolist()


def _figure(
    results: xr.Dataset,
    styles: Styles | None,
    width: float | None,
    plot: Callable[..., Axes],
    *shown: str,
) -> Figure:
    """Two further axes become panels. The rest are held at a middle value, named in the title."""
    others = [name for name in axes_of(results) if name not in shown and results.sizes[name] > 1]
    further = [name for name in others if not repeats_along(results, name)]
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
    figure = panels.faceted(
        results, lambda cell, ax: plot(cell, *shown, styles=styles, ax=ax), facets, width=width
    )
    return panels.finish(figure, "; ".join(filter(None, [canvas.cell_title(results), *thinned])))


def _taller(figure: Figure, bars: int) -> Figure:
    """Each bar needs a line of text."""
    rows = len({ax.get_position().y0 for ax in figure.axes})
    figure.set_figheight(max(figure.get_figheight(), rows * (0.8 + 0.2 * min(bars, 40))))
    return figure


def _main_variables(results: xr.Dataset) -> dict[str, bool]:
    """Each, and whether it goes per step, since a replay's trials differ in their steps."""
    if "steps" not in results:
        return {checked_variable(results, None): False}
    # Several environments may include both replays and others.
    has_regret = "regret" in results and results["regret"].count()
    return ({"regret": False} if has_regret else {}) | {"reward": True}


def figures(
    results: xr.Dataset,
    *,
    quantiles: Sequence[float] | None = None,
    styles: Styles | None = None,
    width: float | None = None,
) -> Iterator[tuple[str, Figure]]:
    """Each figure, with a name that is safe for a file. `width` is in inches."""

    def figure(name: str, plot: Callable[..., Axes], *shown: str) -> Figure:
        having = reporting(results, name, "env") if "env" in results.dims else results
        return _figure(having, styles, width, partial(plot, per_step=lines[name]), *shown)

    main = _main_variables(results)
    lines = main | {"labels": False}
    longest_first = sorted(axes_of(results), key=lambda name: -results.sizes[name])
    axes = [name for name in longest_first if results.sizes[name] > 1][:_MOST_AXES]
    for name in lines:
        if quantiles is None or f"{name}_trial_curve" in results:
            plot = partial(over_time, variable=name, quantiles=quantiles)
            yield f"{name}_over_time", figure(name, plot)
    if "regret" in main:
        yield "regret_split", _taller(figure("regret", regret_split), results.sizes["policy"])
    for name in main:
        yield f"{name}_distribution", figure(name, partial(distribution, variable=name))
    for axis, name in itertools.product(axes, lines):
        plot = partial(against, variable=name, quantiles=quantiles)
        yield re.sub(r"\W", "_", f"{name}_against_{axis}"), figure(name, plot, axis)
    if results.sizes["policy"] > 1:
        name = list(main)[-1]  # the one that every environment has
        for x, y in itertools.islice(itertools.combinations(axes, 2), _MOST_MAPS):
            plot = partial(winners, variable=name)
            yield re.sub(r"\W", "_", f"winners_{x}_{y}"), figure(name, plot, x, y)
