"""`bwcro plan`."""

from pathlib import Path
from typing import Annotated

import typer

from bwcro_jax.errors import InputError

app = typer.Typer()

_OWN_PLOT = Path("bwcro-plan.png")


def _counts(text: str) -> tuple[int, int]:
    try:
        successes, labels = map(int, text.split("/"))
    except ValueError:
        raise InputError(f"--pilot {text}: should be SUCCESSES/LABELS, such as 12/400") from None
    return successes, labels


def _check_plot(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg") or path.is_dir():
        raise InputError(f"--plot {path}: should be a file that ends in .png, .pdf or .svg")
    if not path.parent.is_dir():
        raise InputError(f"--plot {path}: there is no folder {path.parent}")
    if path.exists() and path != _OWN_PLOT and not overwrite:
        raise InputError(f"{path} exists; pass --overwrite to replace it")


@app.command()
def plan(
    horizon: Annotated[float, typer.Option(metavar="N", help="Decisions still to be made.")],
    label_cost: Annotated[float, typer.Option(help="The price of one label.")],
    reward_value: Annotated[
        float, typer.Option(help="What one success is worth, in the same currency.")
    ] = 1.0,
    arms: Annotated[int | None, typer.Option(help="Options to choose among.")] = None,
    rate: Annotated[
        float | None, typer.Option(help="A typical arm's success rate, such as 0.025.")
    ] = None,
    spread: Annotated[
        float | None, typer.Option(help="The standard deviation of arms' rates, such as 0.01.")
    ] = None,
    prior: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="A B", help="A Beta prior, in place of --rate and --spread."),
    ] = None,
    pilot: Annotated[
        list[str] | None,
        typer.Option(metavar="SUCCESSES/LABELS", help="Counts so far. Give it once for each arm."),
    ] = None,
    plot: Annotated[Path, typer.Option(metavar="FILE", help="Where the plot goes.")] = _OWN_PLOT,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the plot.")] = False,
    trials: Annotated[int | None, typer.Option(help="Simulated runs.")] = None,
    seed: int = 0,
) -> None:
    """Say how many labels to buy, with which policy, and what they should earn."""
    counts = [_counts(text) for text in pilot] if pilot else None
    _check_plot(plot, overwrite)

    from matplotlib.figure import Figure

    from bwcro_jax import planning
    from bwcro_jax.plots.canvas import PANEL_INCHES
    from bwcro_jax.plots.saving import save_figure

    advice = planning.plan(
        horizon=horizon,  # type: ignore[arg-type]  # a float, so that 1e6 can be typed
        label_cost=label_cost,
        reward_value=reward_value,
        arms=arms,
        rate=rate,
        spread=spread,
        prior=prior,
        pilot=counts,
        trials=trials,
        seed=seed,
    )
    typer.echo(advice)
    figure = Figure(figsize=PANEL_INCHES, layout="constrained")
    advice.plot(figure.subplots())
    save_figure(figure, plot)
    typer.echo(f"Net value against labels bought: {plot}")
