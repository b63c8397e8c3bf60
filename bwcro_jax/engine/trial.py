"""One trial: how it starts, and how a policy and an environment meet on each step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Env, LoggedEnv, Obs, Policy, Problem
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
    problem = env.problem()
    trial = Trial(key, as_arrays(instance), streams.priority(key, problem.arms))
    return trial, as_arrays(setting.policy.init(problem))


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
    problem = setting.env.problem()
    return make_obs(problem, setting.cost, setting.horizon, trial.priority, t, contexts)


def decide(policy: Policy[Any], state: Any, key: Array, obs: Obs) -> tuple[Any, Array, Any]:
    """The policy's step. A label that is a Python bool stays one, so that it compiles away."""
    state, action, label = policy.step(state, streams.jax_key(key, Stream.POLICY, obs.t), obs)
    label = label if isinstance(label, bool) else jnp.asarray(label, bool)
    return as_arrays(state), jnp.asarray(action, jnp.int32), label


def learn(policy: Policy[Any], state: Any, action: Array, reward: Array, label: Any) -> Any:
    """The policy's update, where the label was paid for."""

    def update(state: Any) -> Any:
        return as_arrays(policy.update(state, action, reward))

    if isinstance(label, bool):
        return update(state) if label else state
    return lax.cond(label, update, lambda state: state, state)


def _meet(setting: Setting, trial: Trial, t: Array) -> tuple[Array, Obs]:
    noise = streams.round_noise(trial.key, t, setting.env.draws)
    means, contexts = setting.env.round(trial.instance, t, noise)
    return jnp.asarray(means, float), observe(setting, trial, t, contexts)


def _worth(means: Array, action: Array) -> tuple[Array, Array]:
    """An action's mean and gap. The gap is NaN for an arm that does not exist."""
    mean = lax.dynamic_index_in_dim(means, action, keepdims=False, allow_negative_indices=False)
    exists = action.astype(jnp.uint32) < len(means)
    return mean, jnp.where(exists, jnp.max(means) - mean, jnp.nan)


def play(fixed: tuple[Setting, Trial], state: Any, t: Array, noise: Array) -> tuple[Any, Outcome]:
    """One simulated step, with the uniform `noise` deciding its reward."""
    setting, trial = fixed
    means, obs = _meet(setting, trial, t)
    state, action, label = decide(setting.policy, state, trial.key, obs)
    mean, gap = _worth(means, action)
    reward = jnp.asarray(setting.env.reward(mean, noise), float)
    state = learn(setting.policy, state, action, reward, label)
    return state, Outcome(action, jnp.asarray(label), reward, mean, gap)


def commitment(setting: Setting, trial: Trial, state: Any, t: Array) -> Commitment | None:
    """What the trial has committed to from step `t` on; None if it can never be skipped."""
    if isinstance(setting.env, LoggedEnv):
        return None
    if depends_on(lambda fixed, t: _meet(*fixed, t)[0], (setting, trial), t):
        return None
    means, obs = _meet(setting, trial, t)
    committed = setting.policy.committed(state, obs)
    if committed is False:
        return None
    _, action, _ = decide(setting.policy, state, trial.key, obs)
    until = jnp.where(committed, setting.policy.commitment_ends(obs), 0)
    return Commitment(until.astype(jnp.int32), *_worth(means, action))
