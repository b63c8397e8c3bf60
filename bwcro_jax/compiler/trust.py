"""Whether `engine = "auto"` may run compiled code on a GPU: once a self-check has passed there.

The check runs in a child process, because a kernel's fault ends every later call on that GPU in its
process. Its verdict is kept in the user's cache folder, by GPU, driver and version.
"""

import contextlib
import hashlib
import os
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import llvmlite

from bwcro_jax.atomic import write_atomically
from bwcro_jax.compiler import cuda
from bwcro_jax.compiler.tiles import Device
from bwcro_jax.errors import InputError
from bwcro_jax.machine import toolchain

_CHILD = ["-P", "-m", "bwcro_jax.debug.self_check"]
_TIMEOUT_SECONDS = 300
_lock, _failures = threading.Lock(), dict[Device, str]()


def _verdict_file(gpu: Device) -> Path:
    """It is empty after a pass, and otherwise has the cause."""
    facts = (gpu.device_kind, cuda.identify(gpu), toolchain(), llvmlite.__version__)
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bwcro_jax")
    return folder / f"self-check-{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}"


def _run_child(device: Device) -> str:
    # It needs the CPU as well, the parent's packages, and only what memory its parent has left.
    settings = {
        "JAX_PLATFORMS": "cpu" if device.platform == "cpu" else "",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    command = [sys.executable, *_CHILD, device.platform, str(device.local_hardware_id)]
    try:
        child = subprocess.run(
            command,
            env=os.environ | settings,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"it did not end in {_TIMEOUT_SECONDS} s"
    if child.returncode < 0:
        return f"it was killed by signal {-child.returncode}"
    last_line = child.stderr.strip().rpartition("\n")[2]
    return (last_line or f"it ended with status {child.returncode}") if child.returncode else ""


def self_check(device: Device, *, again: bool = False) -> str:
    """Why the native engine fails on a device, or "". It runs `again`, or if none is remembered."""
    if device.platform == "cpu":
        return _run_child(device)
    try:
        path = _verdict_file(device)
    except (InputError, RuntimeError) as error:
        return str(error)
    if path.exists() and not again:
        return path.read_text("utf-8")
    failure = _run_child(device)
    with contextlib.suppress(OSError):  # then the next process checks again
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, failure.encode())
    return failure


def is_trusted(device: Device) -> bool:
    """It warns once for each cause of a failure."""
    if device.platform == "cpu":
        return True
    with _lock:
        if device not in _failures:
            failure, known = self_check(device), set(_failures.values())
            _failures[device] = failure
            if failure and failure not in known:
                warnings.warn(
                    f"the native engine failed its self-check on {device.device_kind}: {failure}. "
                    "The much slower xla engine runs there in its place; `bwcro check` tries again",
                    stacklevel=2,
                )
        return not _failures[device]
