"""Launches a program's PTX through NVIDIA's driver bindings, in the context that JAX uses."""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from bwcro_jax.compiler.calling import check_argument
from bwcro_jax.compiler.codegen.kernel import Program
from bwcro_jax.compiler.ir import DType, Shape
from bwcro_jax.compiler.ptx import gpu_module, ptx_of

_BLOCK_THREADS = 128  # few enough for a thread to have all 255 registers


def _checked(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """The bindings return a status, and then what C would give through a pointer."""
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


class Card:
    def __init__(self, ordinal: int) -> None:
        _checked(driver.cuInit, 0)
        device = _checked(driver.cuDeviceGet, ordinal)
        self._context = _checked(driver.cuDevicePrimaryCtxRetain, device)

        def attribute(name: str) -> int:
            which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return _checked(driver.cuDeviceGetAttribute, which, device)

        major, minor = (attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.capability, self.processors = 10 * major + minor, attribute("MULTIPROCESSOR_COUNT")

    def call(self, function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
        """From any thread: each has a current context of its own."""
        _checked(driver.cuCtxSetCurrent, self._context)
        return _checked(function, *arguments)

    def put(self, array: np.ndarray) -> "CardArray":
        source = np.asarray(array, order="C")
        copy = CardArray(self, source.shape, source.dtype)
        if copy.nbytes:
            self.call(driver.cuMemcpyHtoD, copy.pointer, source.ctypes.data, copy.nbytes)
        return copy


card = functools.cache(Card)


class CardArray:
    """An array in a card's memory, at first unset. `np.asarray` copies it to the host."""

    def __init__(self, card: Card, shape: Shape, dtype: DType) -> None:
        self.card, self.shape, self.dtype = card, shape, dtype
        self.nbytes = math.prod(shape) * dtype.itemsize
        self.pointer = card.call(driver.cuMemAlloc, max(self.nbytes, 1))  # it refuses 0
        weakref.finalize(self, card.call, driver.cuMemFree, self.pointer).atexit = False

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        if self.nbytes:
            self.card.call(driver.cuMemcpyDtoH, array.ctypes.data, self.pointer, self.nbytes)
        return np.asarray(array, dtype)


class CudaKernel:
    """Runs one trial in each thread. Its results stay on the card, ready for the next call."""

    def __init__(self, program: Program, card: Card) -> None:
        self.program, self.card, module = program, card, gpu_module(program)
        self._scratch_bytes = module.scratch_bytes
        image = np.frombuffer(ptx_of(module, card.capability).encode() + b"\0", np.uint8)
        loaded = card.call(driver.cuModuleLoadData, image.ctypes.data)
        weakref.finalize(self, card.call, driver.cuModuleUnload, loaded).atexit = False
        self._run = card.call(driver.cuModuleGetFunction, loaded, b"run")
        occupancy = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
        # More blocks than can be resident would only take more scratch memory.
        self._most_blocks = card.processors * card.call(occupancy, self._run, _BLOCK_THREADS, 0)
        self._tables = list(map(card.put, program.table_arrays()))

    def __call__(self, arguments: Sequence[CardArray], lanes: int, used: int) -> list[CardArray]:
        """The results, of which the first `used` of `lanes` trials are set."""
        program, card = self.program, self.card
        if not 1 <= used <= lanes:
            raise ValueError(f"cannot run {used} of {lanes} trials")
        for array, value, own in zip(
            arguments, program.region.arguments, program.per_trial, strict=True
        ):
            check_argument(array, value, (lanes,) if own else ())
        results = [CardArray(card, (*x.shape, lanes), x.dtype) for x in program.region.results]
        blocks = min(-(-used // _BLOCK_THREADS), self._most_blocks)
        scratch = CardArray(card, (blocks * _BLOCK_THREADS, self._scratch_bytes), np.dtype("u1"))
        card.call(driver.cuMemsetD8, scratch.pointer, 0, max(scratch.nbytes, 1))
        pointers = [int(array.pointer) for array in (*arguments, *self._tables, *results)]
        values = np.array([int(scratch.pointer), lanes, 0, used, *pointers], np.uint64)
        addresses = np.uint64(values.ctypes.data) + 8 * np.arange(len(values), dtype=np.uint64)
        shape, stream = (blocks, 1, 1, _BLOCK_THREADS, 1, 1), driver.CUstream(0)
        card.call(driver.cuLaunchKernel, self._run, *shape, 0, stream, addresses.ctypes.data, 0)
        card.call(driver.cuStreamSynchronize, stream)
        return results
