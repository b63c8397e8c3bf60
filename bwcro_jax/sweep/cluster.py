"""Runs tasks on a Dask cluster. Workers need bwcro_jax, but no disk in common with the client.

A user's code is pickled by value, with what it uses of the user's modules, so a worker needs none
of them. The worker's own copies are tried only if that fails, as it does for a lock in a global.
Either way, the worker must trace the same program as the client.
"""

import contextlib
import dataclasses
import functools
import io
import logging
import pickle
import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from types import FunctionType, ModuleType
from typing import Any

import jax
import numpy as np
from jax.tree_util import PyTreeDef

from bwcro_jax.compiler.cache import LRUCache
from bwcro_jax.compiler.fingerprint import Fingerprint
from bwcro_jax.core.component import Component, nested
from bwcro_jax.engine.batch.job import Job, aligned
from bwcro_jax.engine.batch.kernels import is_shared
from bwcro_jax.engine.batch.program import first_programs
from bwcro_jax.engine.batch.runner import Progress
from bwcro_jax.engine.batch.sizing import capacity_on
from bwcro_jax.engine.scope import BUILT_IN, Scope
from bwcro_jax.engine.trial.setting import Setting
from bwcro_jax.errors import InputError, naming
from bwcro_jax.machine import toolchain
from bwcro_jax.spec.identity import digest, instructions_of, is_user_module
from bwcro_jax.sweep.store.assembly import Shard
from bwcro_jax.sweep.tasks import Resources, Task

try:
    import cloudpickle  # type: ignore[import-untyped]
    import distributed
    from dask.delayed import delayed
    from distributed.comm.core import CommClosedError
except ImportError:
    raise InputError("a scheduler needs Dask: install the `cluster` extra of bwcro_jax") from None

_CONNECT_SECONDS = 10
_CACHED = type(functools.cache(abs))
_import_lock = threading.RLock()
_packed_here = weakref.WeakValueDictionary[str, "_PickledCode"]()
_aligned = weakref.WeakValueDictionary[str, np.ndarray]()  # by Dask's key, for concurrent tasks
_unpacked = LRUCache(64)  # a structure and its scope, by the name of their `_PickledCode`


@dataclasses.dataclass
class _PickledCode:
    """A setting's classes and static values, as alternative pickles for a worker to try in order.

    The first has all the user's modules by value, unless that failed with the message `error`.
    `original` stays on the client.
    """

    name: str
    pickles: list[bytes]
    error: str | None
    original: tuple[PyTreeDef, Scope] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return _PickledCode, (self.name, self.pickles, self.error)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Records what pickling by value loses: imports in functions, and pytree registrations."""

    def __init__(self, file: io.BytesIO, by_value: Mapping[str, ModuleType]) -> None:
        super().__init__(file)
        self.by_value = by_value
        self.imported: set[str] = set()
        self.nodes: list[type] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type | _CACHED) and value.__module__ in self.by_value:
            if isinstance(value, _CACHED):
                return functools.cache, (value.__wrapped__,)
            if isinstance(value, FunctionType):
                self.imported |= self.by_value.keys() & _imports(value)
            elif jax.tree_util.is_tree_node(value):
                self.nodes.append(value)
        return super().reducer_override(value)


def _imports(function: FunctionType) -> set[str]:
    """Every module that an `import` inside the function could name, with their packages."""
    steps = list(instructions_of(function.__code__))
    modules, members = (
        {step.argval for step in steps if step.opname == name}
        for name in ("IMPORT_NAME", "IMPORT_FROM")
    )
    package = function.__globals__.get("__package__") or ""
    paths = (
        [part for part in f"{start}.{module}.{member}".split(".") if part]
        for start in ("", package)
        for module in modules
        for member in ("", *members)
    )
    return {".".join(path[: end + 1]) for path in paths for end in range(len(path))}


def _data_fields(cls: Any) -> list[str] | None:
    """Which fields of a registered dataclass JAX takes as children."""
    if not dataclasses.is_dataclass(cls) or hasattr(cls, "tree_unflatten"):
        return None
    blank = object.__new__(cls)  # type: ignore[arg-type]
    for field in dataclasses.fields(cls):
        object.__setattr__(blank, field.name, field.name)
    return jax.tree.leaves(blank)


def _register(cls: Any, data_fields: list[str] | None) -> None:
    if jax.tree_util.is_tree_node(cls):
        return
    if data_fields is not None:
        others = [f.name for f in dataclasses.fields(cls) if f.name not in data_fields]
        jax.tree_util.register_dataclass(cls, data_fields, others)
    elif hasattr(cls, "tree_unflatten"):
        jax.tree_util.register_pytree_node_class(cls)


def _dumps(skeleton: object, by_value: Mapping[str, ModuleType]) -> bytes:
    """Pickle the skeleton, then the modules that it imports, then the classes to register."""
    added = [by_value[x] for x in by_value.keys() - cloudpickle.list_registry_pickle_by_value()]
    file, sent = io.BytesIO(), set[str]()
    pickler = _Pickler(file, by_value)
    try:
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        pickler.dump(skeleton)
        while missing := pickler.imported - sent:
            pickler.dump({name: by_value[name] for name in missing})
            sent |= missing
        pickler.dump([(x, _data_fields(x)) for x in pickler.nodes if not issubclass(x, Component)])
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def _user_modules(packages: set[str]) -> dict[str, ModuleType]:
    """The modules loaded from the user's Python files, with their parent packages."""
    loaded = {name: x for name, x in list(sys.modules.items()) if isinstance(x, ModuleType)}
    files = {name: vars(x).get("__file__") for name, x in loaded.items() if x.__name__ == name}
    sources = {name for name, file in files.items() if file and file.endswith(".py")}
    own = {name for name in sources if is_user_module(name, packages)}
    holding = {name.rsplit(".", up)[0] for name in own for up in range(name.count(".") + 1)}
    fileless = {x for x in packages if x in files and not files[x] and is_user_module(x)}
    return {name: loaded[name] for name in (holding | fileless) & loaded.keys()}


