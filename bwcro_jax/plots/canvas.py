"""What all plots share: selecting the cell to draw, text, ticks, legends and saving."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.transforms import ScaledTranslation

from bwcro_jax.atomic import write_atomically
from bwcro_jax.plots.style import Styles, resolve_styles
from bwcro_jax.stats import selection
from bwcro_jax.stats.selection import Selection, Value

Names = Mapping[str, str]  # the user's own text for axes, variables and policies

PANEL_INCHES = (5.6, 4.0)
LOG_RATIO = 30  # values that span a larger ratio get a log scale
_AXIS_LABELS = {
    "action_regret": "regret from wrong actions",
    "labels": "labels bought",
    "spent": "spent on labels",
    "env": "environment",
    "reward": "net reward",
    "ended_on_best": "share of trials ending on a best arm",
    "hindsight_regret": "regret in hindsight",
    "last_label": "step of the last label",
    "stopped": "share of trials that stopped",
    "steps": "steps replayed",
    "events": "events read",
    "horizon": "horizon T",
    "cost": "label cost c",
    "gap": "gap Δ",
    "noise_var": "noise variance σ²",
    "dim": "dimension d",
    "arms": "arms k",
    "delta": "confidence parameter δ",
}
# Digits that fit side by side along the x axis of a figure that is 3.25 inches wide.
DIGITS_ACROSS = 30
_MAX_NARROW_LEGEND_ROWS = 3
# Sizes for placing a legend, in inches.
_JOURNAL_COLUMN = 3.15  # less its margins
_Y_AXIS = 0.55  # the usual ticks and label
_TITLE = 0.25
_LEGEND = {"frameon": False, "fontsize": "small", "title_fontsize": "small", "handlelength": 2.4}
_GAPS = {"handletextpad": 0.5, "columnspacing": 1.2, "labelspacing": 0.3, "borderpad": 0.1}
_TRUETYPE = 42  # journals refuse matplotlib's default fonts, of Type 3
# Without these, each format would record when it was written.
_NO_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def escape_text(text: str) -> str:
    """Escape text so that matplotlib neither parses it as maths nor hides it from a legend."""
    escaped = text.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{escaped}" if text.startswith("_") else escaped


def format_tick(value: Value) -> str:
    """A value with grouped thousands, or with three significant digits if it is small or huge."""
    if isinstance(value, str | bool):
        return escape_text(str(value))
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def format_values(values: Mapping[str, Value], names: Names | None = None) -> str:
    """Named values as text, such as "horizon = 10,000, cost = 1"."""
    return ", ".join(
        f"{(names or {}).get(name, escape_text(name))} = "
        + escape_text(f"{value:,}" if type(value) is int else selection.format_value(value))
        for name, value in values.items()
    )


def cell_title(cell: xr.Dataset) -> str:
    """The values that a plot holds fixed."""
    parts = [format_values(selection.fixed_values(cell), cell.attrs.get("names"))]
    if (finished := cell.attrs.get("finished", 1)) < 1:
        parts.append(f"{np.floor(100 * finished):.0f}% finished")
    return ", ".join(filter(None, parts))


class Cell:
    """What one plot draws: the policies that have its variable, over the axes `shown`, sorted.

    `lines` has each policy's keywords for `Axes.plot`, and `quantity` is what is drawn, in words.
    """

    def __init__(
        self,
        results: xr.Dataset,
        at: Mapping[str, Selection],
        variable: str | None,
        per_step: bool,
        styles: Styles | None,
        names: Names | None,
        versus: str | None = None,
        shown: Sequence[str] = (),
    ) -> None:
        if versus is not None and "policy" in at:
            at = {**at, "policy": np.append(np.asarray(at["policy"], object), versus)}
        data = selection.select(results, at)
        self.variable = variable = selection.resolve_variable(data, variable)
        # A variable's own dimension, such as `arm`, can be one of those shown.
        data = selection.squeeze_axes(data, shown, variable)
        data = data.sortby([name for name in shown if data[name].dtype.kind in "iuf"])
        if versus is not None:
            _, versus = selection.split_policies(data, versus, variable)
        self.names, self.per_step, self.versus = selection.check_names(names), per_step, versus
        self.data = data = selection.drop_unreported(data, variable).assign_attrs(names=names)
        self.values = selection.trial_values(data, variable, per_step)
        resolved = resolve_styles(data, styles)
        self.fills = [style.fill for style in resolved.values()]
        keys: dict[str, Any] = {x: {"label": self.names.get(x, escape_text(x))} for x in resolved}
        self.lines = {name: keys[name] | style.line for name, style in resolved.items()}
        baseline = "" if versus is None else f"\nminus that of {self.lines[versus]['label']}"
        self.quantity = self.label(variable) + baseline

    def label(self, name: str) -> str:
        """A variable's or an axis's name in words."""
        is_rate = self.per_step and name in self.data.data_vars and name not in selection.NOT_TOTALS
        words = self.names.get(name, escape_text(_AXIS_LABELS.get(name, name)))
        return f"{words} per step" if is_rate else words

    def baseline(self, values: xr.DataArray) -> Any:
        """The values of the policy `versus`, or 0 if there is none."""
        return values.sel(policy=self.versus, drop=True).astype(float) if self.versus else 0.0


def setup_axes(cell: xr.Dataset, ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """Label and style the caller's axes, or those of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot  # picks a backend, which a caller with axes may not want

        _, ax = pyplot.subplots(figsize=PANEL_INCHES, layout="constrained")
    figure = ax.figure.figure  # the whole figure, if the axes are in a subfigure
    # matplotlib's own setting for TrueType is global.
    vars(figure).setdefault("savefig", partial(_savefig, figure))
    ax.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.set_title(cell_title(cell), fontsize="medium", wrap=True)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def is_geometric(values: np.ndarray) -> bool:
    """Whether a log scale spreads an axis's values more evenly than a linear one."""
    values = np.unique(values)
    if len(values) < 3 or values[0] <= 0 or values[-1] < 8 * values[0]:
        return False

    def widest_gap(places: np.ndarray) -> float:
        return np.diff(places).max() / np.ptp(places)

    return widest_gap(np.log(values)) < widest_gap(values)


