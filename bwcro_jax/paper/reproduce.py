"""Runs experiments into one folder, and writes their figures, tables and the claims report."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

import xarray as xr

from bwcro_jax import stats, theory
from bwcro_jax.errors import InputError, naming
from bwcro_jax.paper import report
from bwcro_jax.paper.click_log import generated_log
from bwcro_jax.paper.experiments import EXPERIMENTS, PRINTED, Experiment, chosen
from bwcro_jax.paper.figures import FIGURES
from bwcro_jax.plots.saving import save_figure
from bwcro_jax.sweep.run import run
from bwcro_jax.sweep.store import RESULT, load

_LOGGED = EXPERIMENTS["figure5"]


def reproduce(
    names: Sequence[str],
    out: Path,
    *,
    trials: int | None = None,
    quick: bool = False,
    r6a: Path | None = None,
    overwrite: bool = False,
    say: Callable[[str], None] = print,
) -> None:
    """Each sweep keeps a folder of its own in `out`, from which it resumes."""
    experiments = chosen(names)
    if trials is not None and trials < 2:
        raise InputError(f"trials = {trials}: an interval needs at least 2")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; the output must be a folder")
    if r6a is not None:
        if _LOGGED not in experiments:
            raise InputError(f"--r6a is for {_LOGGED.name}, which is not among the names given")
        # A log that cannot be read is then refused at once.
        experiments.sort(key=lambda experiment: experiment is not _LOGGED)
    out.mkdir(parents=True, exist_ok=True)
    for experiment in experiments:
        spec = _logged_spec(r6a, out, quick) if experiment is _LOGGED else experiment.spec(quick)
        with naming(experiment.name):
            results = run(spec, trials=trials, out=out / experiment.name, overwrite=overwrite)
        _present(experiment, results, out)
        say(f"{experiment.title}, {results.sizes['trial']:,} trials: {out / experiment.name}.png")
    if counts := report.write(_finished_in(out), out):
        say(f"Claims, under the default readings: {counts}. See {out / 'claims.md'}")


def _logged_spec(r6a: Path | None, out: Path, quick: bool) -> dict[str, object]:
    # A generated log decides no claim, so the printed twins would run for nothing.
    spec = _LOGGED.spec(quick, omits=(PRINTED,) if r6a is None else ())
    log = generated_log(out, quick) if r6a is None else r6a.expanduser()
    spec["env"]["path"] = str(log.absolute())
    return spec


def _present(experiment: Experiment, results: xr.Dataset, out: Path) -> None:
    figure = FIGURES[experiment.name](results)
    save_figure(figure, out / f"{experiment.name}.png")
    figure.set_layout_engine("none")  # the layout stands, and is half the time of drawing
    save_figure(figure, out / f"{experiment.name}.pdf")
    stats.to_csv(results, out / f"{experiment.name}.csv", overwrite=True)
    if experiment is _LOGGED:
        curves = results[["reward_curve", "reward_curve_se", "labels_curve", "labels_curve_se"]]
        table = curves.swap_dims(point="step").to_dataframe()
        stats.to_csv(table, out / f"{experiment.name}_curves.csv", overwrite=True)
    if experiment.name == "scaling":
        stats.to_csv(theory.exponents(results), out / "exponents.csv", overwrite=True)


def _finished_in(out: Path) -> dict[str, xr.Dataset]:
    """Earlier commands' experiments too, so that running one figure does not shrink the report."""
    finished = {}
    for name in EXPERIMENTS:
        with contextlib.suppress(InputError):
            finished[name] = load(out / name / RESULT)
    return finished
