"""The two programs of a sweep: start a batch of trials, and advance it by a chunk of steps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.engine.blocks import BLOCK, first_carry, make_block, standstill
from bwcro_jax.engine.lanes import Lanes, PerLane, per_lane
from bwcro_jax.engine.trial import Commitment, Outcome, Setting, Trial, begin

# Curve points that one chunk can record. One block can hold this many.
MARKS_PER_CHUNK = BLOCK


class Sums(NamedTuple):
    """Gaps, expected rewards and labels: of single steps, or added up."""

    gap: Any
    mean: Any
    labels: Any


class Batch(NamedTuple):
    """Trials in progress, each on the last axis of every array.

    A float total is `totals + residuals`: float32 alone stalls after 2²⁴ equal steps.
    """

    trial: Trial
    carry: Any
    totals: Sums
    residuals: Sums
    last_gap: Array


class Chunk(NamedTuple):
    """The totals at each mark of a chunk as `[marks, lanes]`, and the batch after it."""

    at_marks: Sums
    batch: Batch
    commitment: Commitment | None


def start(lanes: Lanes, setting: Setting, keys: Array) -> Batch:
    """Begin the trials with these `[2, lanes]` keys."""

    def one(setting: Setting, key: Array) -> Batch:
        trial, state = begin(setting, key)
        zero = jnp.zeros(())
        totals = Sums(zero, zero, jnp.int32(0))
        return Batch(trial, first_carry(setting, state), totals, Sums(zero, zero, None), zero)

    return lanes.fuse(lambda: lanes.map(one, setting, PerLane(keys)))


def _add(totals: Sums, residuals: Sums, steps: Sums, count: Array) -> tuple[Sums, Sums]:
    """Add the first `count` of a block's steps to the totals."""
    counted = jnp.arange(BLOCK, dtype=jnp.int32)[:, None] < count

    def block_sum(rows: Array) -> Array:
        rows = jnp.where(counted, rows, 0)
        while len(rows) > 1:  # pairwise, in an order that no batch width changes
            half = len(rows) // 2
            rows = rows[:half] + rows[half:]
        return rows[0]

    def compensated(total: Array, residual: Array, rows: Array) -> tuple[Array, Array]:
        addend = residual + block_sum(rows)
        rounded = total + addend
        absorbed = rounded - total
        return rounded, (total - (rounded - absorbed)) + (addend - absorbed)

    gap = compensated(totals.gap, residuals.gap, steps.gap)
    mean = compensated(totals.mean, residuals.mean, steps.mean)
    labels = totals.labels + block_sum(steps.labels)
    return Sums(gap[0], mean[0], labels), Sums(gap[1], mean[1], None)


def advance(
    lanes: Lanes, setting: Setting, batch: Batch, done: Array, until: Array, marks: Array
) -> Chunk:
    """Run steps `done + 1` to `until`, recording the totals at `marks`.

    `done` is a multiple of BLOCK, and so is `until` unless it is the horizon. `marks` holds
    MARKS_PER_CHUNK + 1 increasing steps, of which the unused ones and the last lie past `until`.
    """

    def keep(outcome: Outcome, state: Any) -> Sums:
        return Sums(outcome.gap, outcome.mean, outcome.label.astype(jnp.int32))

    run_block = make_block(lanes, setting, batch.trial, batch.carry, keep)

    def block(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        done, slot, at_marks, batch = loop
        carry, steps = run_block(batch.carry, done)
        end = jnp.minimum(done + BLOCK, until)

        def cut(inner: tuple[Any, ...]) -> tuple[Any, ...]:
            """Total up to the next mark, or else to the block's end, in a slot still unused."""
            _, slot, at_marks, _ = inner
            step = jnp.minimum(marks[slot], end)
            sums = _add(batch.totals, batch.residuals, steps, step - done)
            at_marks = jax.tree.map(
                lambda rows, new: lax.dynamic_update_index_in_dim(rows, new, slot, 0),
                at_marks,
                sums[0],
            )
            return step, slot + (marks[slot] <= end), at_marks, sums

        inner = (done, slot, at_marks, (batch.totals, batch.residuals))
        _, slot, at_marks, sums = lax.while_loop(lambda inner: inner[0] < end, cut, inner)
        return end, slot, at_marks, Batch(batch.trial, carry, *sums, steps.gap[end - done - 1])

    at_marks = jax.tree.map(lambda x: jnp.zeros((len(marks), *x.shape), x.dtype), batch.totals)
    loop = (done, jnp.int32(0), at_marks, batch)
    _, _, at_marks, batch = lax.while_loop(lambda loop: loop[0] < until, block, loop)
    upcoming = jnp.minimum(until + 1, setting.horizon)
    held = lanes.map(standstill, setting, per_lane(batch.trial), per_lane(batch.carry), upcoming)
    return Chunk(at_marks, batch, held)
