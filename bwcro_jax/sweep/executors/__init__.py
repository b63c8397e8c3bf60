"""Feeds tasks to an executor, and collects their shards."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, Protocol

from tqdm.auto import tqdm

from bwcro_jax.engine.runner import Progress
from bwcro_jax.sweep.executors.local import LocalExecutor
from bwcro_jax.sweep.grid import Grid
from bwcro_jax.sweep.sharding import Machine, unfinished_tasks
from bwcro_jax.sweep.store import Store
from bwcro_jax.sweep.store.assembly import Assembly, Shard
from bwcro_jax.sweep.tasks import Task


class Executor(Protocol):
    @property
    def machine(self) -> Machine: ...

    def submit(self, task: Task, progress: Progress) -> Future[Shard]: ...

    def close(self) -> None: ...


def make_executor(workers: int | None, scheduler: Any) -> Executor:
    if scheduler is None:
        return LocalExecutor(workers)
    from bwcro_jax.sweep.executors.cluster import ClusterExecutor  # Dask is optional

    return ClusterExecutor(scheduler)


@contextlib.contextmanager
def progress_bar(grid: Grid, assembly: Assembly, shown: bool) -> Iterator[Progress]:
    total = done = 0
    for group in grid.groups:
        total += len(group.cells) * grid.spec.trials * group.horizon
        done += int(assembly.finished[group.policy][group.cells].sum()) * group.horizon
    # A log file gets a line now and then; a terminal or a notebook gets a moving bar.
    interval = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 15
    style: dict[str, Any] = {"unit": " steps", "unit_scale": True, "leave": False, "delay": 1}
    lock = threading.Lock()
    with tqdm(total=total, initial=done, disable=not shown, mininterval=interval, **style) as bar:

        def report(steps: int) -> None:
            with lock:
                bar.update(steps)

        yield report


def run_unfinished(
    grid: Grid, assembly: Assembly, executor: Executor, store: Store | None, report: Progress
) -> None:
    """Shards are saved as they complete, but joined in order, so that curves round alike."""
    finished = {name: mask.copy() for name, mask in assembly.finished.items()}
    tasks = enumerate(unfinished_tasks(grid, finished, executor.machine))
    running: dict[Future[Shard], int] = {}
    waiting: dict[int, Shard] = {}
    joined = 0
    while True:
        wanted = 2 * executor.machine.slots
        while len(running) < wanted and (numbered := next(tasks, None)):
            running[executor.submit(numbered[1], report)] = numbered[0]
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            shard = waiting[running.pop(future)] = future.result()
            if store:
                store.save_shard(shard)
        while joined in waiting:
            assembly.add(waiting.pop(joined))
            joined += 1
