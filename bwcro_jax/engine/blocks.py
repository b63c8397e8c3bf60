"""A block of steps on a batch of trials: the scan over time, or the replay of a log."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import LoggedEnv
from bwcro_jax.engine import streams
from bwcro_jax.engine.lanes import Lanes, PerLane, per_lane
from bwcro_jax.engine.trial import (
    Commitment,
    Outcome,
    Setting,
    Trial,
    commitment,
    decide,
    learn,
    observe,
    play,
)

# Rewards are drawn, and totals added up, once per block. Results depend on it in their last bits.
BLOCK = 32

# (carry, steps done, which is a multiple of BLOCK) -> (carry, `[BLOCK, lanes]` records)
Block = Callable[[Any, Array], tuple[Any, Any]]
# What to keep of a step, from its outcome and the state after it.
Keep = Callable[[Outcome, Any], Any]


class Replaying(NamedTuple):
    """The carry of a replayed trial: how many events it has read, and how many it accepted."""

    state: Any
    events: Array
    steps: Array


def first_carry(setting: Setting, state: Any) -> Any:
    if isinstance(setting.env, LoggedEnv):
        return Replaying(state, jnp.int32(0), jnp.int32(0))
    return state


def standstill(setting: Setting, trial: Trial, carry: Any, t: Array) -> Commitment | None:
    """How long a trial need not be stepped: it has committed, or has read its whole log."""
    if not isinstance(setting.env, LoggedEnv):
        return commitment(setting, trial, carry, t)
    until = jnp.where(carry.events < setting.env.events, 0, setting.horizon)
    return Commitment(until, jnp.zeros(()), jnp.zeros(()))


def make_block(lanes: Lanes, setting: Setting, trial: Trial, carry: Any, keep: Keep) -> Block:
    make = _replay_block if isinstance(setting.env, LoggedEnv) else _simulated_block
    return make(lanes, setting, trial, carry, keep)


def _simulated_block(lanes: Lanes, setting: Setting, trial: Trial, like: Any, keep: Keep) -> Block:
    def kept_step(*args: Any) -> tuple[Any, Any]:
        state, outcome = play(*args)
        return state, keep(outcome, state)

    like_noise = PerLane(jax.ShapeDtypeStruct((lanes.width,), jnp.result_type(float)))
    fixed = (setting, per_lane(trial))
    step = lanes.stage(kept_step, fixed, per_lane(like), setting.horizon, like_noise)

    def block(state: Any, done: Array) -> tuple[Any, Any]:
        # A last block runs whole, repeating step T. The totals ignore those repeats.
        steps = jnp.minimum(done + 1 + jnp.arange(BLOCK, dtype=jnp.int32), setting.horizon)
        noise = lanes.fuse(lambda: streams.reward_noise(trial.key, done, BLOCK))
        return lax.scan(lambda state, item: step(state, *item), state, (steps, noise))

    return block


def _replay_event(
    fixed: tuple[Setting, Trial], carry: Replaying, last_step: Array
) -> tuple[Replaying, Outcome, Array]:
    """Offer a trial its next event. A rejected event changes only the position in the log."""
    setting, trial = fixed
    log = setting.env
    assert isinstance(log, LoggedEnv)
    event = log.event((trial.instance + carry.events) % log.events)
    obs = observe(setting, trial, jnp.minimum(carry.steps + 1, setting.horizon), event.contexts)
    stepped, action, label = decide(setting.policy, carry.state, trial.key, obs)
    reading = (carry.steps < last_step) & (carry.events < log.events)
    missing_arm = action.astype(jnp.uint32) >= obs.problem.arms
    accepted = reading & ((action == event.action) | missing_arm)
    reward = jnp.asarray(event.reward, float)
    state = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), stepped, carry.state)
    state = learn(setting.policy, state, action, reward, accepted & label)
    # A log knows no gaps; the field carries only the NaN that flags a missing arm.
    gap = jnp.where(missing_arm, jnp.nan, jnp.zeros(()))
    outcome = Outcome(action, jnp.asarray(label), reward, reward, gap, obs.contexts)
    return Replaying(state, carry.events + reading, carry.steps + accepted), outcome, accepted


def _replay_block(lanes: Lanes, setting: Setting, trial: Trial, like: Any, keep: Keep) -> Block:
    log = setting.env
    assert isinstance(log, LoggedEnv)

    def kept_event(*args: Any) -> tuple[Replaying, Any, Array]:
        carry, outcome, accepted = _replay_event(*args)
        return carry, keep(outcome, carry.state), accepted

    offer = lanes.stage(kept_event, (setting, per_lane(trial)), per_lane(like), setting.horizon)

    def block(carry: Replaying, done: Array) -> tuple[Replaying, Any]:
        last_step = jnp.minimum(done + BLOCK, setting.horizon)
        steps = done + 1 + jnp.arange(BLOCK, dtype=jnp.int32)

        def read(loop: tuple[Replaying, Any], _: None) -> tuple[tuple[Replaying, Any], None]:
            carry, kept, accepted = offer(loop[0], last_step)
            slot = accepted & (carry.steps == steps[:, None])

            def store(rows: Array, new: Array) -> Array:
                return jnp.where(jnp.expand_dims(slot, range(1, new.ndim)), new[None], rows)

            return (carry, jax.tree.map(store, loop[1], kept)), None

        def unfinished(loop: tuple[Replaying, Any]) -> Array:
            return jnp.any((loop[0].steps < last_step) & (loop[0].events < log.events))

        shapes = jax.eval_shape(offer, carry, last_step)[1]
        empty = jax.tree.map(lambda leaf: jnp.zeros((BLOCK, *leaf.shape), leaf.dtype), shapes)
        return lax.while_loop(
            unfinished, lambda loop: lax.scan(read, loop, length=BLOCK)[0], (carry, empty)
        )

    return block
