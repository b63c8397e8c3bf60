"""The layout that the paper's figures share: a grid of panels over one legend."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from bwcro_jax.paper.experiments import PRINTED
from bwcro_jax.plots.canvas import tick_text

_SYMBOLS = {"horizon": "T", "cost": "c", "gap": "Δ", "noise_var": "σ²", "dim": "d", "delta": "δ"}
_PANEL_WIDTH, _PANEL_HEIGHT, _LEAST_WIDTH, _MARGINS = 3.2, 2.4, 6.0, 1.2
_MOST_COLUMNS = 3
_BELOW: Any = "outside lower center"  # missing from some releases' annotations
_ALWAYS_LABELLING = ("UCB", "LinUCB")


def cell_text(cell: Mapping[Any, Any]) -> str:
    """Such as "T = 10,000, c = 1"."""
    return ", ".join(
        f"{_SYMBOLS[name]} = {tick_text(value)}" if name in _SYMBOLS else str(value)
        for name, value in cell.items()
    )


def _fixed(results: xr.Dataset) -> dict[Any, Any]:
    return {name: values.item() for name, values in results.coords.items() if values.ndim == 0}


def new_figure(rows: int, columns: int, **sharing: Any) -> Figure:
    size = (max(columns * _PANEL_WIDTH + 0.4, _LEAST_WIDTH), rows * _PANEL_HEIGHT + _MARGINS)
    layout = ConstrainedLayoutEngine(w_pad=0.1)
    figure = Figure(size if rows * columns > 1 else (_LEAST_WIDTH, 4.2), layout=layout)
    figure.subplots(rows, columns, **sharing)
    return figure


def finish(figure: Figure, title: str, results: xr.Dataset) -> Figure:
    """Add the title, and replace the panels' legends by one."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        if legend := ax.get_legend():
            legend.remove()
    rows = -(-len(entries) // int(figure.get_figwidth() / 1.8))
    figure.legend(
        entries.values(),
        entries,
        loc=_BELOW,
        ncols=-(-len(entries) // rows),
        frameon=False,
        fontsize="small",
        handlelength=2.8,
    )
    facts = [cell_text(_fixed(results)), f"{results.sizes['trial']:,} trials", "95% intervals"]
    figure.suptitle(f"{title}\n{'; '.join(filter(None, facts))}", fontsize="medium")
    return figure


def panels(
    title: str,
    results: xr.Dataset,
    draw: Callable[[xr.Dataset, Axes], Any],
    *,
    rows: str | None = None,
    columns: str | None = None,
) -> Figure:
    """One panel for each value of the `rows` and `columns` axes, without the printed twins."""
    shown = [label for label in results["policy"].values if not label.endswith(PRINTED)]
    results, axes = results.sel(policy=shown), [name for name in (rows, columns) if name]
    count = math.prod(results.sizes[name] for name in axes)
    across = min(results.sizes[columns], _MOST_COLUMNS) if columns else 1
    figure = new_figure(count // across, across, sharex=True, sharey="row" if rows else True)
    cells = itertools.product(*(results[name].values.tolist() for name in axes))
    for ax, values in zip(figure.axes, cells, strict=True):
        cell = dict(zip(axes, values, strict=True))
        draw(results.sel(cell), ax)
        ax.set_title(cell_text(cell), fontsize="medium")
    for ax in figure.axes:
        ax.label_outer()
        # Broad and underneath, to show beside the policies that turn out to do the same.
        for line in ax.lines:
            if line.get_label() in _ALWAYS_LABELLING:
                line.set(linewidth=5, alpha=0.5, marker="none", zorder=1.8)
    return finish(figure, title, results)
