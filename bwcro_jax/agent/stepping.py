"""The engine's calls of a policy, one at a time. A state has one lane as its last axis."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Feedback
from bwcro_jax.core.component import with_fields
from bwcro_jax.engine import calls
from bwcro_jax.engine.setting import Setting
from bwcro_jax.engine.step import Trial, begin, decide, observe


def _laned(state: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[..., None], state)


def _single(state: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[..., 0], state)


@jax.jit
def start(setting: Setting, key: Array) -> tuple[Trial, Any]:
    trial = begin(setting, key[:, 0])
    return trial, _laned(trial.state)


@jax.jit
def act(setting: Setting, trial: Trial, state: Any, t: Array, contexts: Array) -> tuple[Any, Array]:
    """The new state, and `[3]` integers: the action, the label and whether it is spoilt."""
    trial = trial._replace(state=_single(state))
    made = decide(setting, trial, with_fields(observe(setting, trial, t)[1], contexts=contexts))
    return _laned(made.state), jnp.array([made.action, made.wanted, made.spoilt], jnp.int32)


@jax.jit
def absorb(
    setting: Setting, state: Any, action: Array, reward: Array, context: Array
) -> tuple[Any, Array]:
    """The state after a label, and whether it is spoilt."""
    feedback = Feedback(action, reward, context, jnp.int32(1), jnp.int32(0))
    learnt, spoilt = calls.learn(setting.policy, _single(state), feedback)
    return _laned(learnt), spoilt
