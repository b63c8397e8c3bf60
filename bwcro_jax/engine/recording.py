"""Runs one trial on the sweep's own kernels, and keeps every step."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.engine import kernel
from bwcro_jax.engine.blocks import BLOCK, Replaying, make_block
from bwcro_jax.engine.job import Precision, numerics, stack_cells
from bwcro_jax.engine.lanes import Lanes, Target, fusion
from bwcro_jax.engine.streams import trial_keys
from bwcro_jax.engine.trial import Outcome, Setting

# Written across lanes, the arithmetic is in the same order as a sweep's.
_ONE_LANE = Lanes(1, Target.ACCELERATOR)


class Recording(NamedTuple):
    """Each step's outcome and the policy's state after it, with the steps on the first axis."""

    outcomes: Outcome
    states: Any


def _record(setting: Setting, keys: Array, firsts: Array) -> tuple[Recording, Any]:
    batch = kernel.start(_ONE_LANE, setting, keys)
    block = make_block(_ONE_LANE, setting, batch.trial, batch.carry, Recording)
    carry, blocks = lax.scan(block, batch.carry, firsts)
    steps = carry.steps[0] if isinstance(carry, Replaying) else setting.horizon
    rows = len(firsts) * BLOCK
    return jax.tree.map(lambda leaf: leaf.reshape(rows, *leaf.shape[2:-1]), blocks), steps


@functools.cache
def _recorder() -> Any:
    return jax.jit(_record, compiler_options=fusion.compiler_options(jax.default_backend()))


def record(setting: Setting, seed: int, trial: int, precision: Precision) -> Recording:
    """A replay that runs out of events has fewer steps than its horizon."""
    with numerics(precision):
        firsts = jnp.arange(0, setting.horizon, BLOCK, dtype=jnp.int32)
        keys = trial_keys(seed, np.array([trial]))
        recording, steps = _recorder()(stack_cells([setting], precision), keys, firsts)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: int(steps)], recording)
