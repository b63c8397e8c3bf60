"""Runs tasks on this machine: one host thread for each core, or for each accelerator."""

import collections
import itertools
import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import psutil

from bwcro_jax.engine.program import capacity_on
from bwcro_jax.engine.runner import Progress
from bwcro_jax.sweep.sharding import Machine
from bwcro_jax.sweep.store.assembly import Shard
from bwcro_jax.sweep.tasks import Task

_ARRAYS_KEPT = 64


class DeviceArrays:
    """Copies a data set to each device once, however many tasks use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._copies: collections.OrderedDict[Any, Any] = collections.OrderedDict()

    def _copy(self, array: np.ndarray, device: Any) -> Any:
        key = (id(array), device)
        with self._lock:
            # The entry holds the array too, so that its id is not used again.
            self._copies[key] = self._copies.pop(key, None) or (
                array,
                jax.device_put(array, device),
            )
            if len(self._copies) > _ARRAYS_KEPT:
                self._copies.popitem(last=False)
            return self._copies[key][1]

    def run(self, task: Task, device: Any, progress: Progress) -> Shard:
        with jax.enable_x64(task.job.precision == "float64"):
            placed = task.with_data(lambda array: self._copy(array, device))
        return placed.run(device, progress)


def _cores() -> int:
    process = psutil.Process()
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else None  # not on macOS
    return len(allowed) if allowed else psutil.cpu_count() or 1


class LocalExecutor:
    def __init__(self, workers: int | None) -> None:
        devices = jax.local_devices()
        slots = workers or max(len(devices), _cores() if devices[0].platform == "cpu" else 1)
        self.machine = Machine(slots, lambda size: min(capacity_on(d, size) for d in devices))
        self._arrays, self._stopping = DeviceArrays(), threading.Event()
        thread, turns = threading.local(), itertools.cycle(devices)
        self._thread = thread
        self._pool = ThreadPoolExecutor(
            slots, "bwcro", lambda: setattr(thread, "device", next(turns))
        )

    def submit(self, task: Task, progress: Progress) -> Future[Shard]:
        def report(steps: int) -> None:
            if self._stopping.is_set():
                raise CancelledError
            progress(steps)

        return self._pool.submit(lambda: self._arrays.run(task, self._thread.device, report))

    def close(self) -> None:
        self._stopping.set()
        self._pool.shutdown(cancel_futures=True)
