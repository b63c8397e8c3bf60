"""One trial: how it starts, and how a policy and an environment meet on each step."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Env, InputError, LoggedEnv, Obs, Policy, Problem
from bwcro_jax.engine import streams
from bwcro_jax.engine.lanes import depends_on
from bwcro_jax.engine.streams import Stream


class Setting(NamedTuple):
    """What is simulated. Every number in it is traced."""

    policy: Policy[Any]
    env: Env
    cost: Any
    horizon: Any


class Trial(NamedTuple):
    """What one trial draws before its first step. Under replay, `instance` is its first event."""

    key: Array
    instance: Any
    priority: Array


class Outcome(NamedTuple):
    """One step. `mean` is the played arm's expected reward, `gap` its distance from the best."""

    action: Array
    label: Array
    reward: Array
    mean: Array
    gap: Array
    contexts: Array


class Commitment(NamedTuple):
    """The last step that a trial will spend on one unlabelled action (0 if none), and its worth."""

    until: Array
    mean: Array
    gap: Array


def begin(setting: Setting, key: Array) -> tuple[Trial, Any]:
    """Draw a trial and its policy's first state from its `[2]` key words."""
    env = setting.env
    instance_key = streams.jax_key(key, Stream.INSTANCE)
    if isinstance(env, LoggedEnv):
        instance = jax.random.randint(instance_key, (), 0, env.events, jnp.int32)
    else:
        instance = env.init(instance_key, setting.cost, setting.horizon)
    problem = as_arrays(env.problem())
    trial = Trial(key, as_arrays(instance), streams.priority(key, problem.arms))
    return trial, first_state(setting.policy, problem)


def as_arrays(tree: Any) -> Any:
    """Give Python numbers a definite dtype, which a loop's carry needs."""

    def definite(leaf: Any) -> Array:
        array = jnp.asarray(leaf)
        return array.astype(array.dtype) if array.weak_type else array

    return jax.tree.map(definite, tree)


def make_obs(
    problem: Problem, cost: Array, horizon: Array, priority: Array, t: Array, contexts: Array | None
) -> Obs:
    contexts = jnp.zeros((problem.arms, 0)) if contexts is None else contexts.astype(float)
    return Obs(
        t=t, horizon=horizon, cost=cost, contexts=contexts, priority=priority, problem=problem
    )


def observe(setting: Setting, trial: Trial, t: Array, contexts: Array | None) -> Obs:
    problem = as_arrays(setting.env.problem())
    return make_obs(problem, setting.cost, setting.horizon, trial.priority, t, contexts)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Constant:
    """Carries a Python bool through `jit`."""

    value: bool


# The three calls of a policy are jitted for the cache: each is used in several places, traced once.
@jax.jit
def first_state(policy: Policy[Any], problem: Problem) -> Any:
    return as_arrays(policy.init(problem))


@jax.jit
def updated(policy: Policy[Any], state: Any, action: Array, reward: Array) -> Any:
    return as_arrays(policy.update(state, action, reward))


@jax.jit
def _step(policy: Policy[Any], state: Any, key: Array, obs: Obs) -> tuple[Any, Array, Any]:
    returned = policy.step(state, streams.jax_key(key, Stream.POLICY, obs.t), obs)
    if not isinstance(returned, tuple) or len(returned) != 3:
        raise InputError("`step` must return three values: (state, action, label)")
    state, action, label = returned
    kept = _Constant(label) if isinstance(label, bool) else jnp.asarray(label)
    return as_arrays(state), jnp.asarray(action), kept


def raw_decision(policy: Policy[Any], state: Any, key: Array, obs: Obs) -> tuple[Any, Array, Any]:
    """The policy's step, in the dtypes that it chose. `key` is the trial's `[2]` key words."""
    state, action, label = _step(policy, state, key, obs)
    return state, action, label.value if isinstance(label, _Constant) else label


def decide(policy: Policy[Any], state: Any, key: Array, obs: Obs) -> tuple[Any, Array, Any]:
    """The policy's step. A label that is a Python bool stays one, so that it compiles away."""
    state, action, label = raw_decision(policy, state, key, obs)
    # Without the barrier XLA may compute a decision once for each use, and round a near-tie
    # differently each time: one arm would be played and another credited.
    action = lax.optimization_barrier(action.astype(jnp.int32))
    label = label if isinstance(label, bool) else lax.optimization_barrier(label.astype(bool))
    return state, action, label


def learn(policy: Policy[Any], state: Any, action: Array, reward: Array, label: Any) -> Any:
    """The policy's update, where the label was paid for."""

    def update(state: Any) -> Any:
        return updated(policy, state, action, reward)

    if isinstance(label, bool):
        return update(state) if label else state
    return lax.cond(label, update, lambda state: state, state)


def meet(setting: Setting, trial: Trial, t: Array) -> tuple[Array, Obs]:
    """The means of a simulated step, and what the policy sees of it."""
    noise = streams.round_noise(trial.key, t, setting.env.draws)
    means, contexts = setting.env.round(trial.instance, t, noise)
    return jnp.asarray(means, float), observe(setting, trial, t, contexts)


def first_obs(setting: Setting, trial: Trial) -> Obs:
    """What the policy sees on step 1, of a simulation or of a log."""
    if isinstance(setting.env, LoggedEnv):
        return observe(setting, trial, jnp.int32(1), setting.env.event(trial.instance).contexts)
    return meet(setting, trial, jnp.int32(1))[1]


def _worth(means: Array, action: Array) -> tuple[Array, Array]:
    """An action's mean and gap. The gap is NaN for an arm that does not exist."""
    mean = lax.dynamic_index_in_dim(means, action, keepdims=False, allow_negative_indices=False)
    exists = action.astype(jnp.uint32) < len(means)
    return mean, jnp.where(exists, jnp.max(means) - mean, jnp.nan)


def play(fixed: tuple[Setting, Trial], state: Any, t: Array, noise: Array) -> tuple[Any, Outcome]:
    """One simulated step, with the uniform `noise` deciding its reward."""
    setting, trial = fixed
    means, obs = meet(setting, trial, t)
    state, action, label = decide(setting.policy, state, trial.key, obs)
    mean, gap = _worth(means, action)
    reward = jnp.asarray(setting.env.reward(mean, noise), float)
    state = learn(setting.policy, state, action, reward, label)
    return state, Outcome(action, jnp.asarray(label), reward, mean, gap, obs.contexts)


def commitment(setting: Setting, trial: Trial, state: Any, t: Array) -> Commitment | None:
    """What a simulated trial has committed to from step `t` on; None if it can never be skipped."""

    def faced(fixed: tuple[Setting, Trial], t: Array) -> tuple[Array, Array]:
        means, obs = meet(*fixed, t)
        return means, obs.contexts

    if depends_on(faced, (setting, trial), t):
        return None
    means, obs = meet(setting, trial, t)
    committed = setting.policy.committed(state, obs)
    _, action, label = decide(setting.policy, state, trial.key, obs)
    if committed is False or label is True:
        return None
    until = jnp.where(committed & jnp.logical_not(label), setting.policy.commitment_ends(obs), 0)
    return Commitment(until.astype(jnp.int32), *_worth(means, action))
