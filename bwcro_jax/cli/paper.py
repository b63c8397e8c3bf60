"""`bwcro paper`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

_NAMES = "Any of 1, 2, 3, 4, 5, 6, 7, 12, 13 (figures), scaling and bounds. All by default."


@app.command()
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

    try:
        reproduce(
            names or [],
            out,
            trials=trials,
            quick=quick,
            r6a=r6a,
            overwrite=overwrite,
            say=typer.echo,
        )
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command, without --overwrite, goes on from here.", err=True)
        raise typer.Exit(130) from None
