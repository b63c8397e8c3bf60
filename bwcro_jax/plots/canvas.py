"""What every plot shares: its cell, axes, wording and ticks."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from bwcro_jax.plots.saving import embed_truetype
from bwcro_jax.stats.selection import (
    Selection,
    Value,
    checked_variable,
    fixed_values,
    is_total,
    reporting,
    select,
    single_valued,
    value_text,
)

PANEL_INCHES = (5.6, 4.0)
_CAPTIONS = {
    "action_regret": "regret from wrong actions",
    "labels": "labels bought",
    "spent": "spent on labels",
    "env": "environment",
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
# Digits that fit side by side along the x axis of a figure that is 3.25 inches wide.
DIGITS_ACROSS = 30


def literal(text: str) -> str:
    """Text that matplotlib will neither parse as maths nor hide from a legend."""
    escaped = text.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{escaped}" if text.startswith("_") else escaped


def caption(name: str, per_step: bool = False) -> str:
    """A variable's or an axis's name in words."""
    is_rate = per_step and is_total(name)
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


def cell_of(
    results: xr.Dataset,
    at: Mapping[str, Selection],
    variable: str | None,
    shown: Sequence[str] = (),
) -> tuple[xr.Dataset, str]:
    """What a plot draws: the policies that have the variable, over no axes but those `shown`."""
    results = select(results, at)
    variable = checked_variable(results, variable)
    # A variable's own dimension, such as `arm`, can be one of those shown.
    cell = single_valued(results, shown, variable)
    cell = cell.sortby([name for name in shown if cell[name].dtype.kind in "iuf"])
    return reporting(cell, variable), variable


def axes_for(cell: xr.Dataset, ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """Labelled axes: the caller's, or those of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot  # picks a backend, which a caller with axes may not want

        _, ax = pyplot.subplots(figsize=PANEL_INCHES, layout="constrained")
    embed_truetype(ax)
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


def _grouped(value: float, _position: int | None = None) -> str:
    return f"{round(value, 12):z,.10g}".replace("-", "−")


def group_thousands(axis: Axis) -> None:
    axis.set_major_formatter(ticker.FuncFormatter(_grouped))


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
            if gap > digit * (1 + max(len(_grouped(tick)) for tick in ticks)):
                break
        return ticks


def spaced_ticks(x_axis: Axis, whole: bool = False) -> None:
    x_axis.set_major_locator(_SpacedLocator(steps=[1, 2, 5], integer=whole))
    group_thousands(x_axis)


def named_ticks(ax: Axes, places: Sequence[int], values: Sequence[Value]) -> None:
    """Evenly spaced ticks on x, which slant if their texts might run into each other."""
    texts = [tick_text(value) for value in values]
    if len(texts) * (1 + max(map(len, texts))) > DIGITS_ACROSS + 1:
        ax.set_xticks(places, texts, rotation=30, ha="right", rotation_mode="anchor")
    else:
        ax.set_xticks(places, texts)
