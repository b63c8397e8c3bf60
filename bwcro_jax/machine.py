"""What this process runs on: its share of the processor, and the versions of its code."""

import contextlib
import functools
import hashlib
import math
import platform
from pathlib import Path

import jax
import psutil

from bwcro_jax import __version__

_CGROUPS = Path("/sys/fs/cgroup")
# Each version of Linux's control groups has the CPU time that is allowed, then its period.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def core_count() -> int:
    """The cores that this process may use, within a container's quota."""
    process = psutil.Process()
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else None  # not on macOS
    cores = len(allowed) if allowed else psutil.cpu_count() or 1
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError):
            quota, period = " ".join((_CGROUPS / name).read_text() for name in names).split()
            if quota not in ("max", "-1"):
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    return text.partition("model name")[2].partition("\n")[0].strip("\t :") or platform.machine()


@functools.cache
def toolchain() -> str:
    """The versions of JAX and of this package, with a digest of the package's source."""
    files = sorted(Path(__file__).parent.rglob("*.py"), key=lambda path: path.parts)
    source = hashlib.sha256("\0".join(path.read_text("utf-8") for path in files).encode())
    return f"JAX {jax.__version__} and bwcro_jax {__version__} (source {source.hexdigest()[:12]})"
