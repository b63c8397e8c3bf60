"""Each experiment's figure, drawn from its results."""

import functools
from collections.abc import Callable
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bwcro_jax import plots, theory
from bwcro_jax.paper.claims.short_horizons import CHANCE, three_labels
from bwcro_jax.paper.click_log import is_generated
from bwcro_jax.paper.experiments import EXPERIMENTS
from bwcro_jax.paper.panels import cell_text, finish, new_figure, panels
from bwcro_jax.plots.style import styles

_GUIDE: dict[str, Any] = {"color": "black", "linewidth": 1.0, "zorder": 1.5}


def _by_gap(cell: xr.Dataset, ax: Axes, variable: str = "regret", log_y: bool = True) -> None:
    plots.against(cell, "gap", variable, per_step=True, log_x=True, log_y=log_y, ax=ax)
    gap = float(theory.worst_case_gap(cell["horizon"], cell["cost"]))
    ax.axvline(gap, linestyle=":", label=r"$\Delta = (c/T)^{1/3}$", **_GUIDE)


def _commitments(cell: xr.Dataset, ax: Axes) -> None:
    _by_gap(cell, ax, "ended_on_best", log_y=False)
    ax.set_ylabel("share of trials on the better arm")


def _ablations(cell: xr.Dataset, ax: Axes) -> None:
    _by_gap(cell, ax, log_y=False)


def _by_noise(cell: xr.Dataset, ax: Axes) -> None:
    plots.against(cell, "noise_var", per_step=True, log_x=True, log_y=True, ax=ax)


def _by_horizon(cell: xr.Dataset, ax: Axes) -> None:
    plots.against(cell, "horizon", "reward", log_x=False, log_y=False, ax=ax)
    horizons = cell["horizon"]
    ideal = three_labels(cell) * horizons
    ax.plot(horizons, ideal, linestyle="--", label="3 labels, perfect play", **_GUIDE)
    ax.plot(horizons, CHANCE * horizons, linestyle=":", label="chance", **_GUIDE)


def _clicks(results: xr.Dataset) -> Figure:
    def draw(cell: xr.Dataset, ax: Axes) -> None:
        plots.over_time(cell, "reward", per_step=True, log_x=False, log_y=False, ax=ax)

    source = "a GENERATED log, not Yahoo's data" if is_generated(results) else "an R6A log"
    return panels(f"Figure 5: clicks replayed from {source}", results, draw, columns="cost")


def _scaling(results: xr.Dataset) -> Figure:
    means = results["regret"].mean("trial")
    worst = results.isel(gap=means.argmax("gap")).drop_vars("gap")
    fitted, looks = theory.exponents(results), styles(results)
    figure = new_figure(1, 3)
    slices = {"horizon": {"cost": 0}, "cost": {"horizon": -1}}
    for ax, (axis, fixed) in zip(figure.axes, slices.items(), strict=False):
        cell = worst.isel(fixed)
        plots.against(cell, axis, log_x=True, log_y=True, ax=ax)
        ax.set_ylabel("worst regret over Δ")
        ax.set_title(cell_text({name: cell[name].item() for name in fixed}), fontsize="medium")
        anchor = 1.6 * float(cell["regret"].isel({axis: 0}).mean("trial").max())
        slope = anchor * (cell[axis] / cell[axis][0]) ** fitted["theory"].xs(axis, level=1).iloc[0]
        ax.plot(cell[axis], slope, linestyle=":", label="theory: 2/3 in T, 1/3 in c", **_GUIDE)
    ax, policies = figure.axes[-1], results["policy"].values.tolist()
    for column, axis in enumerate(slices):
        found = fitted.xs(axis, level=1)
        ax.hlines(found["theory"].iloc[0], column - 0.4, column + 0.4, linestyle=":", **_GUIDE)
        for position, policy in enumerate(policies):
            place = column + 0.7 * ((position + 0.5) / len(policies) - 0.5)
            ax.vlines(place, found["low"][policy], found["high"][policy], color=looks[policy].color)
            ax.plot(place, found["exponent"][policy], **looks[policy].line)
    ax.set_xticks([0, 1], ["horizon T", "label cost c"])
    ax.set(ylabel="fitted exponent", xlabel="exponent of", ylim=(0, 1))
    ax.set_title("fitted to the whole grid", fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
    return finish(figure, "How worst-case regret grows, on two arms", results)


def _bounds(results: xr.Dataset) -> Figure:
    arms = EXPERIMENTS["bounds"].spec()["env"]["arms"]

    def draw(cell: xr.Dataset, ax: Axes) -> None:
        plots.against(cell, "horizon", log_x=True, log_y=True, ax=ax)
        looks = styles(cell)
        for label, bound, color in (
            ("Theorem 1, over WiW", theory.wiw_bound, looks["WiW"].color),
            ("Theorem 2, over Fixed-N", theory.fixed_n_bound, looks["Fixed-N"].color),
            ("Theorem 3, under all", theory.lower_bound, "black"),
        ):
            values = bound(cell["horizon"], cell["cost"], arms)
            ax.plot(cell["horizon"], values, ":", label=label, color=color)

    return panels(f"Regret and its bounds on Theorem 3's instance, k = {arms}", results, draw)


def _figure(title: str, draw: Callable[..., None], **layout: Any) -> Callable[[xr.Dataset], Figure]:
    return functools.partial(panels, title, draw=draw, **layout)


_GRID = {"rows": "cost", "columns": "horizon"}
FIGURES: dict[str, Callable[[xr.Dataset], Figure]] = {
    "figure1": _figure("Figure 1: regret against the gap", _by_gap, columns="horizon"),
    "figure2": _figure("Figure 2: committing to the better arm", _commitments),
    "figure3": _figure("Figure 3: Worth-it-Width and its ablations", _ablations),
    "figure4": _figure("Figure 4: linear contexts, d = k = 5", _by_noise, columns="cost"),
    "figure5": _clicks,
    "figure6": _figure("Figure 6: short horizons, means 0.2 and 0.8", _by_horizon, columns="delta"),
    "figure7": _figure("Figure 7: dimension of the contexts, k = 5", _by_noise, columns="dim"),
    "figure12": _figure("Figure 12: costs, horizons and the doubling trick", _by_gap, **_GRID),
    "figure13": _figure("Figure 13: ablations over costs and horizons", _ablations, **_GRID),
    "scaling": _scaling,
    "bounds": _bounds,
}