def _pack_code(job: Job) -> _PickledCode:
    """Pickle a job's code, once for all the jobs in a scope whose settings have one structure."""
    setting, structure = job.setting, jax.tree.structure(job.setting)

    def pack() -> _PickledCode:
        components = *nested(setting.policy), *nested(setting.env)
        defining = {"__main__", *(cls.__module__ for x in components for cls in type(x).__mro__)}
        packages = {module.partition(".")[0] for module in defining}
        own = {} if job.scope is BUILT_IN else _user_modules(packages)
        skeleton, pickles, causes = jax.tree.map(lambda leaf: 0, setting), [], []
        choices = own.keys(), own.keys() & defining, own.keys() & {"__main__"}
        for names in dict.fromkeys(map(frozenset, choices)):
            try:
                pickles.append(_dumps(skeleton, {name: own[name] for name in names}))
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                causes.append(str(error))
        if not pickles:
            raise InputError(f"its code cannot be sent to Dask's workers: {causes[0]}")
        name, pickles = uuid.uuid4().hex, list(dict.fromkeys(pickles))
        code = _PickledCode(name, pickles, next(iter(causes), None), (structure, job.scope))
        return _packed_here.setdefault(name, code)

    return job.scope.once(("packed", structure), pack)


class _ImportScope(Scope):
    """A scope in which `import` finds the modules that came with the code."""

    def __init__(self, modules: Mapping[str, ModuleType]) -> None:
        super().__init__()
        self._modules = modules

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with _import_lock, super().entered():
            hidden = {name: sys.modules[name] for name in self._modules if name in sys.modules}
            sys.modules.update(self._modules)
            try:
                yield
            finally:
                for name in self._modules:
                    del sys.modules[name]
                sys.modules.update(hidden)


def _loads(content: bytes) -> tuple[PyTreeDef, Scope]:
    unpickler, modules = pickle.Unpickler(io.BytesIO(content)), dict[str, ModuleType]()
    skeleton: Setting = unpickler.load()
    while isinstance(more := unpickler.load(), dict):
        modules |= more
    for cls, data_fields in more:
        _register(cls, data_fields)
    scope = Scope.of(skeleton.policy, skeleton.env, skeleton.labels)
    return jax.tree.structure(skeleton), scope if scope is BUILT_IN else _ImportScope(modules)


def _fingerprint_of(job: Job) -> Fingerprint | None:
    """None for built-in code, whose constants may round differently on another machine."""
    if job.scope is BUILT_IN:
        return None
    return first_programs(job.setting, job.precision, job.scope).fingerprint


def _unpack_job(
    job: Job, code: _PickledCode, leaves: list[Any], expected: Fingerprint | None
) -> Job:
    """Restore a job's setting. Raises `InputError` unless it traces to the client's program."""

    def restore(structure: PyTreeDef, scope: Scope) -> Job:
        whole = dataclasses.replace(job, setting=jax.tree.unflatten(structure, leaves), scope=scope)
        if _fingerprint_of(whole) != expected:
            raise InputError(
                "it traces another program there, so a module, a file or a setting that it reads "
                "is not the client's"
            )
        return whole

    def load_first_match() -> tuple[PyTreeDef, Scope]:
        causes, by_value = [], [] if code.error else code.pickles[:1]
        # A fingerprint does not cover callbacks, so the worker's own copy of one is not trusted.
        for content in code.pickles if not expected or expected.complete else by_value:
            try:
                restore(*(found := _loads(content)))
                return found
            except InputError as error:
                causes.append(str(error))
            except Exception as error:  # from the user's code, which may raise anything
                causes.append(f"it raises {type(error).__name__} there: {error}".splitlines()[0])
        unsent = [f"your modules could not be sent: {code.error}"] if code.error else []
        found_there = ", or else ".join(dict.fromkeys(cause.rstrip(".") for cause in causes))
        advice = "give the workers the client's modules and libraries"
        raise InputError("; ".join(filter(None, [found_there, *unsent, advice])))

    # A worker that is a thread of the client would unpickle over the user's own classes.
    original = _packed_here.get(code.name, code).original
    return restore(*(original or _unpacked.get(code.name, load_first_match)))


