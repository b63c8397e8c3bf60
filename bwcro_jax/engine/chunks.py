"""A sweep's two programs, for one trial: start it, and advance it by a chunk of steps.

They take the same steps as `rollout`, but keep totals in place of every step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.engine import calls, streams
from bwcro_jax.engine.commitment import Commitment, commitment
from bwcro_jax.engine.setting import Setting
from bwcro_jax.engine.step import Trial, begin, play
from bwcro_jax.engine.tally import Quantities, Tally

# Rewards are drawn, and totals settled, once a block. Results depend on it in their last bits.
BLOCK = 32
_LONG_QUEUE = 256


class Running(NamedTuple):
    """A trial in progress. `steps` is kept only where a round may not count as one."""

    trial: Trial
    tally: Tally
    steps: Array | None


class Marks(NamedTuple):
    """The totals, and any scalar metrics that have curves, at each mark of a chunk."""

    totals: Quantities
    metrics: Quantities


class Chunk(NamedTuple):
    running: Running
    at_marks: Marks
    metrics: Quantities
    commitment: Commitment | None


def start(setting: Setting, key: Array) -> Running:
    trial = begin(setting, key)
    return Running(trial, Tally.empty(setting), None if trial.rounds is None else jnp.int32(0))


def marks_per_chunk(setting: Setting) -> int:
    """The curve points that one chunk can record, which is at least those of one block.

    Each chunk copies the queue in and out, so a long one is worth fewer, longer chunks.
    """
    return 4 * BLOCK if setting.mechanics.span >= _LONG_QUEUE else BLOCK


def chunk_plan(setting: Setting, done: int, until: int, marks: np.ndarray) -> np.ndarray:
    """The numbers that steer `advance`. `done` is a multiple of BLOCK, and so is `until` or T."""
    plan = np.full(marks_per_chunk(setting) + 3, np.iinfo(np.int32).max, np.int32)
    plan[: 2 + len(marks)] = (done, until, *marks)
    return plan


def _metrics(setting: Setting, running: Running) -> Quantities:
    return calls.metrics(setting.policy, running.trial.state)


def _marked(setting: Setting, running: Running) -> Marks:
    metrics = _metrics(setting, running) if "metric_curves" in setting.mechanics.keep else {}
    return Marks(running.tally.so_far, {name: x for name, x in metrics.items() if not x.ndim})


def _stepped(setting: Setting, running: Running, done: Array, stop: Array, noise: Array) -> Running:
    """After step `stop`, which is in the block that `noise` was drawn for."""

    def one_round(before: Array, running: Running) -> Running:
        drawn = noise[(before & (BLOCK - 1)).astype(jnp.uint32)]
        trial, outcome = play(setting, running.trial, before + 1, drawn)
        if running.steps is None:
            return Running(trial, running.tally.add(setting, outcome), None)
        tally = lax.cond(
            outcome.counted, lambda: running.tally.add(setting, outcome), lambda: running.tally
        )
        return Running(trial, tally, before + outcome.counted.astype(jnp.int32))

    def unfinished(running: Running) -> Array:
        assert running.steps is not None
        return (running.steps < stop) & ~jnp.asarray(setting.env.exhausted(running.trial.instance))

    def next_round(running: Running) -> Running:
        assert running.steps is not None
        return one_round(running.steps, running)

    if running.steps is None:
        return lax.fori_loop(done, stop, one_round, running)
    return lax.while_loop(unfinished, next_round, running)


_Loop = tuple[Array, Array, Marks, Running]  # steps done, marks recorded, their rows, the trial


def advance(setting: Setting, running: Running, plan: Array, can_skip: bool) -> Chunk:
    until, marks = plan[1], plan[2:]

    def block(loop: _Loop) -> _Loop:
        end = jnp.minimum(loop[0] + BLOCK, until)
        noise = streams.block_noise(loop[3].trial.key, loop[0], BLOCK)

        def to_next_mark(loop: _Loop) -> _Loop:
            done, slot, rows, running = loop
            running = _stepped(setting, running, done, jnp.minimum(marks[slot], end), noise)

            def record() -> Marks:
                return jax.tree.map(lambda r, x: r.at[slot].set(x), rows, _marked(setting, running))

            reached = marks[slot] <= end
            rows = lax.cond(reached, record, lambda: rows)
            return jnp.minimum(marks[slot], end), slot + reached.astype(slot.dtype), rows, running

        done, slot, rows, running = lax.while_loop(lambda loop: loop[0] < end, to_next_mark, loop)
        return done, slot, rows, running._replace(tally=running.tally.settled())

    room = marks_per_chunk(setting)
    rows = jax.tree.map(lambda x: jnp.zeros(room, x.dtype), _marked(setting, running))
    first = (plan[0], jnp.uint32(0), rows, running)
    _, _, rows, running = lax.while_loop(lambda loop: loop[0] < until, block, first)
    upcoming = jnp.minimum(until + 1, setting.horizon)
    held = commitment(setting, running.trial, upcoming) if can_skip else None
    return Chunk(running, rows, _metrics(setting, running), held)
