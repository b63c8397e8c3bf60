"""`bwcro plan`, and the parsing of its options into the arguments of `plan`."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bwcro_jax.errors import InputError, naming

if TYPE_CHECKING:
    from bwcro_jax.envs import Scores

Pairs = list[tuple[float, float]]

_OWN_PLOT = Path("bwcro-plan.png")


def _parse_pilot(texts: Sequence[str], source: str | None, real: bool) -> Pairs | dict[str, Pairs]:
    """Parse each [SOURCE=]TOTAL/LABELS. `source` is the default for SOURCE."""
    by_source: dict[str, Pairs] = {}
    for text in texts:
        name, _, counts = text.rpartition("=")
        try:
            total, labels = counts.split("/")
            pair = (float if real else int)(total), int(labels)
        except ValueError:
            form = "TOTAL/LABELS, such as 81.5/20" if real else "SUCCESSES/LABELS, such as 12/400"
            raise InputError(f"--pilot {text}: should be {form}") from None
        by_source.setdefault(name or source or "", []).append(pair)
    if "" in by_source and len(by_source) > 1:
        raise InputError("--pilot: name the source of every count, as in crowd=12/400, or of none")
    return by_source.get("", by_source)


def _parse_numbers(option: str, text: str, separator: str = ",") -> list[float]:
    try:
        return [float(number) for number in text.split(separator)]
    except ValueError:
        raise InputError(f"{option} {text}: should be numbers, as in 1{separator}2.5") from None


def _parse_source(text: str) -> tuple[str, dict[str, object]]:
    name, _, rest = text.partition(":")
    pairs = [[word.strip() for word in item.split("=")] for item in rest.split(",") if rest]
    if "=" in name or any(len(pair) != 2 for pair in pairs):
        raise InputError(
            f"--source {text}: should be NAME:KEY=VALUE,..., such as crowd:price=0.1,flip=0.25"
        )
    keys: dict[str, object] = {}
    for word, value in pairs:
        if (key := word.replace("-", "_")) in keys:
            raise InputError(f"--source {text}: {key} is given twice")
        if key == "delay_law":
            keys[key] = value
        elif key == "prices":
            keys[key] = _parse_numbers("--source prices", value, "/")
        else:
            try:
                keys[key] = float(value)
            except ValueError:
                raise InputError(f"--source {text}: {key} should be a number") from None
    return name.strip(), keys


def _read_labels(path: Path) -> dict[str, object]:
    from bwcro_jax.spec.keys import read_spec_file

    labels = read_spec_file(path).get("labels")
    if not isinstance(labels, dict):
        raise InputError(f"--labels {path}: it has no [labels] table")
    return labels


def _parse_labels(
    path: Path | None, options: Mapping[str, object], sources: Sequence[str]
) -> dict[str, object] | None:
    """A file's `[labels]`, with the keys that options replace. None if nothing is given."""
    given = {key: value for key, value in options.items() if value is not None}
    if sources:
        given["sources"] = named = dict(map(_parse_source, sources))
        if len(named) < len(sources):
            raise InputError("--source: two have the same name")
    return _read_labels(path) | given if path else given or None


