"""Runs one trial on a sweep's engine, and keeps every step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.compiler.tiles import Engine, warn_of_slow_engine
from bwcro_jax.engine.batch.devices import choose_devices
from bwcro_jax.engine.batch.job import Precision, as_batch, numerics
from bwcro_jax.engine.batch.kernels import PerLane, per_lane, traced_once
from bwcro_jax.engine.batch.program import obstacle_to_native, programs_for
from bwcro_jax.engine.batch.sizing import Size
from bwcro_jax.engine.scope import Scope
from bwcro_jax.engine.trial.setting import Setting
from bwcro_jax.engine.trial.step import Outcome, Trial, step
from bwcro_jax.engine.trial.streams import trial_keys

_STEPS_PER_CALL = 64


class Recording(NamedTuple):
    """Each step's outcome, and after it the policy's state and the labels still outstanding."""

    outcomes: Outcome
    states: Any
    outstanding: Array | None


def _some_steps(setting: Setting, trial: Trial, done: Array) -> tuple[Trial, Recording]:
    def recorded(trial: Trial, t: Array) -> tuple[Trial, Recording]:
        trial, outcome = step(setting, trial, t)
        outstanding = trial.purchases.pending.counts if trial.purchases else None
        return trial, Recording(outcome, trial.state, outstanding)

    def one_step(row: Array, loop: tuple[Trial, Recording]) -> tuple[Trial, Recording]:
        trial, new = recorded(loop[0], done + row + 1)
        return trial, jax.tree.map(lambda rows, x: rows.at[row].set(x), loop[1], new)

    like = jax.eval_shape(recorded, trial, done)[1]
    rows = jax.tree.map(lambda x: jnp.zeros((_STEPS_PER_CALL, *x.shape), x.dtype), like)
    count = jnp.minimum(setting.horizon - done, _STEPS_PER_CALL)
    return lax.fori_loop(jnp.int32(0), count, one_step, (trial, rows))


def record(
    setting: Setting,
    size: Size,
    seed: int,
    trial: int,
    precision: Precision,
    engine: Engine,
    scope: Scope,
) -> Recording:
    """The steps are on the first axis. An environment that is exhausted gives fewer than T."""
    stacked, device, blocks = as_batch(setting, precision), choose_devices(engine)[0], []
    if obstacle := obstacle_to_native(stacked, precision, engine, scope):
        warn_of_slow_engine("the policy", obstacle)
    with numerics(precision):
        programs = programs_for(stacked, scope)
        chosen = programs.engine_on(device, engine, size)
        # XLA's rounding depends on the width, so there copies of the trial fill a sweep's batch.
        width = programs.width(device, chosen, 1, size)
        width = 1 if chosen == "native" and device.platform == "cpu" else width
        like = stacked, per_lane(programs.start.shapes.trial), np.zeros((), np.int32)
        steps = traced_once(scope, _some_steps, *like)
        start, recorder = programs.kernels(steps, chosen, device, width, 1)
        stacked = recorder.resident(stacked)
        now = start(stacked, PerLane(trial_keys(seed, np.array([trial])).T), count=1).trial
        for done in range(0, setting.horizon, _STEPS_PER_CALL):
            now, block = recorder(stacked, now, np.array(done, np.int32), count=1)
            blocks.append(jax.tree.map(lambda x: np.asarray(x)[0, ..., 0].copy(), block))
            if not np.all(blocks[-1].outcomes.counted):
                break
    whole: Recording = jax.tree.map(lambda *parts: np.concatenate(parts), *blocks)
    return jax.tree.map(lambda leaf: leaf[: np.sum(whole.outcomes.counted)], whole)
