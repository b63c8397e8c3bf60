"""The ways to run one trial's jaxpr on a batch: `jax.vmap`, or the compiler's code."""

import collections
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from bwcro_jax import compiler
from bwcro_jax.errors import InputError

Device = Any  # JAX has no public type for one
# (arguments, lanes, how many of them are used) -> results, which may stay on the device
Backend = Callable[[Sequence[np.ndarray], int, int], Sequence[Any]]
Copy = TypeVar("Copy")

_DATA_SETS_KEPT = 64
_LARGE_BYTES = 2**16
_copying = threading.Lock()
_copies = collections.OrderedDict[tuple[int, object], tuple[np.ndarray, Any]]()


def _shared(array: np.ndarray, place: object, put: Callable[[np.ndarray], Copy]) -> Copy:
    """Copies a data set to each place once, however many jobs use it."""
    if array.nbytes < _LARGE_BYTES:
        return put(array)
    key = (id(array), place)
    with _copying:
        # The entry holds the array too, so that its id is not used again.
        _copies[key] = _copies.pop(key) if key in _copies else (array, put(array))
        if len(_copies) > _DATA_SETS_KEPT:
            _copies.popitem(last=False)
        return _copies[key][1]


def xla_backend(
    traced: ClosedJaxpr, per_trial: Sequence[bool], device: Device, width: int
) -> Backend:
    """`vmap` over `width` lanes at a time. One lane runs without it, so a branch stays a branch."""
    one_trial = jaxpr_as_fun(traced)

    def one_lane(*arrays: jax.Array) -> list[jax.Array]:
        pairs = zip(arrays, per_trial, strict=True)
        return [x[..., None] for x in one_trial(*(x[..., 0] if own else x for x, own in pairs))]

    put = functools.partial(jax.device_put, device=device)
    axes = [-1 if own else None for own in per_trial]
    jitted = jax.jit(one_lane if width == 1 else jax.vmap(one_trial, tuple(axes), -1))

    def run(arguments: Sequence[np.ndarray], lanes: int, used: int) -> Sequence[np.ndarray]:
        pairs = [
            (x if own else _shared(x, device, put), own)
            for x, own in zip(arguments, per_trial, strict=True)
        ]
        if lanes == width:  # the results can stay on the device
            return jax.block_until_ready(jitted(*jax.device_put([x for x, _ in pairs], device)))
        results = [
            np.empty((*aval.shape, lanes), aval.dtype) for aval in list[Any](traced.out_avals)
        ]
        for tile in (slice(first, first + width) for first in range(0, used, width)):
            parts = jitted(
                *jax.device_put([x[..., tile] if own else x for x, own in pairs], device)
            )
            for result, part in zip(results, parts, strict=True):
                result[..., tile] = part
        return results

    return run


def cpu_backend(program: compiler.Program, width: int, overwritten: slice) -> Backend:
    """The first results are written over these arguments: fresh memory is slow to touch."""
    kernel = compiler.CpuKernel(program, width)

    def run(arguments: Sequence[np.ndarray], lanes: int, used: int) -> Sequence[np.ndarray]:
        results, reused = compiler.empty_results(program, lanes), arguments[overwritten]
        results[: len(reused)] = reused
        kernel(arguments, results, lanes, used)
        return results

    return run


def card_backend(program: compiler.Program, device: Device) -> Backend:
    try:
        from bwcro_jax.compiler import cuda
    except ImportError:
        raise InputError('engine = "native" on a GPU needs the `cuda` extra of bwcro_jax') from None
    card = cuda.card(device.local_hardware_id)
    kernel = cuda.CudaKernel(program, card)

    def placed(array: np.ndarray | cuda.CardArray, own: bool) -> cuda.CardArray:
        if isinstance(array, cuda.CardArray):
            return array
        return card.put(array) if own else _shared(array, card, card.put)

    def run(arguments: Sequence[np.ndarray], lanes: int, used: int) -> Sequence[cuda.CardArray]:
        return kernel(list(map(placed, arguments, program.per_trial)), lanes, used)

    return run
