"""Legends go under their plot, where they hide nothing at any size."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.transforms import Bbox, ScaledTranslation

# In inches.
_COLUMN = 3.15  # a journal's, less its margins
_Y_AXIS = 0.55  # the usual ticks and caption
_TITLE = 0.25
_LAST_GAP = 0.2  # a legend ends without one, and may overhang its axes a little
_FEW_ROWS = 3


def _maker(owner: Axes | Figure, title: str | None) -> Callable[..., Legend]:
    return partial(
        owner.legend,
        title=title,
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        handlelength=2.4,
        handletextpad=0.5,
        columnspacing=1.2,
        labelspacing=0.3,
        borderpad=0.1,
        borderaxespad=0.4,
    )


def _entry_inches(make: Callable[..., Legend], dpi: float) -> np.ndarray:
    """The width of each entry, with its handle and the gap after it."""
    probe = make(ncols=1)
    size = probe.prop.get_size_in_points() / 72
    texts = np.array([text.get_window_extent().width / dpi for text in probe.get_texts()])
    probe.remove()
    return texts + size * (probe.handlelength + probe.handletextpad + probe.columnspacing)


def _columns(entries: np.ndarray, room: float) -> int:
    """As few as give the fewest rows that fit. Like matplotlib, this fills them one by one."""
    for rows in range(1, len(entries)):
        columns = np.array_split(entries, math.ceil(len(entries) / rows))
        if sum(column.max() for column in columns) <= room + _LAST_GAP:
            return len(columns)
    return 1


def _extent(axis: Axis) -> Bbox:
    """Of its ticks and caption. Axes that share theirs with a neighbour may have none."""
    return axis.get_tightbbox() or axis.axes.bbox.shrunk(0, 0)


def under_axes(ax: Axes, handles: Sequence[Artist] | None = None, title: str | None = None) -> None:
    """In as few rows as fit. Call it last: it measures the ticks and captions."""
    figure = ax.figure.figure
    handles = ax.get_legend_handles_labels()[0] if handles is None else handles
    drop = (ax.bbox.y0 - _extent(ax.xaxis).y0) / figure.dpi
    anchor = ax.transAxes + ScaledTranslation(0, -drop, figure.dpi_scale_trans)
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": anchor}
    make = partial(_maker(ax, title), handles=handles, **place)
    entries, margin = _entry_inches(make, figure.dpi), _extent(ax.yaxis).width / figure.dpi
    room = ax.bbox.width / figure.dpi - max(0, margin - _Y_AXIS)
    # Narrow if that costs little, so that the figure can still be shrunk to a journal's column.
    columns = _columns(entries, min(room, _COLUMN - margin))
    if len(entries) > _FEW_ROWS * columns:
        columns = _columns(entries, room)
    legend = make(ncols=columns)
    if figure.get_layout_engine() is None:
        _make_room(ax, ax.bbox.y0 - legend.get_window_extent().y0 + 0.08 * figure.dpi)


def _make_room(ax: Axes, pixels: float) -> None:
    """Widen the gap under a subplot, in a figure that has no layout engine to do so."""
    figure, place = ax.figure.figure, ax.get_subplotspec()
    if place is None:
        return
    now, share = figure.subplotpars, pixels / figure.bbox.height
    figure.subplots_adjust(bottom=max(now.bottom, min(share, now.top / 2)))
    if (rows := place.get_gridspec().nrows) > 1:
        gap = share + _TITLE / figure.get_figheight()
        height = (now.top - now.bottom - (rows - 1) * gap) / rows
        figure.subplots_adjust(hspace=max(now.hspace, gap / max(height, gap / 2)))


def under_figure(figure: Figure, keys: dict[str, Artist | None], title: str | None) -> None:
    """One legend for every panel. The figure grows by its height."""
    make = partial(_maker(figure, title), keys.values(), keys, loc="outside lower center")
    legend = make(ncols=_columns(_entry_inches(make, figure.dpi), figure.get_figwidth() - 0.2))
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)