def _check_plot(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg") or path.is_dir():
        raise InputError(f"--plot {path}: should be a file that ends in .png, .pdf or .svg")
    if not path.parent.is_dir():
        raise InputError(f"--plot {path}: there is no folder {path.parent}")
    if path.exists() and path != _OWN_PLOT and not overwrite:
        raise InputError(f"{path} exists; pass --overwrite to replace it")


def _option(text: str) -> tuple[str, object]:
    """KEY=VALUE as in a spec file, where text needs no quotes."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--pilot-option {text}: should be KEY=VALUE, such as score_column=human")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value


def _scores(path: Path | None, options: Sequence[str]) -> "Scores":
    from bwcro_jax.envs import Scores
    from bwcro_jax.spec.axes import without_axes
    from bwcro_jax.spec.components import build

    keys = dict(map(_option, options))
    if path is None or "path" in keys:
        raise InputError("--pilot-option says how to read the file that --pilot-table names")
    with naming("--pilot-option"):
        return without_axes(build(keys | {"path": str(path)}, Scores))


def plan(
    horizon: Annotated[float, typer.Option(metavar="N", help="Decisions still to be made.")],
    label_cost: Annotated[float, typer.Option(help="The price of one label.")],
    reward_value: Annotated[
        float, typer.Option(help="What a success, or a unit of reward, is worth in that currency.")
    ] = 1.0,
    arms: Annotated[int | None, typer.Option(help="Options to choose among.")] = None,
    rate: Annotated[
        float | None, typer.Option(help="A typical arm's success rate, such as 0.025.")
    ] = None,
    spread: Annotated[
        float | None, typer.Option(help="The standard deviation of arms' rates or means.")
    ] = None,
    prior: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="A B", help="A Beta prior, in place of --rate and --spread."),
    ] = None,
    mean: Annotated[
        float | None, typer.Option(help="For real rewards: a typical arm's mean.")
    ] = None,
    reward_sd: Annotated[
        float | None, typer.Option(help="For real rewards: the standard deviation of one.")
    ] = None,
    pilot: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[SOURCE=]SUCCESSES/LABELS",
            help="Counts so far, or for real rewards their total. Give it once for each arm.",
        ),
    ] = None,
    pilot_table: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Ratings so far, which can stand in for a prior."),
    ] = None,
    pilot_option: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="How to read --pilot-table: a key of the scores environment, such as "
            "score_column=human. Give it once for each.",
        ),
    ] = None,
    pilot_source: Annotated[
        str | None, typer.Option(metavar="NAME", help="The source that gave the pilot.")
    ] = None,
    delay: Annotated[
        float | None, typer.Option(metavar="N", help="Decisions that pass before a label arrives.")
    ] = None,
    delay_law: Annotated[
        str | None, typer.Option(help="fixed; or uniform or geometric, with --delay as the mean.")
    ] = None,
    rounds: Annotated[int | None, typer.Option(help="The most orders still to be placed.")] = None,
    flip: Annotated[
        float | None, typer.Option(help="The probability that a 0/1 label is wrong.")
    ] = None,
    false_positive: Annotated[
        float | None, typer.Option(help="The probability that a 0 is labelled 1.")
    ] = None,
    false_negative: Annotated[
        float | None, typer.Option(help="The probability that a 1 is labelled 0.")
    ] = None,
    noise_var: Annotated[
        float | None, typer.Option(help="The variance of a real-valued label's error.")
    ] = None,
    lost: Annotated[
        float | None, typer.Option(help="The probability that a paid label never arrives.")
    ] = None,
    prices: Annotated[
        str | None, typer.Option(metavar="1,3,...", help="Each arm's multiple of --label-cost.")
    ] = None,
    source: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME:KEY=VALUE,...",
            help="A source, such as crowd:price=0.1,flip=0.25,delay=50. Give it once for each.",
        ),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A TOML file with these terms as its [labels] table."),
    ] = None,
    plot: Annotated[Path, typer.Option(metavar="FILE", help="Where the plot goes.")] = _OWN_PLOT,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the plot.")] = False,
    trials: Annotated[int | None, typer.Option(help="Simulated runs.")] = None,
    seed: int = 0,
) -> None:
    """Say how many labels to order and from whom, when to stop, and what they should earn."""
    real = (mean, reward_sd, pilot_table) != (None, None, None)
    counts = _parse_pilot(pilot, pilot_source, real) if pilot else None
    options = {
        "delay": delay,
        "delay_law": delay_law,
        "rounds": rounds,
        "flip": flip,
        "false_positive": false_positive,
        "false_negative": false_negative,
        "noise_var": noise_var,
        "lost": lost,
        "prices": None if prices is None else _parse_numbers("--prices", prices),
    }
    offered = _parse_labels(labels, options, source or ())
    _check_plot(plot, overwrite)

    from matplotlib.figure import Figure

    from bwcro_jax import planning
    from bwcro_jax.plots.canvas import PANEL_INCHES, save_figure

    advice = planning.plan(
        horizon=horizon,  # type: ignore[arg-type]  # a float, so that 1e6 can be typed
        label_cost=label_cost,
        reward_value=reward_value,
        arms=arms,
        rate=rate,
        spread=spread,
        prior=prior,
        mean=mean,
        reward_sd=reward_sd,
        pilot=counts,
        pilot_table=_scores(pilot_table, pilot_option) if pilot_option else pilot_table,
        pilot_source=pilot_source,
        labels=offered,
        trials=trials,
        seed=seed,
    )
    typer.echo(advice)
    figure = Figure(figsize=PANEL_INCHES, layout="constrained")
    advice.plot(figure.subplots())
    save_figure(figure, plot)
    typer.echo(f"Net value against labels bought: {plot}")
