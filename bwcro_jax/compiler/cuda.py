"""Loads a program's PTX through NVIDIA's driver bindings. XLA owns all memory, and the stream."""

import hashlib
from pathlib import Path
from typing import Any

import jax

from bwcro_jax.compiler.codegen.memory import WARP
from bwcro_jax.compiler.program import Program
from bwcro_jax.compiler.ptx import compile_ptx, gpu_module
from bwcro_jax.errors import InputError

_CUDA_12 = 12_000  # the first version that launches a kernel in the context of its stream
_kernels: dict[bytes, int] = {}  # by the digest of their PTX. Like a CPU's, they are never freed.


def _driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise InputError("the native engine on a GPU needs the `cuda` extra of bwcro_jax") from None
    return driver


def _call(name: str, *arguments: object) -> Any:
    """Call the driver, and raise if it fails. A binding returns (status, *output parameters)."""
    status, *results = getattr(_driver(), name)(*arguments)
    if status != _driver().CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{name} failed with {status.name}")
    return results[0] if results else None


def _handle(gpu: Any) -> Any:
    _call("cuInit", 0)
    return _call("cuDeviceGet", gpu.local_hardware_id)


def _capability(gpu: Any) -> int:
    names = (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}" for part in ("MAJOR", "MINOR"))
    attributes = (getattr(_driver().CUdevice_attribute, name) for name in names)
    major, minor = (_call("cuDeviceGetAttribute", each, _handle(gpu)) for each in attributes)
    return 10 * major + minor


def driver_version() -> str:
    """The newest CUDA that it supports, and on Linux its own release."""
    version, module = _call("cuDriverGetVersion"), Path("/sys/module/nvidia/version")
    release = f", release {module.read_text().strip()}" if module.exists() else ""
    return f"CUDA {version // 1000}.{version % 1000 // 10}{release}"


def identify(gpu: Any) -> str:
    """This very GPU, and its driver."""
    return f"{_call('cuDeviceGetUuid', _handle(gpu)).bytes.hex()} {driver_version()}"


def function_address(name: str) -> int:
    return int(_call("cuGetProcAddress", name.encode(), _CUDA_12, 0))


class CudaKernel:
    """A program's kernel, with one lane in each thread. It runs on any of JAX's GPUs."""

    def __init__(self, program: Program) -> None:
        self.program, module = program, gpu_module(program)
        self.width, self.scratch_bytes = WARP, module.scratch_bytes
        oldest = min(map(_capability, jax.local_devices(backend="gpu")))
        image = compile_ptx(module, oldest).encode() + b"\0"
        if (key := hashlib.sha256(image).digest()) not in _kernels:
            library = _call("cuLibraryLoadData", image, [], [], 0, [], [], 0)
            _kernels[key] = int(_call("cuLibraryGetKernel", library, b"run"))
        self.address = _kernels[key]
