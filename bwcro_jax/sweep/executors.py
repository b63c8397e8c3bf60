"""Where tasks run: on threads of this process, or on a Dask cluster."""

import itertools
import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Protocol

from bwcro_jax.compiler.tiles import Device
from bwcro_jax.engine.batch.runner import Progress
from bwcro_jax.engine.batch.sizing import capacity_on
from bwcro_jax.machine import core_count
from bwcro_jax.sweep.store.assembly import Shard
from bwcro_jax.sweep.tasks import Resources, Task


class Executor(Protocol):
    """Runs tasks. `result` is `future.result()`, with the executor's failures explained."""

    @property
    def resources(self) -> Resources: ...

    def submit(self, task: Task, progress: Progress) -> Future[Shard]: ...

    def result(self, future: Future[Shard]) -> Shard: ...

    def close(self) -> None: ...


class LocalExecutor:
    """Runs tasks on this machine, with one thread for each core or for each accelerator."""

    def __init__(self, workers: int | None, devices: list[Device]) -> None:
        has_gpu = devices[0].platform != "cpu"
        slots = workers or max(len(devices), 1 if has_gpu else core_count())
        self.resources = Resources(
            slots, lambda size: min(capacity_on(d, size) for d in devices), has_gpu
        )
        self._stopping = threading.Event()
        self._thread, turns = threading.local(), itertools.cycle(devices)

        def assign_device() -> None:
            self._thread.device = next(turns)

        self._pool = ThreadPoolExecutor(slots, "bwcro", assign_device)

    def submit(self, task: Task, progress: Progress) -> Future[Shard]:
        def report(steps: int) -> None:
            if self._stopping.is_set():
                raise CancelledError
            progress(steps)

        return self._pool.submit(lambda: task.run(self._thread.device, report))

    def result(self, future: Future[Shard]) -> Shard:
        return future.result()

    def close(self) -> None:
        self._stopping.set()
        self._pool.shutdown(cancel_futures=True)


def connect(scheduler: object) -> Executor:
    from bwcro_jax.sweep.cluster import ClusterExecutor  # Dask is optional

    return ClusterExecutor(scheduler)
