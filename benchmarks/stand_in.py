"""A stand-in for an NVIDIA GPU, which runs the GPU's code on the CPU and counts what crosses over.

Everything of the package's is real, down to its handler's call of `cuLaunchKernel`. The stand-in
supplies the device that JAX lists, XLA's stream, and the driver. It measures no GPU's speed.
"""

import collections
import contextlib
import ctypes
import dataclasses
import re
import time
import types
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p
from typing import Any
from unittest import mock

import jax
import numpy as np
from cuda.bindings import driver

from bwcro_jax.compiler import cpu, cuda, ptx, trust
from bwcro_jax.compiler.codegen.kernel import Module

_OK, _STREAM = driver.CUresult.CUDA_SUCCESS, 0x5EED
_REGISTERS = ("ctaid", "ntid", "tid", "nctaid")
_Handler = ctypes.CFUNCTYPE(c_void_p, c_void_p)
# In words: where a call frame has its API, the size of that, and where it has Stream_Get.
_API, _API_WORDS, _STREAM_GET = 2, 24, 10


@dataclasses.dataclass(frozen=True)
class Gpu:
    device_kind: str = "stand-in GPU"
    platform: str = "gpu"
    local_hardware_id: int = 0

    def memory_stats(self) -> dict[str, int]:
        return {"bytes_limit": 60 * 2**30, "bytes_in_use": 0}


@dataclasses.dataclass
class Counts:
    """Since the stand-in was last put in. Every launch returns `status`."""

    bytes_to_host: int = 0
    bytes_to_device: int = 0
    kernel_seconds: float = 0
    calls: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    status: int = 0


_counts = Counts()
_modules: dict[bytes, Module] = {}  # by their PTX


class _OnDevice:
    """An array that the host can read only by a copy, which is counted."""

    def __init__(self, array: jax.Array) -> None:
        self._array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        _counts.bytes_to_host += self._array.nbytes
        return np.array(self._array)


def _for_cpu(module: Module) -> str:
    """The kernel inside a loop over its grid, with its special registers as arguments."""
    text = re.sub(r"call i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)", r"add i32 %\1, 0", module.text)
    registers = "".join(f"i32 %{name}, " for name in _REGISTERS)
    places = range(len(re.findall(r"ptr ", re.findall(r"@run\(.*?\)", text)[0])))
    loads = "".join(
        f"%a{i} = getelementptr ptr, ptr %given, i64 {i}\n%b{i} = load ptr, ptr %a{i}\n"
        f"%c{i} = load ptr, ptr %b{i}\n"
        for i in places
    )
    return f"""{text.replace("ptx_kernel void @run(", f"internal void @thread({registers}")}
    define void @run(ptr %given, i32 %nctaid, i32 %ntid) {{
    entry:
      {loads}%all = mul i32 %nctaid, %ntid
      br label %loop
    loop:
      %i = phi i32 [0, %entry], [%next, %loop]
      %ctaid = udiv i32 %i, %ntid
      %tid = urem i32 %i, %ntid
      call void @thread({registers}{", ".join(f"ptr %c{i}" for i in places)})
      %next = add i32 %i, 1
      %more = icmp ult i32 %next, %all
      br i1 %more, label %loop, label %done
    done:
      ret void
    }}"""


@ctypes.CFUNCTYPE(c_int, c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p)
def _launch(kernel: int, *rest: Any) -> int:
    blocks, grid_y, grid_z, threads, block_y, block_z, shared, stream, parameters, extra = rest
    if (grid_y, grid_z, block_y, block_z, shared, stream, extra) != (1, 1, 1, 1, 0, _STREAM, None):
        return int(driver.CUresult.CUDA_ERROR_INVALID_VALUE)
    began = time.thread_time()
    ctypes.CFUNCTYPE(None, c_void_p, c_uint, c_uint)(kernel)(parameters, blocks, threads)
    _counts.kernel_seconds += time.thread_time() - began
    _counts.calls["cuLaunchKernel"] += 1
    return _counts.status


_NAMES = {int(status): status.name.encode() for status in driver.CUresult}


@ctypes.CFUNCTYPE(c_int, c_int, POINTER(c_char_p))
def _error_name(status: int, name: Any) -> int:
    name[0] = _NAMES[status]
    return 0


