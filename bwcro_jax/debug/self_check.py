"""Compares the native engine on a device with a reference. `compiler/trust.py` runs it as a child.

A GPU's reference is the native engine on the CPU, and a CPU's is the `xla` engine.
"""

import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import xarray as xr
from jax import Array

from bwcro_jax import envs, policies
from bwcro_jax.compiler.tiles import Device, Engine
from bwcro_jax.compiler.vmap import vmap
from bwcro_jax.engine.trial.rollout import rollout
from bwcro_jax.sweep.run import run

_TRIALS = 300  # which fill no whole number of tiles or subtrees
# Rounding settles a near-tie differently in a few trials. A fault spoils far more.
_AGREEING = 0.9
_SWEEPS: dict[str, dict[str, Any]] = {
    "late labels": {"policies": "ucb", "labels": {"delay": 50}},
    "committed trials": {"policies": "wiw", "env": {"kind": "two_armed", "gap": [0.3, 0.9]}},
    "random draws": {"policies": "thompson", "precision": "float64"},
    "matrices": {"policies": "linear_voi", "env": envs.Linear(arms=3, dim=6), "horizon": 100},
}


def _sweep(keys: dict[str, Any], device: Device, engine: Engine) -> xr.Dataset:
    common = {"env": envs.TwoArmed(gap=0.3), "horizon": 700, "cost": 0.1, "trials": _TRIALS}
    with jax.default_device(device):
        return run(common | keys, engine=engine, progress=False)


def _mapped_rollout(device: Device, engine: Engine) -> np.ndarray:
    def reward(key: Array) -> Array:
        return rollout(policies.DMR(), envs.TwoArmed(gap=0.3), key, horizon=300, cost=0.1).reward

    with jax.default_device(device):
        return np.asarray(vmap(reward, engine=engine)(jax.random.split(jax.random.key(0), _TRIALS)))


def _disagreement(what: str, found: np.ndarray, expected: np.ndarray) -> Iterator[str]:
    if (share := np.isclose(found, expected, rtol=1e-4, atol=1e-4).mean()) < _AGREEING:
        yield f"only {share:.0%} of the trials agree with {what}"


def faults(device: Device) -> Iterator[str]:
    cpu = jax.local_devices(backend="cpu")[0]
    ours: tuple[Device, Engine] = device, "native"
    reference: tuple[Device, Engine] = cpu, "xla" if device.platform == "cpu" else "native"
    for what, keys in _SWEEPS.items():
        found, expected = _sweep(keys, *ours), _sweep(keys, *reference)
        yield from _disagreement(what, found.reward.values, expected.reward.values)
        error = abs(found.regret_curve - expected.regret_curve) - 1e-4 * expected.regret_curve
        near = (error <= expected.regret_curve_se + 1e-4).all()
        if not (near and np.allclose(found.regret_curve[..., -1], found.regret.mean("trial"))):
            yield f"the curves are wrong with {what}"
    yield from _disagreement("bw.vmap", _mapped_rollout(*ours), _mapped_rollout(*reference))


if __name__ == "__main__":
    platform, number = sys.argv[1:]
    devices = {str(x.local_hardware_id): x for x in jax.local_devices(backend=platform)}
    sys.exit("; ".join(faults(devices[number])) or None)
