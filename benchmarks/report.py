"""The benchmark's output: Markdown tables and a chart."""

from pathlib import Path
from typing import Any

from benchmarks.workloads import RELEASED

NAMES = {
    "bwcro_jax": "bwcro_jax",
    "users_policy": "a user's own policy",
    "xla": "the xla engine",
    "c": "C, vectorised",
    "numba": "Numba",
    "blas": "Numba and BLAS",
    "sherman_morrison": "the same, by Sherman–Morrison",
    "released": f"bwcro_jax at {RELEASED}",
    "textbook": "textbook JAX",
    "reinforced_lib": "reinforced-lib",
    "smpybandits": "SMPyBandits",
    "coba": "coba",
}
AGREEMENT = 4  # standard errors
_COLOURS = {"bwcro_jax": "#0072B2", "users_policy": "#0072B2", "xla": "#56B4E9"}


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def tables(report: dict[str, Any]) -> str:
    lines = [
        "| workload | contender | ns per trial-step | × bwcro_jax's time | target "
        "| compile, s | peak MB | regret gap, SE |",
        "|---|---|--:|--:|---|--:|--:|--:|",
    ]
    for workload, rows in report["workloads"].items():
        for position, (contender, row) in enumerate(rows.items()):
            compared = "ratio" in row
            target = row.get("target")
            cells = [
                "" if position else workload,
                NAMES[contender],
                _figure(row["nanoseconds"]),
                _figure(row["ratio"]) if compared else "",
                f"≥ {target:g}: {_verdict(row['ratio'] >= target)}" if compared and target else "",
                f"{row['compile_seconds']:.1f}",
                f"{row['peak_megabytes']:.0f}",
                f"{row['deviation']:.1f}" if compared else "",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    lines += ["", "| check | measured | target |", "|---|--:|---|"]
    for check in report["checks"]:
        met = _verdict(check["value"] <= check["at_most"])
        lines.append(f"| {check['what']} | {check['value']:.3g} | ≤ {check['at_most']:g}: {met} |")
    return "\n".join(lines) + "\n"


def chart(report: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure  # the figures are worth having without it

    workloads = report["workloads"]
    heights = [len(rows) + 1 for rows in workloads.values()]
    figure = Figure((7.5, 0.24 * sum(heights) + 1), layout="constrained")
    panels = figure.subplots(len(workloads), sharex=True, squeeze=False, height_ratios=heights)[
        :, 0
    ]
    for ax, (workload, rows) in zip(panels, workloads.items(), strict=True):
        order = sorted(rows, key=lambda name: -rows[name]["nanoseconds"])
        times = [rows[name]["nanoseconds"] for name in order]
        colours = [_COLOURS.get(name, "#BBBBBB") for name in order]
        bars = ax.barh([NAMES[name] for name in order], times, color=colours, log=True)
        ax.bar_label(bars, list(map(_figure, times)), padding=3, fontsize=8)
        ax.set_title(workload.replace("`", ""), loc="left", fontsize=10)
        ax.spines[["top", "right"]].set_visible(False)
        ax.margins(x=0.1)
    panels[-1].set_xlabel("nanoseconds per trial-step (log scale; shorter is faster)")
    figure.suptitle(report["machine"]["summary"], fontsize=9)
    figure.savefig(path, dpi=110)
