"""The ways to run one trial's jaxpr on a batch: `jax.vmap`, or the compiler's code."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from bwcro_jax import compiler
from bwcro_jax.compiler.rewriting import one_matrix_at_a_time
from bwcro_jax.errors import InputError

Device = Any  # JAX has no public type for one


class Backend(NamedTuple):
    """Compiled code.

    Attributes:
        run: takes the arguments, the lanes and how many of them are used. Its results may stay on
            the device.
        put: copies an array to the device, for an argument that many calls share.
        scratch_bytes: the temporaries of one call, where they grow with the width.
    """

    run: Callable[[Sequence[np.ndarray], int, int], Sequence[Any]]
    put: Callable[[np.ndarray], Any]
    scratch_bytes: int


def xla_backend(
    traced: ClosedJaxpr, per_trial: Sequence[bool], device: Device, width: int
) -> Backend:
    """`vmap` over `width` lanes at a time. One lane runs without it, so a branch stays a branch."""

    def put(array: np.ndarray) -> jax.Array:
        with jax.ensure_compile_time_eval():  # the caller may be inside a `jit` of its own
            return jax.device_put(array, device)

    one_trial, place = jaxpr_as_fun(traced), put(np.zeros((), bool)).sharding

    def one_lane(*arrays: jax.Array) -> list[jax.Array]:
        pairs = zip(arrays, per_trial, strict=True)
        return [x[..., None] for x in one_trial(*(x[..., 0] if own else x for x, own in pairs))]

    axes = [-1 if own else None for own in per_trial]
    shapes = [
        jax.ShapeDtypeStruct((*x.shape, width) if own else x.shape, x.dtype)
        for x, own in zip(list[Any](traced.in_avals), per_trial, strict=True)
    ]
    lanes_at_once = one_lane if width == 1 else jax.vmap(one_trial, tuple(axes), -1)
    batch = jax.make_jaxpr(lanes_at_once)(*shapes)
    function = jaxpr_as_fun(one_matrix_at_a_time(batch) if device.platform == "cpu" else batch)
    compiled = jax.jit(function, in_shardings=place, out_shardings=place).lower(*shapes).compile()

    def run(arguments: Sequence[np.ndarray], lanes: int, used: int) -> Sequence[np.ndarray]:
        if lanes == width:  # the results can stay on the device
            return jax.block_until_ready(compiled(*arguments))
        results = [
            np.empty((*aval.shape, lanes), aval.dtype) for aval in list[Any](traced.out_avals)
        ]
        for tile in (slice(first, first + width) for first in range(0, used, width)):
            pairs = zip(arguments, per_trial, strict=True)
            parts = compiled(*(x[..., tile] if own else x for x, own in pairs))
            for result, part in zip(results, parts, strict=True):
                result[..., tile] = part
        return results

    memory = compiled.memory_analysis()  # which a platform need not offer
    return Backend(run, put, memory.temp_size_in_bytes if memory else 0)


def cpu_backend(program: compiler.Program, width: int, overwritten: range) -> Backend:
    """The first results are written over these arguments: fresh memory is slow to touch."""
    kernel = compiler.CpuKernel(program, width)

    def run(arguments: Sequence[np.ndarray], lanes: int, used: int) -> Sequence[np.ndarray]:
        results = [arguments[position] for position in overwritten]
        results += compiler.empty_results(program, lanes)[len(results) :]
        kernel(arguments, results, lanes, used)
        return results

    return Backend(run, lambda array: array, kernel.scratch_bytes)


def card_backend(program: compiler.Program, device: Device) -> Backend:
    try:
        from bwcro_jax.compiler import cuda
    except ImportError:
        raise InputError('engine = "native" on a GPU needs the `cuda` extra of bwcro_jax') from None
    card = cuda.card(device.local_hardware_id)
    kernel = cuda.CudaKernel(program, card)

    def run(arguments: Sequence[np.ndarray], lanes: int, used: int) -> Sequence[cuda.CardArray]:
        placed = [x if isinstance(x, cuda.CardArray) else card.put(x) for x in list[Any](arguments)]
        return kernel(placed, lanes, used)

    return Backend(run, card.put, 0)
