"""Checks a policy and an environment against the engine's contract, from shapes alone."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bwcro_jax.core import InputError, LoggedEnv
from bwcro_jax.engine.job import Precision, cast_setting, numerics
from bwcro_jax.engine.trial import Setting, begin, first_obs, meet, raw_decision, updated

_BRANCHING = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


@contextlib.contextmanager
def _calling(method: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _BRANCHING as error:
        raise InputError(
            f"{method} uses a traced value in an `if`, a shape or a NumPy call; use `jnp.where` "
            "and `jax.numpy`, or mark the field with `bwcro_jax.static()`"
        ) from error
    except Exception as error:
        summary = str(error).partition("\n")[0]
        raise InputError(f"{method} raised {type(error).__name__}: {summary}") from error


def _describe(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}"


def _check_same_state(method: str, before: Any, after: Any) -> None:
    if len({jax.tree.structure(before), jax.tree.structure(after)}) > 1:
        shapes = [jax.tree.map(_describe, state) for state in (after, before)]
        raise InputError(f"`{method}` returns the state {shapes[0]}, but `init` made {shapes[1]}")
    pairs = zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True)
    for (path, old), new in pairs:
        if _describe(old) != _describe(new):
            raise InputError(
                f"`{method}` turns state{jax.tree_util.keystr(path)} from {_describe(old)} into "
                f"{_describe(new)}; it must keep the shape and dtype that `init` gave it"
            )


def _check_round(setting: Setting, trial: Any) -> None:
    means, obs = meet(setting, trial, jnp.int32(1))
    arms, dim = obs.problem.arms, obs.problem.dim
    if means.shape != (arms,) or obs.contexts.shape != (arms, dim):
        raise InputError(
            f"the environment's `round` gives means of shape {means.shape} and contexts of shape "
            f"{obs.contexts.shape}, but its `problem` says arms = {arms} and dim = {dim}"
        )
    if jnp.shape(setting.env.reward(means[0], jnp.full((), 0.5, float))) != ():
        raise InputError("the environment's `reward` must return one number")


def _one_step(setting: Setting, key: Array) -> Any:
    policy = setting.policy
    with _calling("`init`"):
        trial, state = begin(setting, key)
    with _calling("the environment's `round`"):
        if not isinstance(setting.env, LoggedEnv):
            _check_round(setting, trial)
        obs = first_obs(setting, trial)
    with _calling("`step`"):
        stepped, action, label = raw_decision(policy, state, key, obs)
    _check_same_state("step", state, stepped)
    if action.shape or not jnp.issubdtype(action.dtype, jnp.integer):
        raise InputError(f"`step` must return one integer as its action, not {_describe(action)}")
    label = jnp.asarray(label)
    if label.shape or label.dtype != bool:
        raise InputError(f"`step` must return one bool as its label, not {_describe(label)}")
    with _calling("`update`"):
        learnt = updated(policy, state, jnp.int32(0), jnp.zeros(()))
    _check_same_state("update", state, learnt)
    return trial, state, obs.contexts


def checked_lane_bytes(setting: Setting, precision: Precision) -> int:
    """The size of what one trial works on in a step. Raises `InputError` on a broken contract."""
    with numerics(precision):
        shapes = jax.eval_shape(_one_step, cast_setting(setting, precision), np.zeros(2, np.uint32))
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
