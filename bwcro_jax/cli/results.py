"""The commands that read a result: `bwcro table`, `compare`, `trials` and `plot`."""

import enum
import re
import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bwcro_jax.errors import InputError, unknown

if TYPE_CHECKING:
    import xarray as xr

_NUMERIC_KEYS = ("linewidth", "lw", "markersize", "ms", "alpha", "zorder")


class TableFormat(enum.StrEnum):
    text = "text"
    latex = "latex"
    markdown = "markdown"


class ImageFormat(enum.StrEnum):
    png = "png"
    pdf = "pdf"
    svg = "svg"


_Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A sweep's folder, or a result file.")]
_At = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=VALUE",
        help="Keep one value of an axis, or one policy, as in gap=0.1. Repeat it to keep more.",
    ),
]
_Names = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=TEXT", help="Your own text for a name, which may be maths: gap=$g$."
    ),
]
_Versus = Annotated[str | None, typer.Option(metavar="NAME", help="The policy to subtract.")]
_Variable = Annotated[str | None, typer.Option(help="By default regret, or reward in a replay.")]
_PerStep = Annotated[bool, typer.Option("--per-step", help="Divide totals by steps.")]
_Confidence = Annotated[float, typer.Option(help="The level of intervals and tests.")]
_TableFormat = Annotated[
    TableFormat, typer.Option("--format", case_sensitive=False, help="How to print.")
]
_Csv = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a CSV file.")]
_Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the CSV file.")]
# The library checks these, and names the choices.
_Test = Annotated[str | None, typer.Option(metavar="t|wilcoxon", help="By default t.")]
_Correction = Annotated[
    str | None, typer.Option(metavar="holm|bonferroni|bh|by|none", help="By default holm.")
]
_Family = Annotated[
    str | None, typer.Option(metavar="table|cell", help="What to correct over; by default table.")
]
_Better = Annotated[
    str | None, typer.Option(metavar="less|more", help="Which way your own variable is better.")
]
_ImageFormat = Annotated[ImageFormat, typer.Option("--format", case_sensitive=False)]


def _split(flag: str, items: list[str] | None) -> list[tuple[str, str]]:
    if bad := [item for item in items or () if "=" not in item]:
        raise InputError(f"{flag} {bad[0]}: should be NAME=VALUE, such as gap=0.1")
    return [(name.strip(), value) for name, value in (item.split("=", 1) for item in items or ())]


def _load(folder: Path, at: list[str] | None) -> "xr.Dataset":
    """Load a result, and keep what the `--at` options select."""
    from bwcro_jax.stats.selection import select
    from bwcro_jax.sweep.store import load

    pairs = _split("--at", at)
    return select(load(folder), {name: [x for k, x in pairs if k == name] for name, _ in pairs})


def _given(**options: str | None) -> dict[str, Any]:
    """The options that were set, so that the others take the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}


def _output(
    table: Any, form: TableFormat, csv: Path | None, overwrite: bool, **typesetting: Any
) -> None:
    """Print or save a DataFrame, or typeset a result."""
    from bwcro_jax.stats import export, text

    if csv is not None:
        if form is not TableFormat.text:
            raise InputError(f"choose --csv or --format {form}; to save the latter, add > FILE")
        export.to_csv(table, csv, overwrite=overwrite)
        typer.echo(f"Saved {csv}")
    elif form is TableFormat.text:
        typer.echo(text.format_table(text.format_columns(table), table.attrs["note"]))
    else:
        typeset = export.to_latex if form is TableFormat.latex else export.to_markdown
        typer.echo(typeset(table, **typesetting), nl=False)


def table(
    folder: _Folder,
    at: _At = None,
    versus: _Versus = None,
    variable: Annotated[list[str] | None, typer.Option(help="Repeat it to show several.")] = None,
    quantiles: Annotated[
        bool, typer.Option("--quantiles", help="Show the distribution over trials.")
    ] = False,
    per_step: _PerStep = False,
    confidence: _Confidence = 0.95,
    form: _TableFormat = TableFormat.text,
    across: Annotated[
        str | None, typer.Option(metavar="AXIS", help="The columns of a LaTeX or Markdown table.")
    ] = None,
    test: _Test = None,
    correction: _Correction = None,
    family: _Family = None,
    better: _Better = None,
    csv: _Csv = None,
    per_trial: Annotated[
        bool, typer.Option("--per-trial", help="Write every trial's totals to --csv.")
    ] = False,
    overwrite: _Overwrite = False,
    name: _Names = None,
    distinct: Annotated[bool, typer.Option("--distinct", help="Repeat no row in --csv.")] = False,
) -> None:
    """Print a result's means with intervals. LaTeX and Markdown mark the best and its ties."""
    from bwcro_jax.stats import paired, selection, tables, text

    if per_trial and (csv is None or versus is not None or per_step):
        raise InputError("--per-trial needs --csv FILE, and no --versus or --per-step")
    if quantiles and (per_trial or versus is not None):
        raise InputError("--quantiles goes with neither --versus nor --per-trial")
    options: dict[str, Any] = {"per_step": per_step, "confidence": confidence}
    distinct = distinct or csv is None
    prints_text = csv is None and form is TableFormat.text
    typesets_means = csv is None and not prints_text and versus is None and not quantiles
    ranking = _given(across=across, test=test, correction=correction, family=family, better=better)
    unused = [flag for flag in ranking if flag != "better" or versus is None]
    if unused and not typesets_means:
        where = "means in --format latex or markdown"
        raise InputError(f"--{unused[0]} is for {where}; `bwcro compare` prints tests")
    results = _load(folder, at)
    first, *more = selection.resolve_variables(results, variable)
    names = dict(_split("--name", name))
    output = partial(_output, form=form, csv=csv, overwrite=overwrite, names=names)
    if more and (quantiles or versus is not None):
        raise InputError("--versus and --quantiles show one --variable at a time")
    if quantiles:
        output(tables.quantiles(results, first, per_step=per_step, distinct=distinct))
    elif versus is not None:
        others, versus = selection.split_policies(results, versus, first)
        frame = paired(results, others, versus, first, distinct=distinct, **options, **ranking)
        if prints_text:
            typer.echo(text.paired_text(results, frame))
        else:
            output(frame)
    elif per_trial:
        output(tables.trial_table(results, variable, distinct=distinct))
    elif variable == ["final_arm"]:  # an arm has no mean
        output(tables.choices(results, confidence=confidence, distinct=distinct))
    elif prints_text:
        typer.echo(text.table_text(results, variable, rows=None, **options))
    elif typesets_means:
        output(results, variable=variable, **options, **ranking)
    else:
        output(tables.summary(results, variable, distinct=distinct, **options))


