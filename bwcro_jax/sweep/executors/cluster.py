"""Runs tasks on a Dask cluster. Workers need bwcro_jax, but no disk in common with the client."""

import functools
import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from bwcro_jax.core import InputError
from bwcro_jax.core.component import AnyComponent
from bwcro_jax.engine.runner import Progress
from bwcro_jax.engine.sizing import capacity_on
from bwcro_jax.spec.components import map_parts
from bwcro_jax.sweep.sharding import Machine
from bwcro_jax.sweep.store.assembly import Shard
from bwcro_jax.sweep.tasks import Task

try:
    import cloudpickle  # type: ignore[import-untyped]
    import distributed
    from dask.delayed import delayed
except ImportError:
    raise InputError("a scheduler needs Dask: install the `cluster` extra of bwcro_jax") from None

_CONNECT_SECONDS = 10


def _worker_capacity(lane_bytes: int) -> int:
    return capacity_on(jax.local_devices()[0], lane_bytes)


def _worker_has_card() -> bool:
    return jax.local_devices()[0].platform != "cpu"


def _run_on_worker(packed: bytes, *arrays: np.ndarray) -> Shard:
    task: Task = cloudpickle.loads(packed)
    # An array from the network may start at any byte, which compiled code cannot read.
    whole = task.with_data(
        lambda position: np.require(arrays[position[0]], requirements=["C", "A"])
    )
    return whole.run(jax.local_devices()[0], lambda steps: None)


def _pack(task: Task) -> bytes:
    """Serialise a task with the code of any module of the user's, which a worker may lack."""
    modules: set[str] = set()

    def note(part: AnyComponent) -> AnyComponent:
        modules.update(owner.__module__ for owner in type(part).__mro__)
        return part

    for root in (task.job.setting.policy, task.job.setting.env):
        map_parts(root, note)
    known = {"bwcro_jax", "__main__", *sys.stdlib_module_names}
    foreign = {name for name in modules & sys.modules.keys() if name.partition(".")[0] not in known}
    added = [sys.modules[name] for name in foreign - cloudpickle.list_registry_pickle_by_value()]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(task)
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


def _connect(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the scheduler {address!r}: {error}") from None


class ClusterExecutor:
    """Takes a scheduler's address, or a `distributed.Client`, which it leaves open."""

    def __init__(self, scheduler: object) -> None:
        if not isinstance(scheduler, str | distributed.Client):
            raise InputError(f"scheduler = {scheduler!r}: should be an address or a Dask client")
        self._owns_client = isinstance(scheduler, str)
        self._client: Any = _connect(scheduler) if isinstance(scheduler, str) else scheduler
        self._executor = self._client.get_executor(pure=False)
        self._sent: dict[int, tuple[np.ndarray, Any]] = {}
        self._least = functools.cache(self._least_of_workers)

    def _least_of_workers(self, question: Callable[..., int], *arguments: int) -> int:
        """With no worker yet, the question waits for one, and an adaptive cluster starts one."""
        ask = functools.partial(self._client.submit, question, *arguments, pure=False)
        workers = self._client.nthreads()
        asked = [ask(workers=[one], allow_other_workers=True) for one in workers] or [ask()]
        return min(self._client.gather(asked))

    @property
    def machine(self) -> Machine:
        """Asked again as the sweep runs, so that workers that join late get work."""
        slots = max(sum(self._client.nthreads().values()), 1)
        capacity = functools.partial(self._least, _worker_capacity)
        return Machine(slots, capacity, bool(self._least(_worker_has_card)))

    def _send(self, array: np.ndarray) -> Any:
        """As a task, not a scatter: the scheduler can then restore what a lost worker held."""
        if id(array) not in self._sent:
            self._sent[id(array)] = (array, self._client.compute(delayed(array, pure=False)))
        return self._sent[id(array)][1]

    def submit(self, task: Task, progress: Progress) -> Future[Shard]:
        arrays: list[Any] = []

        def position_of(array: np.ndarray) -> np.ndarray:
            arrays.append(self._send(array))
            return np.array([len(arrays) - 1])

        packed = _pack(task.with_data(position_of))
        future: Future[Shard] = self._executor.submit(_run_on_worker, packed, *arrays)
        future.add_done_callback(lambda _: progress(task.job.lanes * int(task.job.setting.horizon)))
        return future

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        self._sent.clear()
        if self._owns_client:
            self._client.close()