def _format_thousands(value: float, _position: int | None = None) -> str:
    return f"{round(value, 12):z,.10g}".replace("-", "−")


def group_thousands(axis: Axis) -> None:
    axis.set_major_formatter(ticker.FuncFormatter(_format_thousands))


class _SpacedLocator(ticker.MaxNLocator):
    """As many ticks as have room for their texts, at the width that the axes are drawn with."""

    def __call__(self) -> Sequence[float]:
        assert isinstance(self.axis, Axis)
        ax = self.axis.axes
        points = 72 * ax.bbox.width / ax.figure.figure.dpi
        digit = 0.62 * float(self.axis.get_major_ticks(1)[0].label1.get_fontsize())
        for bins in range(6, 1, -1):
            self.set_params(nbins=bins)
            ticks = super().__call__()
            gap = points * (ticks[1] - ticks[0]) / np.ptp(ax.get_xlim())
            if gap > digit * (1 + max(len(_format_thousands(tick)) for tick in ticks)):
                break
        return ticks


def set_spaced_ticks(x_axis: Axis, whole: bool = False) -> None:
    x_axis.set_major_locator(_SpacedLocator(steps=[1, 2, 5], integer=whole))
    group_thousands(x_axis)


def set_category_ticks(ax: Axes, places: Sequence[int], values: Sequence[Value]) -> None:
    """Evenly spaced ticks on x, which slant if their texts might run into each other."""
    texts = [format_tick(value) for value in values]
    crowded = len(texts) * (1 + max(map(len, texts))) > DIGITS_ACROSS + 1
    slant = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(places, texts, minor=False, **slant)


def fit_legend(
    owner: Axes | Figure, keys: Mapping[str, Artist], room: float, narrow: float, **place: Any
) -> Legend:
    """A legend with the fewest rows that fit in `room` inches, or in `narrow` if they are few."""
    tries = [(rows, min(room, narrow)) for rows in range(1, 1 + _MAX_NARROW_LEGEND_ROWS)]
    tries += [(rows, room) for rows in range(1, len(keys))]
    make = partial(owner.legend, keys.values(), keys, **_LEGEND, **_GAPS, **place)
    for columns, inches in dict.fromkeys((math.ceil(len(keys) / rows), x) for rows, x in tries):
        if (legend := make(ncols=columns)).get_window_extent().width <= inches * owner.figure.dpi:
            return legend
        legend.remove()
    return make(ncols=1)


def add_legend(ax: Axes, handles: Sequence[Artist] | None = None, title: str | None = None) -> None:
    """Put the legend under the axes, where it hides nothing, in as few rows as fit.

    Call it last, because it measures the ticks and labels.
    """
    figure = ax.figure.figure
    keys = {str(key.get_label()): key for key in handles or ax.get_legend_handles_labels()[0]}
    # The box around an axis's ticks and label is empty if a neighbour shows them.
    below, left = (axis.get_tightbbox() or ax.bbox.shrunk(0, 0) for axis in (ax.xaxis, ax.yaxis))
    drop, margin = (ax.bbox.y0 - below.y0) / figure.dpi, left.width / figure.dpi
    anchor = ax.transAxes + ScaledTranslation(0, -drop, figure.dpi_scale_trans)
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": anchor}
    room = ax.bbox.width / figure.dpi - max(0, margin - _Y_AXIS)
    # Narrow if that costs little, so that the figure can still be shrunk to a journal's column.
    (legend := fit_legend(ax, keys, room, _JOURNAL_COLUMN - margin, **place)).set_title(title or "")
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


def _savefig(figure: Figure, fname: object, **options: object) -> None:
    fonts = mpl.rc_context({"pdf.fonttype": _TRUETYPE, "ps.fonttype": _TRUETYPE})
    if isinstance(fname, PdfPages):
        # It writes its fonts when it is closed, and they must be of the type that its pages used.
        fonts = mpl.rc_context()
        if mpl.rcParams["pdf.fonttype"] != _TRUETYPE:
            warnings.warn(
                "this PdfPages will have Type 3 fonts; to avoid them, open and close it inside "
                f"`with matplotlib.rc_context({{'pdf.fonttype': {_TRUETYPE}}})`",
                stacklevel=2,
            )
    with fonts:
        type(figure).savefig(figure, fname, **options)  # type: ignore[arg-type]


def save_figure(figure: Figure, path: Path) -> None:
    """Save in the format of the path's suffix. The same figure always gives the same bytes."""
    file_format, buffer = path.suffix.removeprefix("."), io.BytesIO()
    with mpl.rc_context({"svg.hashsalt": "bwcro"}):
        _savefig(figure, buffer, format=file_format, dpi=160, metadata=_NO_DATE.get(file_format))
    write_atomically(path, buffer.getbuffer(), durable=False)