def compare(
    folder: _Folder,
    at: _At = None,
    versus: _Versus = None,
    variable: _Variable = None,
    test: _Test = None,
    correction: _Correction = None,
    family: _Family = None,
    better: _Better = None,
    per_step: _PerStep = False,
    confidence: _Confidence = 0.95,
    form: _TableFormat = TableFormat.text,
    csv: _Csv = None,
    overwrite: _Overwrite = False,
) -> None:
    """Test policies against each other, with p-values corrected for the number of tests."""
    from bwcro_jax import stats

    options = _given(test=test, correction=correction, family=family, better=better)
    options |= {"per_step": per_step, "confidence": confidence, "distinct": csv is None}
    _output(stats.compare(_load(folder, at), versus, variable, **options), form, csv, overwrite)


def trials(
    folder: _Folder,
    half_width: Annotated[float, typer.Option(help="The ± that each interval should have.")],
    at: _At = None,
    relative: Annotated[
        bool, typer.Option("--relative", help="Take it as a share of the estimate, as 0.05.")
    ] = False,
    versus: _Versus = None,
    variable: _Variable = None,
    per_step: _PerStep = False,
    confidence: _Confidence = 0.95,
    form: _TableFormat = TableFormat.text,
    csv: _Csv = None,
    overwrite: _Overwrite = False,
) -> None:
    """Estimate how many trials a wanted interval needs."""
    from bwcro_jax import stats

    options: dict[str, Any] = {"relative": relative, "per_step": per_step, "confidence": confidence}
    options["distinct"] = csv is None
    frame = stats.trials_needed(_load(folder, at), half_width, variable, versus=versus, **options)
    _output(frame, form, csv, overwrite)


def _parse_styles(items: list[str], known: list[str]) -> dict[str, dict[str, object]]:
    styles: dict[str, dict[str, object]] = {}
    for item in items:
        if not (found := re.fullmatch(r"(.+?)\.([a-z]+)=(.*)", item)):
            raise InputError(f"--style {item}: should be POLICY.KEY=VALUE, such as wiw.color=red")
        name, key, value = found.groups()
        if name not in known:
            raise InputError(unknown("policy", name, known))
        is_number = key in _NUMERIC_KEYS and re.fullmatch(r"\d*\.?\d+", value)
        styles.setdefault(name, {})[key] = float(value) if is_number else value
    return styles


def plot(
    folder: _Folder,
    at: _At = None,
    out: Annotated[Path | None, typer.Option(help="A folder; DIR/plots by default.")] = None,
    file_format: _ImageFormat = ImageFormat.png,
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
    versus: _Versus = None,
    name: _Names = None,
) -> None:
    """Draw the plots that apply to a result, replacing those drawn before."""
    from matplotlib.textpath import TextPath

    from bwcro_jax.plots.canvas import save_figure
    from bwcro_jax.plots.lines import check_quantiles
    from bwcro_jax.plots.panels import default_figures
    from bwcro_jax.plots.style import styles

    results = _load(folder, at)
    if not results["labels"].count():
        raise InputError(f"no trial to plot has finished yet in {folder}")
    names, looks = dict(_split("--name", name)), _parse_styles(style or [], list(styles(results)))
    for key, text in names.items():
        try:
            TextPath((0, 0), text.strip() or key)
        except ValueError:
            raise InputError(f"--name {key}={text}: matplotlib cannot set this maths") from None
    if quantiles is not None:
        check_quantiles(quantiles)
        if "labels_trial_curve" not in results:
            message = 'no plots over time: their quantiles need keep = ["trial_curves"] in the spec'
            warnings.warn(message, stacklevel=1)
    out = out or (folder.parent if folder.is_file() else folder) / "plots"
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out must be a folder")
    options = _given(versus=versus) | {"styles": looks, "names": names}
    for file, figure in default_figures(results, width, quantiles, **options):
        out.mkdir(parents=True, exist_ok=True)  # only now that the options are known to be good
        save_figure(figure, path := out / f"{file}.{file_format}")
        typer.echo(path)
