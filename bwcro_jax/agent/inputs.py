"""Checks what a user's loop hands to an agent."""

import reprlib
from collections.abc import Iterator
from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np
from jax import Array

from bwcro_jax.core import Env, InputError, Problem, Round
from bwcro_jax.limits import MAX_MAGNITUDE


class Outside(Env):
    """Stands for the user's world, so that a policy is checked and prepared as a sweep does it."""

    told: Problem

    def problem(self) -> Problem:
        return self.told

    def round(self, instance: Any, t: Array, noise: Array) -> Round:
        return Round(jnp.zeros(self.told.arms), jnp.zeros((self.told.arms, self.told.dim)))

    def examples(self) -> Iterator[NoReturn]:
        raise InputError("the policy is fitted to a whole data set, and an agent has none")


def _numbers(name: str, given: Any, shape: tuple[int, ...], wanted: str) -> np.ndarray:
    try:
        array = np.ma.asarray(given)
    except (ValueError, TypeError):  # rows of different lengths, for one
        array = None
    if array is None or array.dtype.kind not in "biuf":
        raise InputError(f"{name} should be {wanted}, not {reprlib.repr(given)}")
    if array.shape != shape:
        raise InputError(f"{name} should be {wanted}, not of shape {array.shape}")
    values = np.asarray(np.ma.filled(array.astype(float), np.nan))
    for index in np.argwhere(~(np.abs(values) <= MAX_MAGNITUDE))[:1]:
        raise InputError(
            f"{name}{index.tolist() or ''} = {values[tuple(index)]}: should be finite, "
            f"and within ±{MAX_MAGNITUDE:g}"
        )
    return values


def checked_contexts(given: Any, problem: Problem) -> np.ndarray:
    shape = (problem.arms, problem.dim)
    if problem.dim:
        return _numbers("contexts", given, shape, f"numbers of shape (arms, dim) = {shape}")
    if given is not None:
        raise InputError("this problem has no contexts; to use them, set `dim` in its Problem")
    return np.zeros(shape)


def checked_reward(given: Any, problem: Problem) -> float:
    reward = float(_numbers("reward", given, (), "one number"))
    if problem.rewards == "binary" and reward not in (0, 1):
        raise InputError(
            f'reward = {reward}: should be 0 or 1, unless the Problem says "unit" or "real"'
        )
    if problem.rewards == "unit" and not 0 <= reward <= 1:
        raise InputError(
            f'reward = {reward}: should be within [0, 1], unless the Problem has rewards = "real"'
        )
    return reward