def _aligned_once(key: str, array: np.ndarray) -> np.ndarray:
    found = _aligned.get(key)
    return _aligned.setdefault(key, aligned(array)) if found is None else found


def _run_on_worker(client_toolchain: str, packed: bytes, *arrays: np.ndarray) -> Shard:
    worker = f"the Dask worker {distributed.get_worker().address}"
    if (own := toolchain()) != client_toolchain:
        raise InputError(f"{worker} has {own}, and the client {client_toolchain}; install the same")
    task, code, leaves, expected, keys = pickle.loads(packed)
    shared = map(_aligned_once, keys, arrays)
    leaves = [next(shared) if leaf is None else leaf for leaf in leaves]
    with naming(f"{task.block.title} cannot run on {worker}"):
        job = _unpack_job(task.job, code, leaves, expected)
    return dataclasses.replace(task, job=job).run(jax.local_devices()[0], lambda steps: None)


def _worker_capacity(lane_bytes: int) -> int:
    return capacity_on(jax.local_devices()[0], lane_bytes)


def _worker_has_gpu() -> bool:
    return jax.local_devices()[0].platform != "cpu"


@contextlib.contextmanager
def _translate_errors(lost: type[OSError] = OSError) -> Iterator[None]:
    again = "run the sweep again, and with `out` it goes on from its saved shards"
    try:
        yield
    except (lost, CancelledError, distributed.client.ClosedClientError):
        raise ConnectionError(
            f"the Dask scheduler has gone, or cancelled the sweep; restart it and {again}"
        ) from None
    except distributed.KilledWorker:
        raise ConnectionError(
            f"a task killed each Dask worker that took it; give them more memory, {again}"
        ) from None
    except (ImportError, AttributeError) as error:  # from unpickling a function of this module
        if "bwcro_jax" not in str(error):
            raise
        raise InputError(f"the Dask cluster needs {toolchain()}, as here: {error}") from None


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
        self._sent: dict[str, Any] = {}  # by the digest of an array
        self._last: dict[int, list[tuple[np.ndarray, Any]]] = {}  # by block, to avoid hashing again
        self._query = functools.cache(self._query_workers)

    @_translate_errors()
    def _query_workers(self, query: Callable[..., int], *arguments: int) -> int:
        """The minimum of `query` over the workers. If there is none yet, it waits for one."""
        ask = functools.partial(self._client.submit, query, *arguments, pure=False)
        workers = self._client.nthreads()
        asked = [ask(workers=[one], allow_other_workers=True) for one in workers] or [ask()]
        return min(self._client.gather(asked))

    @property
    @_translate_errors()
    def resources(self) -> Resources:
        """Not cached, so that workers that join during the sweep get work."""
        slots = max(sum(self._client.nthreads().values()), 1)
        capacity = functools.partial(self._query, _worker_capacity)
        return Resources(slots, capacity, bool(self._query(_worker_has_gpu)))

    def _send(self, array: np.ndarray) -> Any:
        """Send an array as a task, not by scatter, so that it survives the loss of a worker."""
        if (key := digest([f"{array.dtype}{array.shape}", array])) not in self._sent:
            self._sent[key] = self._client.compute(delayed(array, pure=False))
        return self._sent[key]

    def _shared_futures(self, task: Task) -> list[Any]:
        """A future for each array that the lanes share, such as a data set."""
        last = self._last.get(task.index, ())
        self._last[task.index] = [
            next((pair for pair in last if pair[0] is array), None) or (array, self._send(array))
            for array in filter(is_shared, jax.tree.leaves(task.job.setting))
        ]
        return [future for _, future in self._last[task.index]]

    def submit(self, task: Task, progress: Progress) -> Future[Shard]:
        job, unset = task.job, dict[str, Any](setting=None, scope=None)
        with naming(task.block.title):
            code = _pack_code(job)
        leaves = [None if is_shared(leaf) else leaf for leaf in jax.tree.leaves(job.setting)]
        bare = dataclasses.replace(task, job=dataclasses.replace(job, **unset))
        sent = bare, code, leaves, _fingerprint_of(job)
        with _translate_errors():
            shared = self._shared_futures(task)
            packed = pickle.dumps((*sent, [each.key for each in shared]))
            future: Future[Shard] = self._executor.submit(
                _run_on_worker, toolchain(), packed, *shared
            )
        future.add_done_callback(lambda _: progress(job.lanes * int(job.setting.horizon)))
        return future

    @_translate_errors(CommClosedError)  # any other OSError is the task's own
    def result(self, future: Future[Shard]) -> Shard:
        return future.result()

    def close(self) -> None:
        if self._client.status == "running":  # or there is nobody left to tell
            with contextlib.suppress(OSError):
                self._executor.shutdown(wait=False)
        self._sent.clear()
        self._last.clear()
        if self._owns_client:
            log, silence = logging.getLogger("distributed.client"), lambda record: False
            log.addFilter(silence)  # a client that is still reconnecting would log a traceback
            try:
                self._client.close()
            finally:
                log.removeFilter(silence)
