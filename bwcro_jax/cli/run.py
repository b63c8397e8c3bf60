"""The commands that run simulations: `sweep`, `tune`, `paper` and `check`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from bwcro_jax.errors import InputError

_NAMES = "Any of 1, 2, 3, 4, 5, 6, 7, 12, 13 (figures), scaling and bounds. All by default."


@contextlib.contextmanager
def _resumable() -> Iterator[None]:
    """On Ctrl-C, say how to resume, and exit with the shell's status for SIGINT."""
    try:
        yield
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command, without --overwrite, goes on from here.", err=True)
        raise typer.Exit(130) from None


def sweep(
    spec: Annotated[Path, typer.Argument(help="The spec file, in TOML.")],
    out: Annotated[Path, typer.Option(help="The folder that keeps the result.")],
    trials: Annotated[int | None, typer.Option(help="Replaces the spec's trials.")] = None,
    engine: Annotated[
        str | None, typer.Option(help="auto, native or xla. Replaces the spec's engine.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Discard the folder's sweep.")
    ] = False,
    workers: Annotated[
        int | None, typer.Option(help="Threads; by default one for each core or GPU.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on.")
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Show no progress and no table.")] = False,
) -> None:
    """Run a spec. The same command again resumes it, or runs only what was added."""
    from bwcro_jax.stats import table_text
    from bwcro_jax.sweep.run import run

    with _resumable():
        results = run(
            spec,
            trials=trials,
            engine=engine,  # type: ignore[arg-type]  # `run` checks it
            out=out,
            overwrite=overwrite,
            progress=not quiet,
            workers=workers,
            scheduler=scheduler,
        )
    if not quiet:
        typer.echo(table_text(results))
        typer.echo(f"\nSaved in {out}")


def _search_ranges(options: list[str]) -> dict[str, float | tuple[float, ...]]:
    over: dict[str, float | tuple[float, ...]] = {}
    for key, _, text in (option.partition("=") for option in options):
        try:
            over[key] = tuple(map(float, text.split(":"))) if ":" in text else float(text)
        except ValueError:
            raise InputError(
                f"--over {key}: write KEY=LOW:HIGH, or KEY=STEP for an array"
            ) from None
    return over


def tune(
    spec: Annotated[Path, typer.Argument(help="The spec file, in TOML.")],
    over: Annotated[
        list[str],
        typer.Option(help="KEY=LOW:HIGH for a number, or KEY=STEP for an array. Repeat it."),
    ],
    policy: Annotated[str | None, typer.Option(help="Which one, if the spec has several.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for tuned.toml and the fresh trials.")
    ] = None,
    generations: Annotated[int, typer.Option(help="Steps of the search.")] = 60,
    population: Annotated[int, typer.Option(help="Candidates in each: an even number.")] = 32,
    search_trials: Annotated[int | None, typer.Option(help="Trials of each candidate.")] = None,
    trials: Annotated[int | None, typer.Option(help="Replaces the spec's trials.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Discard the folder's sweep.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Show no progress.")] = False,
) -> None:
    """Search a policy's numbers for the least regret. Ctrl-C reports the best so far."""
    from bwcro_jax import tuning

    tuned = tuning.tune(
        policy,
        _search_ranges(over),
        spec=spec,
        generations=generations,
        population=population,
        search_trials=search_trials,
        trials=trials,
        out=out,
        overwrite=overwrite,
        progress=not quiet,
    )
    typer.echo(f"{tuned}\n\nSaved in {out}" if out else tuned)


def paper(
    out: Annotated[Path, typer.Option(help="The folder for figures, data and the report.")],
    names: Annotated[list[str] | None, typer.Argument(help=_NAMES)] = None,
    trials: Annotated[int | None, typer.Option(help="Replaces every experiment's trials.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Few trials, on smaller grids.")] = False,
    r6a: Annotated[
        Path | None, typer.Option(help="Yahoo's log for Figure 5: a file, a folder or a glob.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Discard these experiments' stored sweeps.")
    ] = False,
) -> None:
    """Reproduce the paper's figures and test its claims. The same command again resumes."""
    from bwcro_jax.paper.reproduce import reproduce

    with _resumable():
        reproduce(
            names or [],
            out,
            trials=trials,
            quick=quick,
            r6a=r6a,
            overwrite=overwrite,
            echo=typer.echo,
        )


def check(
    seconds: Annotated[
        float, typer.Option(min=0, max=3600, help="About how long the benchmark takes; 0 skips it.")
    ] = 60,
) -> None:
    """Describe this machine, check its engines and time them, as a report for a bug report."""
    from bwcro_jax.debug import report

    text, passed = report.check(seconds, lambda line: typer.echo(f"{line} ...", err=True))
    typer.echo(f"\n{text}")
    raise typer.Exit(0 if passed else 1)
