"""Chooses the devices that a sweep runs on."""

from collections.abc import Iterable

import jax

from bwcro_jax.compiler.tiles import Device, Engine
from bwcro_jax.engine.batch.sizing import Size
from bwcro_jax.machine import core_count

# All are estimates, for each of the host's cores. A GPU's thread is a hundred times slower than a
# core, so it needs many trials at once; and it must win back about a second of starting up.
_GPU_LANES = 256
_GPU_WORK = 2**35  # in trial-steps times bytes
_GPU_BYTES = 2**23  # of wide trials, whose step then takes longer than launching XLA's kernels


def default_devices() -> list[Device]:
    """Those of `jax.default_device`, or else of JAX's first platform."""
    chosen = jax.default_device.value
    is_platform = chosen is None or isinstance(chosen, str)
    return jax.local_devices(backend=chosen) if is_platform else [chosen]


def is_worth_a_gpu(batches: Iterable[tuple[int, int, Size]]) -> bool:
    """Given the lanes, the horizon and the trial's size of each batch."""
    cores, gained, lost = core_count(), 0, 0
    for lanes, horizon, size in batches:
        enough = cores * (min(_GPU_LANES, -(-_GPU_BYTES // size.step)) if size.wide else _GPU_LANES)
        if lanes >= enough:
            gained += lanes * horizon * size.step
        else:  # on a GPU it takes as long as a batch that is just large enough
            lost += (enough - lanes) * horizon * size.step
    return gained >= _GPU_WORK * cores + lost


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