@_Handler
def _stream_get(arguments: int) -> None:
    (c_void_p * 4).from_address(arguments)[3] = _STREAM


def _address(function: Any) -> int | None:
    return ctypes.cast(function, c_void_p).value


_DRIVER: dict[str, Callable[..., object]] = {
    "cuInit": lambda flags: None,
    "cuDeviceGet": driver.CUdevice,
    "cuDeviceGetAttribute": lambda which, gpu: 9 if which.name.endswith("MAJOR") else 0,
    "cuDeviceGetUuid": lambda gpu: types.SimpleNamespace(bytes=bytes([int(gpu)] * 16)),
    "cuDriverGetVersion": lambda: 13_000,
    "cuGetProcAddress": lambda name, version, flags: _address(
        {b"cuLaunchKernel": _launch, b"cuGetErrorName": _error_name}[name]
    ),
    "cuLibraryLoadData": lambda image, *options: cpu.load(_for_cpu(_modules[image])),
    "cuLibraryGetKernel": lambda library, name: driver.CUkernel(library),
}
_handlers: list[object] = []  # XLA keeps them for good


def _with_a_stream(capsule: object) -> object:
    """A GPU's handler, for XLA's CPU runtime, whose API has no stream to give."""
    pointer_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)
    handler = _Handler(pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None))

    @_Handler
    def wrapped(address: int) -> int:
        frame = (c_void_p * (_API + 1)).from_address(address)
        if (own := frame[_API]) is None:
            return handler(address)
        api = (c_void_p * _API_WORDS)(*(c_void_p * _API_WORDS).from_address(own))
        api[_STREAM_GET], frame[_API] = _address(_stream_get), ctypes.addressof(api)
        error = handler(address)
        frame[_API] = own
        return error

    _handlers.append(wrapped)
    return jax.ffi.pycapsule(wrapped)


class _DefaultDevice:
    """`jax.default_device`, which would refuse a stand-in."""

    value: object = None

    def __call__(self, device: object) -> contextlib.AbstractContextManager[object]:
        return mock.patch.object(self, "value", device)


@contextlib.contextmanager
def stand_in_gpu(*gpus: Gpu) -> Iterator[Counts]:
    """Inside, JAX's first platform has these GPUs, or one. No self-check has been run on them."""
    global _counts
    _counts, cpus, gpus = Counts(), jax.local_devices(backend="cpu"), gpus or (Gpu(),)
    sharding, put = jax.sharding.make_single_device_sharding, jax.device_put
    call, register = jax.stages.Compiled.__call__, jax.ffi.register_ffi_target

    def unwrapped(x: Any) -> Any:
        _counts.bytes_to_device += x.nbytes if isinstance(x, np.ndarray | np.generic) else 0
        return x._array if isinstance(x, _OnDevice) else x

    def wrapping(function: Callable[..., Any]) -> Callable[..., Any]:
        def on_device(*arguments: object) -> object:
            results = jax.block_until_ready(function(*jax.tree.map(unwrapped, arguments)))
            return jax.tree.map(_OnDevice, results)

        return on_device

    def registered(name: str, handler: object, platform: str) -> None:
        register(name, handler if platform == "cpu" else _with_a_stream(handler), "cpu")

    def compile_ptx(module: Module, capability: int) -> str:
        _modules[(text := ptx.compile_ptx(module, capability)).encode() + b"\0"] = module
        return text

    def binding(name: str) -> Callable[..., object]:
        return lambda *given: (_counts.calls.update([name]), _OK, _DRIVER[name](*given))[1:]

    with (
        mock.patch.multiple(
            jax,
            local_devices=lambda backend=None: cpus if backend == "cpu" else list(gpus),
            default_device=_DefaultDevice(),
            device_put=wrapping(put),
        ),
        mock.patch.object(
            jax.sharding, "make_single_device_sharding", lambda device: sharding(cpus[0])
        ),
        mock.patch.object(jax.stages.Compiled, "__call__", wrapping(call)),
        mock.patch.object(jax.ffi, "register_ffi_target", registered),
        mock.patch.object(cuda, "compile_ptx", compile_ptx),
        mock.patch.multiple(driver, **{name: binding(name) for name in _DRIVER}),  # type: ignore[call-overload]
        mock.patch.dict(trust._failures, clear=True),
    ):
        yield _counts
