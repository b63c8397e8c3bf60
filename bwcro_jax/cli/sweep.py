"""`bwcro sweep`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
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
        int | None, typer.Option(help="Threads; one a core or GPU by default.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on.")
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Show no progress and no table.")] = False,
) -> None:
    """Run a spec. The same command again resumes it, or runs only what was added."""
    from bwcro_jax.stats import table_text
    from bwcro_jax.sweep.run import run

    try:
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
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command, without --overwrite, goes on from here.", err=True)
        raise typer.Exit(130) from None
    if not quiet:
        typer.echo(table_text(results))
        typer.echo(f"\nSaved in {out}")
