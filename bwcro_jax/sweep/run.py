"""`bw.run`: validates a spec, runs the trials that its folder lacks, and stores the result."""

import contextlib
import functools
import itertools
import os
import sys
import threading
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
import numpy as np
import xarray as xr
from annotated_types import Interval
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from bwcro_jax import __version__
from bwcro_jax.compiler.tiles import Engine
from bwcro_jax.compiler.trust import is_trusted
from bwcro_jax.core.validation import checked_scalar
from bwcro_jax.engine.batch.devices import choose_devices, is_worth_a_gpu
from bwcro_jax.engine.batch.job import Precision
from bwcro_jax.engine.batch.runner import Progress
from bwcro_jax.engine.trial.setting import Keep, Pairing
from bwcro_jax.spec.components import EnvLike, LabelsLike, PolicyLike
from bwcro_jax.spec.identity import describe_spec
from bwcro_jax.spec.keys import Spec, SpecLike, make_spec, spec_table
from bwcro_jax.sweep.executors import Executor, LocalExecutor, connect
from bwcro_jax.sweep.grid import Grid
from bwcro_jax.sweep.growth import fingerprints_of, grow_manifest
from bwcro_jax.sweep.store import Store, open_store
from bwcro_jax.sweep.store.assembly import ResultBuilder, Shard
from bwcro_jax.sweep.store.formats import Manifest, Stage
from bwcro_jax.sweep.tasks import unfinished_tasks

Workers = Annotated[int, Interval(ge=1, le=4096)] | None


def run(
    spec: SpecLike | None = None,
    /,
    *,
    env: EnvLike | Sequence[EnvLike] | Mapping[str, EnvLike] | None = None,
    policies: PolicyLike | Sequence[PolicyLike] | Mapping[str, PolicyLike] | None = None,
    horizon: ArrayLike | None = None,
    cost: ArrayLike | None = None,
    labels: LabelsLike | None = None,
    trials: int | None = None,
    seed: int | None = None,
    precision: Precision | None = None,
    curve_points: int | None = None,
    curve_spacing: Literal["linear", "log"] | None = None,
    pairing: Pairing | None = None,
    keep: Keep | Sequence[Keep] | None = None,
    engine: Engine | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    workers: int | None = None,
    scheduler: object = None,
) -> xr.Dataset:
    """Run every policy in every cell of a grid. A list where a number is expected is an axis.

    Args:
        spec: a spec file, or its keys as a dict. The arguments up to `engine` are the same
            keys, and replace those in `spec`.
        out: a folder that keeps the result. Only the trials that it lacks are run.
        overwrite: discard the sweep that `out` holds.
        progress: show a progress bar once a second has passed.
        workers: host threads; by default one for each core, or for each accelerator.
        scheduler: a Dask scheduler's address, or a `distributed.Client`, to run on.

    >>> import bwcro_jax as bw
    >>> results = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.5]), policies=["ucb", "wiw"],
    ...                  horizon=1000, cost=1, trials=50)
    >>> dict(results.regret.sizes)
    {'policy': 2, 'gap': 2, 'trial': 50}
    """
    arguments = locals()  # those that are fields of `Spec` are its keys
    keys = {key: arguments[key] for key in Spec.__annotations__ if arguments.get(key) is not None}
    checked = make_spec(*spec_table(spec, keys))
    workers = checked_scalar("workers", workers, Workers)
    described = describe_spec(checked)  # before a user's code runs, and fills its caches
    grid = Grid(checked)
    versions = {"bwcro_jax": __version__, "jax": jax.__version__, "numpy": np.__version__}
    stage = Stage(described, list(grid.data_reports()), grid.layout, versions, uuid.uuid4().hex)
    wanted = Manifest([stage], None if out is None else fingerprints_of(grid))
    grow = functools.partial(grow_manifest, wanted=wanted, grid=grid)
    with contextlib.ExitStack() as stack:
        executor = store = None
        if scheduler is not None:  # first, so that a wrong address overwrites nothing
            executor = stack.enter_context(contextlib.closing(connect(scheduler)))
        if out is not None:
            store = stack.enter_context(open_store(Path(out), wanted, grow, overwrite))
        results = store.complete_result() if store else None
        if results is None:
            builder = store.resume() if store else ResultBuilder(grid.layout)
            if executor is None:
                local = local_executor(grid, workers, began_on=next(iter(builder.devices), ""))
                executor = stack.enter_context(contextlib.closing(local))
            report = stack.enter_context(_reporting_steps(grid, builder, progress))
            run_unfinished(grid, builder, executor, store, report)
            results = builder.dataset((store.manifest if store else wanted).attrs)
            if store:
                store.save_result(results)
    _warn_of_short_trials(results)
    return results


def local_executor(grid: Grid, workers: int | None, began_on: str = "") -> LocalExecutor:
    spec = grid.spec
    batches = ((len(x.cells) * spec.trials, x.horizon, x.size) for x in grid.groups)
    devices = choose_devices(spec.engine, large=is_worth_a_gpu(batches), began_on=began_on)
    for device in devices if spec.engine == "auto" else ():
        is_trusted(device)  # here, where Ctrl-C can stop a self-check
    return LocalExecutor(workers, devices)


def run_unfinished(
    grid: Grid, builder: ResultBuilder, executor: Executor, store: Store | None, report: Progress
) -> None:
    """Run the trials that `builder` lacks, with two tasks in flight for each slot."""
    tasks = unfinished_tasks(grid, [mask.copy() for mask in builder.finished], executor.resources)
    running: set[Future[Shard]] = set()
    while True:
        wanted = max(2 * executor.resources.slots - len(running), 0)
        running |= {executor.submit(task, report) for task in itertools.islice(tasks, wanted)}
        if not running:
            return
        done, running = wait(running, return_when=FIRST_COMPLETED)
        for shard in map(executor.result, done):
            if store:
                store.save_shard(shard)
            builder.add(shard)


def progress_bar(total: int, shown: bool, **style: Any) -> "tqdm[Any]":
    # A log file gets a line now and then; a terminal or a notebook gets a moving bar.
    interval = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 15
    return tqdm(total=total, disable=not shown, mininterval=interval, leave=False, delay=1, **style)


@contextlib.contextmanager
def _reporting_steps(grid: Grid, builder: ResultBuilder, shown: bool) -> Iterator[Progress]:
    total = done = 0
    for group in grid.groups:
        total += len(group.cells) * grid.spec.trials * group.horizon
        done += int(builder.finished[group.block][group.cells].sum()) * group.horizon
    lock = threading.Lock()
    with progress_bar(total, shown, initial=done, unit=" steps", unit_scale=True) as bar:

        def report(steps: int) -> None:
            with lock:
                bar.update(steps)

        yield report


def _warn_of_short_trials(results: xr.Dataset) -> None:
    if "steps" in results and (short := results.steps < results.horizon).any():
        warnings.warn(
            f"the log ran out of events before the horizon in {int(short.sum()):,} of "
            f"{int(results.steps.count()):,} trials, after as few as "
            f"{int(results.steps.min()):,} steps; "
            "their totals cover only the steps in `steps`",
            stacklevel=3,
        )
