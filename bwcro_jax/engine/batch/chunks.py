"""A sweep's two programs, for one trial: start it, and advance it by a chunk of steps.

They take the same steps as `rollout`, but keep totals in place of every step, and skip the steps
that a trial has committed to.
"""

import enum
import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.core.component import Constant, as_written
from bwcro_jax.engine.trial import calls, streams
from bwcro_jax.engine.trial.calls import depends_on
from bwcro_jax.engine.trial.setting import Setting
from bwcro_jax.engine.trial.step import (
    Outcome,
    Trial,
    decide,
    init_trial,
    mean_and_gap,
    observe,
    play_round,
)
from bwcro_jax.limits import MAX_HORIZON

Quantities = dict[str, Array]

# Rewards are drawn, and sums compensated, once a block. Results depend on it in their last bits.
BLOCK = 32


@functools.cache
def review_steps(reopenings: tuple[int, ...]) -> np.ndarray:
    """The steps after which a trial may begin or end a skip.

    They depend on t alone, so that its sums are rounded alike in every batch. After a policy
    reopens its choice most trials soon commit again, so there they start close together.
    """
    steps = [BLOCK]
    while (step := steps[-1]) < MAX_HORIZON:
        steps.append(step + max(min(step, 4 * BLOCK), step // 4 // BLOCK * BLOCK))
    waits = [0, *(BLOCK * 4**power for power in range(6))]
    for step, following in itertools.pairwise([*reopenings, MAX_HORIZON]):
        steps += [step // BLOCK * BLOCK + wait for wait in waits if step + wait < following]
    return np.unique(np.array(steps, np.int32))


class Accumulators(NamedTuple):
    """What a sweep adds up over a trial's steps, as compensated sums and integer counts.

    A float total is `sums + residuals + recent`: float32 alone stalls after 2²⁴ equal steps. The
    floats are `gap`, `mean` and, under `[labels]`, `fee`. `counts` has `labels` and whatever else
    is asked for. `last` has the last step's `action` and `gap`. If they are kept, the floats have
    each arm's `fixed_gap` too, and `last` the step of the last `label`.
    """

    sums: Quantities
    residuals: Quantities
    recent: Quantities
    counts: Quantities
    last: Quantities

    @classmethod
    def empty(cls, setting: Setting) -> "Accumulators":
        problem, labels, keep = setting.problem, setting.labels, setting.config.keep
        shapes: dict[str, tuple[int, ...]] = {"labels": ()}
        if sources := problem.label_model.sources:
            shapes["labels_by_source"] = (len(sources),)
        if "arm_counts" in keep:
            shapes |= {"pulls_by_arm": (problem.arms,), "labels_by_arm": (problem.arms,)}
        if "confusion" in keep and problem.payoffs is not None:
            shapes["confusion"] = problem.payoffs.shape
        zeros = {name: jnp.zeros(()) for name in ("gap", "mean", *["fee"] * (labels is not None))}
        zeros |= {"fixed_gap": jnp.zeros(problem.arms)} if "hindsight" in keep else {}
        counts = {name: jnp.zeros(shape, jnp.int32) for name, shape in shapes.items()}
        last = {"action": jnp.int32(0), "gap": jnp.zeros(())}
        last |= {"label": jnp.int32(0)} if "stopping" in keep else {}
        return cls(zeros, zeros, zeros, counts, last)

    def add(self, setting: Setting, step: Outcome, t: Array) -> "Accumulators":
        arm, paid = step.action.astype(jnp.uint32), (step.source != 0).astype(jnp.int32)
        counts = self.counts | {"labels": self.counts["labels"] + paid}
        if "labels_by_source" in counts:
            source = (step.source - 1).astype(jnp.uint32)
            counts["labels_by_source"] = counts["labels_by_source"].at[source].add(1)
        if "pulls_by_arm" in counts:
            counts["pulls_by_arm"] = counts["pulls_by_arm"].at[arm].add(1)
            counts["labels_by_arm"] = counts["labels_by_arm"].at[arm].add(paid)
        if "confusion" in counts:
            truth = setting.problem.class_of(step.means).astype(jnp.uint32)
            counts["confusion"] = counts["confusion"].at[truth, arm].add(1)
        last = {"action": step.action, "gap": step.gap}
        if "label" in self.last:
            last["label"] = jnp.where(step.source != 0, t, self.last["label"])
        recent = {name: total + getattr(step, name) for name, total in self.recent.items()}
        return self._replace(recent=recent, counts=counts, last=last)

    def compensated(self) -> "Accumulators":
        """Move `recent` into the sums, by Knuth's two-sum."""
        sums, residuals = {}, {}
        for name, total in self.sums.items():
            addend = self.residuals[name] + self.recent[name]
            sums[name] = total + addend
            absorbed = sums[name] - total
            residuals[name] = (total - (sums[name] - absorbed)) + (addend - absorbed)
        zeros = jax.tree.map(jnp.zeros_like, sums)
        return self._replace(sums=sums, residuals=residuals, recent=zeros)

    @property
    def settled(self) -> Quantities:
        """The totals, at the end of a block."""
        return self.sums | {"labels": self.counts["labels"]}

    @property
    def totals(self) -> Quantities:
        """The totals that have curves."""
        floats = {
            name: self.sums[name] + (self.residuals[name] + self.recent[name]) for name in self.sums
        }
        return with_best_fixed_arm(floats) | {"labels": self.counts["labels"]}


def with_best_fixed_arm(totals: Mapping[str, Any], axis: int = 0) -> dict[str, Any]:
    """With the least `fixed_gap` of any arm. A skip adds nothing to that: its means are fixed."""
    return {name: x.min(axis) if name == "fixed_gap" else x for name, x in totals.items()}


class Commitment(NamedTuple):
    """The last step of a run of one unlabelled action (0 if none), and its mean and gap."""

    until: Array
    action: Array
    mean: Array
    gap: Array


def _is_stationary(setting: Setting, trial: Trial, t: Array) -> bool:
    """Whether the environment offers the same round on every step, whatever is played."""

    def offered(t: Array) -> tuple[Array, Array]:
        means, obs = observe(setting, trial, t)
        return means, obs.contexts

    key = streams.jax_key(trial.key, streams.Stream.MOVE)
    moved = setting.env.move(trial.instance, key, t, jnp.int32(0))
    return moved is trial.instance and trial.events is None and not depends_on(offered, t)


def commitment(setting: Setting, trial: Trial, t: Array) -> Commitment | None:
    """What a trial has committed to from step `t` on. None if it can never be skipped."""
    policy, (means, obs) = setting.policy, observe(setting, trial, t)
    # Metrics would see a state that goes on changing, and a confusion matrix every skipped step.
    if calls.metrics(policy, trial.state) or "confusion" in setting.config.keep:
        return None
    committed = policy.committed(as_written(trial.state), obs)
    if committed is False or not _is_stationary(setting, trial, t):
        return None
    decision = decide(setting, trial, obs)
    if decision.request is True:
        return None
    holds = committed & jnp.logical_not(decision.request) & ~jnp.any(obs.outstanding > 0)
    until = jnp.where(holds, policy.commitment_ends(obs), 0).astype(jnp.int32)
    return Commitment(until, decision.action, *mean_and_gap(means, decision.action))


class Skip(NamedTuple):
    """The steps after `since`, up to `until`, on each of which the totals grow by `rates`."""

    since: Array
    until: Array
    rates: Quantities

    @classmethod
    def none(cls) -> "Skip":
        return cls(jnp.int32(0), jnp.int32(0), dict.fromkeys(("gap", "mean"), jnp.zeros(())))

    def added_to(self, totals: Mapping[str, Any], t: Any) -> dict[str, Any]:
        """The totals at step `t`, in their own precision, given those at `since`."""
        return dict(totals) | {
            name: totals[name] + (t - self.since).astype(totals[name].dtype) * rate
            for name, rate in self.rates.items()
        }


class Fault(enum.IntEnum):
    """What has gone wrong in a trial, from the first to report to the last."""

    QUEUE_FULL = 0
    NAN_STATE = 1
    NO_SUCH_ARM = 2
    NO_SUCH_SOURCE = 3
    NONE = 4


class CurveValues(NamedTuple):
    """The totals, and any scalar metrics that have curves."""

    totals: Quantities
    metrics: Quantities


class Carry(NamedTuple):
    """A trial in progress.

    Attributes:
        steps: kept only where a round may not count as one.
        points: `[BLOCK]` values, at the curve points of the last chunk that stepped it.
        skip: what follows that chunk. The accumulators' floats do not include it yet.
    """

    trial: Trial
    accumulators: Accumulators
    steps: Array | None
    points: CurveValues
    skip: Skip
    fault: Array


class Chunk(NamedTuple):
    carry: Carry
    metrics: Quantities
    can_skip: Constant


def start(setting: Setting, key: Array) -> Carry:
    trial, accumulators = init_trial(setting, key), Accumulators.empty(setting)
    values = _curve_values(setting, trial, accumulators)
    points = jax.tree.map(lambda x: jnp.zeros(BLOCK, x.dtype), values)
    steps = None if trial.events is None else jnp.int32(0)
    return Carry(trial, accumulators, steps, points, Skip.none(), jnp.int32(Fault.NONE))


def chunk_plan(done: int, until: int, curve_points: np.ndarray) -> np.ndarray:
    """The argument of `advance`: the steps `done`, the step to stop at, and the curve points.

    `done` is a multiple of BLOCK, and so is `until` unless it is T. It has up to BLOCK points.
    """
    plan = np.full(BLOCK + 3, np.iinfo(np.int32).max, np.int32)
    plan[: 2 + len(curve_points)] = (done, until, *curve_points)
    return plan


def _curve_values(setting: Setting, trial: Trial, accumulators: Accumulators) -> CurveValues:
    keeps = "metric_curves" in setting.config.keep
    metrics = calls.metrics(setting.policy, trial.state) if keeps else {}
    return CurveValues(accumulators.totals, {name: x for name, x in metrics.items() if not x.ndim})


class _Stepping(NamedTuple):
    """The part of a `Carry` that a step changes."""

    trial: Trial
    accumulators: Accumulators
    steps: Array | None


def _run_until(
    setting: Setting, carry: _Stepping, done: Array, stop: Array, noise: Array
) -> _Stepping:
    """After step `stop`, which is in the block that `noise` was drawn for."""

    def one_round(before: Array, carry: _Stepping) -> _Stepping:
        drawn = noise[(before & (BLOCK - 1)).astype(jnp.uint32)]
        trial, outcome = play_round(setting, carry.trial, before + 1, drawn)
        if carry.steps is None:
            return _Stepping(trial, carry.accumulators.add(setting, outcome, before + 1), None)
        accumulators = lax.cond(
            outcome.counted,
            lambda: carry.accumulators.add(setting, outcome, before + 1),
            lambda: carry.accumulators,
        )
        return _Stepping(trial, accumulators, before + outcome.counted.astype(jnp.int32))

    def unfinished(carry: _Stepping) -> Array:
        assert carry.steps is not None
        return (carry.steps < stop) & ~jnp.asarray(setting.env.exhausted(carry.trial.instance))

    def next_round(carry: _Stepping) -> _Stepping:
        assert carry.steps is not None
        return one_round(carry.steps, carry)

    if carry.steps is None:
        return lax.fori_loop(done, stop, one_round, carry)
    return lax.while_loop(unfinished, next_round, carry)


# The steps done, the number of curve points recorded, their values, and the trial.
_Loop = tuple[Array, Array, CurveValues, _Stepping]


def _run_blocks(
    setting: Setting, carry: _Stepping, points: CurveValues, plan: Array
) -> tuple[CurveValues, _Stepping]:
    until, curve_points = plan[1], plan[2:]

    def block(loop: _Loop) -> _Loop:
        end = jnp.minimum(loop[0] + BLOCK, until)
        noise = streams.block_noise(loop[3].trial.key, loop[0], BLOCK)

        def to_next_point(loop: _Loop) -> _Loop:
            done, slot, points, carry = loop
            stop, reached = jnp.minimum(curve_points[slot], end), curve_points[slot] <= end
            carry = _run_until(setting, carry, done, stop, noise)

            def record() -> CurveValues:
                values = _curve_values(setting, carry.trial, carry.accumulators)
                return jax.tree.map(lambda row, x: row.at[slot].set(x), points, values)

            recorded = lax.cond(reached, record, lambda: points)
            return stop, slot + reached.astype(slot.dtype), recorded, carry

        done, slot, points, carry = lax.while_loop(lambda loop: loop[0] < end, to_next_point, loop)
        return done, slot, points, carry._replace(accumulators=carry.accumulators.compensated())

    first = (plan[0], jnp.uint32(0), points, carry)
    return lax.while_loop(lambda loop: loop[0] < until, block, first)[2:]


def _begin_skip(
    setting: Setting, accumulators: Accumulators, committed: Commitment, done: Array
) -> tuple[Accumulators, Skip]:
    """If `done` is a review step, skip to the last one that the commitment covers, or to T."""
    reviews = review_steps(tuple(setting.policy.reopenings))
    covered = jnp.max(jnp.where(committed.until >= reviews, reviews, 0))
    until = jnp.where(committed.until >= setting.horizon, setting.horizon, covered)
    skips = jnp.any(done == reviews) & (until > done)
    begun = Skip(done, until, {"gap": committed.gap, "mean": committed.mean})
    skip, last = jax.tree.map(
        lambda new, old: jnp.where(skips, new, old),
        (begun, accumulators.last | {"action": committed.action, "gap": committed.gap}),
        (Skip.none(), accumulators.last),
    )
    counts = dict(accumulators.counts)
    if "pulls_by_arm" in counts:
        arm = committed.action.astype(jnp.uint32)
        counts["pulls_by_arm"] = counts["pulls_by_arm"].at[arm].add(skip.until - skip.since)
    return accumulators._replace(counts=counts, last=last), skip


def _fault(setting: Setting, trial: Trial, accumulators: Accumulators, skip: Skip) -> Array:
    sums, slots = accumulators.sums, setting.config.order_slots
    found = {
        Fault.QUEUE_FULL: slots > 0 and accumulators.counts["labels"] > slots,
        Fault.NAN_STATE: trial.has_nan,
        Fault.NO_SUCH_ARM: jnp.isnan(sums["gap"]) | jnp.isnan(skip.rates["gap"]),
        Fault.NO_SUCH_SOURCE: "fee" in sums and jnp.isnan(sums["fee"]),
    }
    fault = jnp.int32(Fault.NONE)
    for kind, holds in reversed(found.items()):
        fault = jnp.where(holds, np.int32(kind), fault)
    return fault


def advance(setting: Setting, carry: Carry, plan: Array, may_skip: bool) -> Chunk:
    """Run a trial that has just been stepped, or skipped, up to the plan's start."""
    trial, accumulators, steps, points, skip, _ = carry
    recent = skip.added_to(accumulators.recent, skip.until)
    stepping = _Stepping(trial, accumulators._replace(recent=recent).compensated(), steps)
    points, (trial, accumulators, steps) = _run_blocks(setting, stepping, points, plan)
    upcoming, skip = jnp.minimum(plan[1] + 1, setting.horizon), Skip.none()
    if committed := may_skip and commitment(setting, trial, upcoming):
        accumulators, skip = _begin_skip(setting, accumulators, committed, plan[1])
    fault, metrics = (
        _fault(setting, trial, accumulators, skip),
        calls.metrics(setting.policy, trial.state),
    )
    return Chunk(
        Carry(trial, accumulators, steps, points, skip, fault), metrics, Constant(bool(committed))
    )
