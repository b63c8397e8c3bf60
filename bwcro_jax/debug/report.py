"""`bwcro check`: the machine, a self-check of the native engine, and a short benchmark."""

import importlib.metadata
import os
import platform
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import psutil

from bwcro_jax import envs
from bwcro_jax.compiler import cuda, host
from bwcro_jax.compiler.tiles import Device, Engine
from bwcro_jax.compiler.trust import self_check
from bwcro_jax.engine.batch.devices import choose_devices, default_devices
from bwcro_jax.errors import InputError
from bwcro_jax.machine import core_count, processor_name, toolchain
from bwcro_jax.sweep.run import run

_PACKAGES = ("jaxlib", "llvmlite", "numpy", "xarray", "cuda-bindings")
_SETTINGS = ("JAX_", "XLA_", "CUDA_VISIBLE_DEVICES")
_WORKLOADS: dict[str, dict[str, Any]] = {
    "UCB, k = 2": {"policies": "ucb", "env": envs.TwoArmed(gap=0.1)},
    "voi, k = 10": {"policies": "voi", "env": envs.BernoulliPrior(arms=10)},
    "LinUCB, d = k = 5": {"policies": "linucb", "env": envs.Linear()},
}
_TABLE = "\n| sweep | engine | ns a trial-step | trials | first call, s |\n|---|---|--:|--:|--:|"
_HORIZON = 2000
_GROWTH, _MOST_TRIALS = 4, 2**20


def _machine(devices: list[Device]) -> Iterator[str]:
    yield f"{toolchain()}, on Python {platform.python_version()}"
    found = {
        x.name: x.version for name in _PACKAGES for x in importlib.metadata.distributions(name=name)
    }
    yield ", ".join(f"{name} {version}" for name, version in found.items())
    yield f"{platform.platform()}, with {psutil.virtual_memory().total / 1e9:.0f} GB"
    yield f"{core_count()} cores of {processor_name()}, {8 * host().vector_bytes}-bit vectors"
    for gpu in (device for device in devices if device.platform != "cpu"):
        try:
            yield f"{gpu.device_kind}, with a driver for {cuda.driver_version()}"
        except (InputError, RuntimeError) as error:
            yield f"{gpu.device_kind}: {error}"
    yield from (f"{key}={value}" for key, value in os.environ.items() if key.startswith(_SETTINGS))


def _timing(keys: dict[str, Any], device: Device, engine: Engine, seconds: float) -> str:
    """It grows a sweep for about `seconds`, and times the last size."""

    def timed(trials: int) -> float:
        began = time.perf_counter()
        with jax.default_device(device):
            run(keys, horizon=_HORIZON, cost=1, trials=trials, engine=engine, progress=False)
        return time.perf_counter() - began

    trials, end = 256, time.perf_counter() + seconds
    first, taken = timed(trials), timed(trials)
    # Each size runs twice, since the first run may compile for it.
    while trials < _MOST_TRIALS and time.perf_counter() + 2 * _GROWTH * taken < end:
        trials *= _GROWTH
        taken = min(timed(trials), timed(trials))
    return f"{1e9 * taken / trials / _HORIZON:,.3f} | {trials:,} | {first:.1f}"


def check(seconds: float, progress: Callable[[str], None]) -> tuple[str, bool]:
    """A report in Markdown, and whether every self-check passed."""
    devices = list(dict.fromkeys([*choose_devices("auto")[:1], *default_devices()]))
    lines = [f"- {line}" for line in _machine(devices)]
    runs: dict[tuple[str, Engine], Device] = {}
    passed = True
    for device in devices:
        progress(f"Checking the native engine on {device.device_kind}")
        failure = self_check(device, again=True)
        verdict = f"FAILED: {failure}" if failure else "passed"
        lines.append(f"- Self-check on {device.device_kind}: {verdict}")
        passed &= not failure
        if not failure:
            runs.setdefault((device.device_kind, "native"), device)
        runs.setdefault((device.device_kind, "xla"), device)
    if seconds:
        lines.append(_TABLE)
        share = seconds / len(runs) / len(_WORKLOADS)
        for name, keys in _WORKLOADS.items():
            progress(f"Timing {name}")
            for (kind, engine), device in runs.items():
                timing = _timing(keys, device, engine, seconds=share)
                lines.append(f"| {name} | {engine} on {kind} | {timing} |")
    return "\n".join(lines), passed
