"""The engine's calls of a policy, one at a time.

They run on the lane that `trace` uses, so that they round as it does: rounding settles near-ties,
such as the first step on contexts of equal length. Every array here has that lane as its last axis.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bwcro_jax.engine.lanes import Lanes, PerLane, Target, per_lane
from bwcro_jax.engine.trial import Setting, Trial, begin, decide, learn, observe

_ONE_LANE = Lanes(1, Target.ACCELERATOR)


def _spoilt(before: Any, after: Any) -> Array:
    """Whether a NaN has appeared in the state."""
    pairs = zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True)
    found = [jnp.any((new != new) & (old == old)) for old, new in pairs]
    return jnp.any(jnp.array(found, bool))


@jax.jit
def start(setting: Setting, key: Array) -> tuple[Trial, Any]:
    return _ONE_LANE.map(begin, setting, PerLane(key))


@jax.jit
def act(setting: Setting, trial: Trial, state: Any, t: Array, contexts: Array) -> tuple[Any, Array]:
    """The new state, and `[3]` integers: the action, the label and whether it is spoilt."""

    def one(setting: Setting, trial: Trial, state: Any, t: Array, contexts: Array) -> Any:
        obs = observe(setting, trial, t, contexts)
        state, action, label = decide(setting.policy, state, trial.key, obs)
        return state, action, jnp.asarray(label)

    inputs = per_lane(trial), per_lane(state), t, PerLane(contexts[..., None])
    stepped, action, label = _ONE_LANE.map(one, setting, *inputs)
    return stepped, jnp.array([action[0], label[0], _spoilt(state, stepped)], jnp.int32)


@jax.jit
def absorb(setting: Setting, state: Any, action: Array, reward: Array) -> tuple[Any, Array]:
    """The state after a label, and whether it is spoilt."""

    def one(setting: Setting, state: Any, action: Array, reward: Array) -> Any:
        return learn(setting.policy, state, action, reward, True)

    learnt = _ONE_LANE.map(one, setting, *per_lane((state, action[None], reward[None])))
    return learnt, _spoilt(state, learnt)
