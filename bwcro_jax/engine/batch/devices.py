"""Chooses the devices that a sweep runs on."""

from collections.abc import Iterable

import jax

from bwcro_jax.compiler.tiles import Device, Engine
from bwcro_jax.machine import core_count

# Both are estimates, for each of the host's cores. A GPU's thread is a hundred times slower than a
# core, so it needs many trials at once; and it must win back about a second of starting up.
_GPU_LANES = 256
_GPU_WORK = 2**35  # in trial-steps times bytes


def default_devices() -> list[Device]:
    """Those of `jax.default_device`, or else of JAX's first platform."""
    chosen = jax.default_device.value
    is_platform = chosen is None or isinstance(chosen, str)
    return jax.local_devices(backend=chosen) if is_platform else [chosen]


def is_worth_a_gpu(batches: Iterable[tuple[int, int]]) -> bool:
    """Given the lanes of each batch, and the steps times bytes of one of them."""
    cores, wide, narrow = core_count(), 0, 0
    for lanes, work in batches:
        if lanes >= _GPU_LANES * cores:
            wide += lanes * work
        else:  # on a GPU it takes as long as a batch that is just wide enough
            narrow += (_GPU_LANES * cores - lanes) * work
    return wide >= _GPU_WORK * cores + narrow


def choose_devices(asked: Engine, *, large: bool = False, began_on: str = "") -> list[Device]:
    """`jax.default_device` decides first, then the kind that a sweep `began_on`, then its size."""
    devices = default_devices()
    if jax.default_device.value is not None or devices[0].platform == "cpu":
        return devices
    try:
        cpus = jax.local_devices(backend="cpu")
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        return devices
    same = [device for device in (*devices, *cpus) if device.device_kind == began_on]
    return same or (cpus if asked == "auto" and not large else devices)
