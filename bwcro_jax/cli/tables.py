"""`bwcro table`, `bwcro compare` and `bwcro trials`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bwcro_jax.cli.results import At, Folder, selected
from bwcro_jax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer()


class Format(StrEnum):
    text = "text"
    latex = "latex"
    markdown = "markdown"


_Variable = Annotated[str | None, typer.Option(help="By default regret, or reward in a replay.")]
_PerStep = Annotated[bool, typer.Option("--per-step", help="Divide totals by steps.")]
_Confidence = Annotated[float, typer.Option(help="The level of intervals and tests.")]
_Format = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print.")]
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


def _given(**options: str | None) -> dict[str, str]:
    return {name: value for name, value in options.items() if value is not None}


def _put_out(table: "pd.DataFrame", form: Format, csv: Path | None, overwrite: bool) -> None:
    from bwcro_jax import stats
    from bwcro_jax.stats.text import aligned, columns_of

    if csv is not None:
        if form is not Format.text:
            raise InputError(f"choose --csv or --format {form}; to save the latter, add > FILE")
        stats.to_csv(table, csv, overwrite=overwrite)
        typer.echo(f"Saved {csv}")
    elif form is Format.text:
        typer.echo(aligned(columns_of(table), table.attrs.get("note", "")).rstrip())
    else:
        typer.echo((stats.to_latex if form is Format.latex else stats.to_markdown)(table), nl=False)


@app.command()
def table(
    folder: Folder,
    at: At = None,
    versus: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show paired differences from this policy.")
    ] = None,
    variable: Annotated[
        str | None, typer.Option(help="Show only this one. Regret, where only one fits.")
    ] = None,
    quantiles: Annotated[
        bool, typer.Option("--quantiles", help="Show the distribution over trials.")
    ] = False,
    per_step: _PerStep = False,
    confidence: _Confidence = 0.95,
    form: _Format = Format.text,
    across: Annotated[
        str | None, typer.Option(metavar="AXIS", help="What heads a LaTeX or Markdown table.")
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
) -> None:
    """Print a result's means with intervals. LaTeX and Markdown mark the best and its ties."""
    from bwcro_jax import stats
    from bwcro_jax.stats.selection import checked_variable, rivals_of
    from bwcro_jax.stats.tables import trial_table
    from bwcro_jax.stats.text import paired_text

    if per_trial and (csv is None or versus is not None or variable or per_step):
        raise InputError("--per-trial needs --csv FILE, and no --versus, --variable or --per-step")
    if quantiles and (per_trial or versus is not None):
        raise InputError("--quantiles goes with neither --versus nor --per-trial")
    shows_means = csv is None and versus is None and not quantiles
    marks = _given(across=across, test=test, correction=correction, family=family, better=better)
    unused = [name for name in marks if name != "better" or versus is None]
    if unused and (form is Format.text or not shows_means):
        raise InputError(
            f"--{unused[0]} is for means in --format latex or markdown; "
            "`bwcro compare` prints tests"
        )
    results = selected(folder, at)
    if variable == "final_arm" and versus is None and not quantiles:  # an arm has no mean
        _put_out(stats.choices(results, confidence=confidence), form, csv, overwrite)
    elif shows_means and form is Format.text:
        typer.echo(
            stats.table_text(results, variable, rows=None, per_step=per_step, confidence=confidence)
        )
    elif shows_means:
        typeset = stats.to_latex if form is Format.latex else stats.to_markdown
        options = marks | _given(variable=variable)
        text = typeset(
            results, overwrite=False, per_step=per_step, confidence=confidence, **options
        )
        typer.echo(text, nl=False)
    elif versus is not None:
        others, variable = rivals_of(results, versus), checked_variable(results, variable)
        found = stats.paired(
            results,
            others,
            versus,
            variable,
            better=better,  # type: ignore[arg-type]
            per_step=per_step,
            confidence=confidence,
        )
        if csv is None and form is Format.text:
            typer.echo(paired_text(results, found, variable, per_step, confidence))
        else:
            _put_out(found, form, csv, overwrite)
    elif quantiles:
        _put_out(stats.quantiles(results, variable, per_step=per_step), form, csv, overwrite)
    elif per_trial:
        _put_out(trial_table(results), form, csv, overwrite)
    else:
        found = stats.summary(results, variable, per_step=per_step, confidence=confidence)
        _put_out(found, form, csv, overwrite)


@app.command()
def compare(
    folder: Folder,
    at: At = None,
    versus: Annotated[
        str | None, typer.Option(metavar="NAME", help="Test against this policy, not every pair.")
    ] = None,
    variable: _Variable = None,
    test: _Test = None,
    correction: _Correction = None,
    family: _Family = None,
    better: _Better = None,
    per_step: _PerStep = False,
    confidence: _Confidence = 0.95,
    form: _Format = Format.text,
    csv: _Csv = None,
    overwrite: _Overwrite = False,
) -> None:
    """Test policies against each other, with p-values corrected for the number of tests."""
    from bwcro_jax import stats

    options = _given(test=test, correction=correction, family=family, better=better)
    found = stats.compare(
        selected(folder, at),
        versus,
        variable,
        per_step=per_step,
        confidence=confidence,
        **options,  # type: ignore[arg-type]
    )
    _put_out(found, form, csv, overwrite)


@app.command()
def trials(
    folder: Folder,
    half_width: Annotated[float, typer.Option(help="The ± that each interval should have.")],
    at: At = None,
    relative: Annotated[
        bool, typer.Option("--relative", help="Take it as a share of the estimate, as 0.05.")
    ] = False,
    versus: Annotated[
        str | None, typer.Option(metavar="NAME", help="Size paired differences from this policy.")
    ] = None,
    variable: _Variable = None,
    per_step: _PerStep = False,
    confidence: _Confidence = 0.95,
    form: _Format = Format.text,
    csv: _Csv = None,
    overwrite: _Overwrite = False,
) -> None:
    """Estimate how many trials a wanted interval needs."""
    from bwcro_jax import stats

    found = stats.trials_needed(
        selected(folder, at),
        half_width,
        variable,
        versus=versus,
        relative=relative,
        per_step=per_step,
        confidence=confidence,
    )
    _put_out(found, form, csv, overwrite)
