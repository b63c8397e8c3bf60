"""`bwcro plot` and `bwcro table`."""

import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bwcro_jax.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

app = typer.Typer()

_Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A sweep's folder, or a result file.")]
_At = Annotated[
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


def _selected(folder: Path, at: list[str] | None) -> "xr.Dataset":
    from bwcro_jax.stats.selection import select
    from bwcro_jax.sweep.store import load

    wanted: dict[str, list[str]] = {}
    for item in at or ():
        name, equals, value = item.partition("=")
        if not equals:
            raise InputError(f"--at {item}: should be NAME=VALUE, such as gap=0.1")
        wanted.setdefault(name.strip(), []).append(value)
    return select(load(folder), wanted)


@app.command()
def plot(
    folder: _Folder,
    at: _At = None,
    out: Annotated[Path | None, typer.Option(help="Where to; DIR/plots by default.")] = None,
    file_format: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.png,
) -> None:
    """Draw the plots that apply to a result, replacing those drawn before."""
    from bwcro_jax.plots.canvas import save_figure
    from bwcro_jax.plots.gallery import figures

    results = _selected(folder, at)
    if not results["labels"].count():
        raise InputError(f"no trial to plot has finished yet in {folder}")
    out = out or (folder.parent if folder.is_file() else folder) / "plots"
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out must be a folder")
    out.mkdir(parents=True, exist_ok=True)
    for name, figure in figures(results):
        save_figure(figure, path := out / f"{name}.{file_format}")
        typer.echo(path)


@app.command()
def table(
    folder: _Folder,
    at: _At = None,
    versus: Annotated[
        str | None,
        typer.Option(metavar="LABEL", help="Show paired differences from this policy."),
    ] = None,
    variable: Annotated[
        str | None, typer.Option(help="Show only this one. --versus takes regret by default.")
    ] = None,
    per_step: Annotated[bool, typer.Option("--per-step", help="Divide totals by steps.")] = False,
    confidence: Annotated[float, typer.Option(help="The intervals' level.")] = 0.95,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a CSV file.")] = None,
    per_trial: Annotated[
        bool, typer.Option("--per-trial", help="Write every trial's totals to --csv.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the CSV file.")] = False,
) -> None:
    """Print a result's means, or paired differences, with confidence intervals."""
    from bwcro_jax import stats
    from bwcro_jax.stats.selection import checked_variable, policies_of, select
    from bwcro_jax.stats.text import paired_text, table_text

    if per_trial and (csv is None or versus is not None or variable or per_step):
        raise InputError("--per-trial needs --csv FILE, and no --versus, --variable or --per-step")
    results = _selected(folder, at)
    if versus is not None:
        select(results, {"policy": versus})
        if not (others := [label for label in policies_of(results) if label != versus]):
            raise InputError(f"--versus needs a second policy, and there is only {versus!r}")
        variable = checked_variable(results, variable)
        found = stats.paired(
            results, others, versus, variable, per_step=per_step, confidence=confidence
        )
        if csv is None:
            typer.echo(paired_text(results, found, variable, per_step, confidence))
        else:
            stats.to_csv(found, csv, overwrite=overwrite)
    elif csv is None:
        typer.echo(
            table_text(results, variable, rows=None, per_step=per_step, confidence=confidence)
        )
    elif per_trial:
        stats.to_csv(results, csv, per_trial=True, overwrite=overwrite)
    else:
        found = stats.summary(results, variable, per_step=per_step, confidence=confidence)
        stats.to_csv(found, csv, overwrite=overwrite)
    if csv is not None:
        typer.echo(f"Saved {csv}")
