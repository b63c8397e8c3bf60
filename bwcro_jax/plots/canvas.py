"""What every plot shares: its axes, wording, scales and legend, and saving it."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from bwcro_jax.atomic import write_atomically
from bwcro_jax.stats.selection import Value, fixed_values, value_text

PANEL_INCHES = (5.6, 3.7)
_CAPTIONS = {
    "action_regret": "regret from wrong actions",
    "labels": "labels bought",
    "reward": "net reward",
    "ended_on_best": "share of trials ending on a best arm",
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
# Without these, each format would record when it was written.
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def literal(text: str) -> str:
    """Text that matplotlib will neither parse as maths nor hide from a legend."""
    escaped = text.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{escaped}" if text.startswith("_") else escaped


def caption(name: str, per_step: bool = False) -> str:
    """A variable's or an axis's name in words."""
    is_rate = per_step and name not in ("ended_on_best", "steps")
    return literal(_CAPTIONS.get(name, name)) + (" per step" if is_rate else "")


def tick_text(value: Value) -> str:
    """Grouped thousands, and three digits of a fraction."""
    if isinstance(value, str | bool):
        return literal(str(value))
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def values_text(values: Mapping[str, Value]) -> str:
    """Such as "horizon = 10,000, cost = 1"."""
    parts = [
        f"{name} = {f'{value:,}' if type(value) is int else value_text(value)}"
        for name, value in values.items()
    ]
    return literal(", ".join(parts))


def cell_title(cell: xr.Dataset) -> str:
    """The values that a plot holds fixed."""
    parts = [values_text(fixed_values(cell))]
    if (finished := cell.attrs.get("finished", 1)) < 1:
        parts.append(f"{np.floor(100 * finished):.0f}% finished")
    return ", ".join(filter(None, parts))


def axes_for(cell: xr.Dataset, ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """Labelled axes: the caller's, or those of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot  # picks a backend, which a caller with axes may not want

        _, ax = pyplot.subplots(figsize=PANEL_INCHES, layout="constrained")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.set_title(cell_title(cell), fontsize="medium", wrap=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def is_geometric(values: np.ndarray) -> bool:
    """Whether a log scale spreads an axis's values more evenly than a linear one."""
    values = np.unique(values)
    if len(values) < 3 or values[0] <= 0 or values[-1] < 8 * values[0]:
        return False

    def widest_gap(places: np.ndarray) -> float:
        return np.diff(places).max() / np.ptp(places)

    return widest_gap(np.log(values)) < widest_gap(values)


def group_thousands(axis: Axis) -> None:
    axis.set_major_formatter(
        ticker.FuncFormatter(lambda value, _: f"{round(value, 12):z,.10g}".replace("-", "−"))
    )


def add_legend(
    ax: Axes,
    handles: Sequence[Any] | None = None,
    *,
    beside: bool = False,
    title: str | None = None,
) -> None:
    """A long legend goes beside the plot, where it hides nothing."""
    handles = handles or ax.get_legend_handles_labels()[0]
    place: dict[str, Any] = {"loc": "best"}
    if beside or len(handles) > 6:
        place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "ncols": -(-len(handles) // 18)}
    ax.legend(
        handles=handles,
        title=title,
        fontsize="small",
        title_fontsize="small",
        edgecolor="none",
        handlelength=2.6,
        **place,
    )


def save_figure(figure: Figure, path: Path) -> None:
    """In the format of the path's suffix. The same figure always gives the same bytes."""
    file_format, buffer = path.suffix.removeprefix("."), io.BytesIO()
    with mpl.rc_context({"svg.hashsalt": "bwcro", "pdf.fonttype": 42}):
        figure.savefig(buffer, format=file_format, dpi=160, metadata=_UNDATED.get(file_format))
    write_atomically(path, buffer.getbuffer(), durable=False)
