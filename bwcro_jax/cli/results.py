"""`bwcro plot`, and the options of every command that reads a result."""

import enum
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bwcro_jax.errors import InputError, unknown

if TYPE_CHECKING:
    import xarray as xr

app = typer.Typer()

_NUMERIC_KEYS = ("linewidth", "lw", "markersize", "ms", "alpha", "zorder")
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A sweep's folder, or a result file.")]
At = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=VALUE",
        help="Keep one value of an axis, or one policy, as in gap=0.1. Repeat it to keep more.",
    ),
]


class Format(enum.StrEnum):
    png = "png"
    pdf = "pdf"
    svg = "svg"


def selected(folder: Path, at: list[str] | None) -> "xr.Dataset":
    from bwcro_jax.stats.selection import select
    from bwcro_jax.sweep.store import load

    wanted: dict[str, list[str]] = {}
    for item in at or ():
        name, equals, value = item.partition("=")
        if not equals:
            raise InputError(f"--at {item}: should be NAME=VALUE, such as gap=0.1")
        wanted.setdefault(name.strip(), []).append(value)
    return select(load(folder), wanted)


def _styles(items: list[str], results: "xr.Dataset") -> dict[str, dict[str, object]]:
    from bwcro_jax.plots.style import looks_for

    styles: dict[str, dict[str, object]] = {}
    known = looks_for(results, None)
    for item in items:
        if not (found := re.fullmatch(r"(.+?)\.([a-z]+)=(.*)", item)):
            raise InputError(f"--style {item}: should be POLICY.KEY=VALUE, such as wiw.color=red")
        name, key, value = found.groups()
        if name not in known:
            raise InputError(unknown("policy", name, known))
        is_number = key in _NUMERIC_KEYS and re.fullmatch(r"\d*\.?\d+", value)
        styles.setdefault(name, {})[key] = float(value) if is_number else value
    looks_for(results, styles)
    return styles


@app.command()
def plot(
    folder: Folder,
    at: At = None,
    out: Annotated[Path | None, typer.Option(help="Where to; DIR/plots by default.")] = None,
    file_format: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.png,
    quantiles: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="Draw medians in this band of trials, as 0.1 0.9."),
    ] = None,
    width: Annotated[
        float | None, typer.Option(min=2, max=30, help="In inches, such as a column's 3.25.")
    ] = None,
    style: Annotated[
        list[str] | None,
        typer.Option(
            metavar="POLICY.KEY=VALUE",
            help="A policy's color, linestyle, linewidth, marker or label. Repeat it for more.",
        ),
    ] = None,
) -> None:
    """Draw the plots that apply to a result, replacing those drawn before."""
    from bwcro_jax.plots.bands import check_band
    from bwcro_jax.plots.gallery import figures
    from bwcro_jax.plots.saving import save_figure

    results = selected(folder, at)
    if not results["labels"].count():
        raise InputError(f"no trial to plot has finished yet in {folder}")
    styles = _styles(style or [], results)
    if quantiles is not None:
        check_band(quantiles)
        if "labels_trial_curve" not in results:
            warnings.warn(
                'no plots over time: their quantiles need keep = ["trial_curves"] in the spec',
                stacklevel=1,
            )
    out = out or (folder.parent if folder.is_file() else folder) / "plots"
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out must be a folder")
    out.mkdir(parents=True, exist_ok=True)
    for name, figure in figures(results, quantiles=quantiles, styles=styles, width=width):
        save_figure(figure, path := out / f"{name}.{file_format}")
        typer.echo(path)
