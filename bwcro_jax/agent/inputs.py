"""Checks the numbers and the labels that a user's loop hands to an agent."""

import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from pandas.api.types import is_list_like

from bwcro_jax.core import InputError, Problem
from bwcro_jax.data.features.encoder import PLAIN_NUMBERS
from bwcro_jax.data.features.kinds import Categories
from bwcro_jax.errors import unknown
from bwcro_jax.limits import MAX_MAGNITUDE


def checked_numbers(name: str, given: Any, shape: tuple[int, ...], wanted: str) -> np.ndarray:
    """Finite floats of this shape. `wanted` describes them for a message."""
    try:
        array = given if type(given) is np.ndarray else np.ma.asarray(given)
    except (ValueError, TypeError):  # rows of different lengths, for one
        array = None
    if array is None or array.dtype.kind not in "biuf":
        raise InputError(f"{name} should be {wanted}, not {reprlib.repr(given)}")
    if array.shape != shape:
        raise InputError(f"{name} should be {wanted}, not of shape {array.shape}")
    if array is not given or array.dtype.kind != "f" or array.itemsize < 4:
        array = np.asarray(np.ma.filled(array.astype(float), np.nan))
    if np.vdot(array, array) < MAX_MAGNITUDE**2:  # one call settles nearly every case
        return array
    for index in np.argwhere(~(np.abs(array) <= MAX_MAGNITUDE))[:1]:
        raise InputError(
            f"{name}{index.tolist() or ''} = {array[tuple(index)]}: should be finite, "
            f"and within ±{MAX_MAGNITUDE:g}"
        )
    return array


def is_many(given: object) -> TypeGuard[Collection[object]]:
    return given is not None and type(given) is not int and is_list_like(given)


def listed(name: str, given: Any, count: int, each: str) -> list[Any]:
    """One value for each of `count` things, paired by position. None stands for as many."""
    if given is None:
        return [None] * count
    if not is_many(given) or isinstance(given, Mapping | set | frozenset):
        raise InputError(f"{name} should list a value for each {each}, not {reprlib.repr(given)}")
    if len(values := list(given)) != count:
        raise InputError(f"{name} has {len(values):,} values for {count:,} {each}s")
    return values


class NameLookup:
    """Classes, arms or sources. Those that have names are given by name, and others by position."""

    def __init__(self, what: str, count: int, names: Sequence[str] = ()) -> None:
        levels = tuple(names or map(str, range(count)))
        self._what, self._categories = what, Categories(what, levels, np.zeros(0))

    def find(self, given: object) -> int:
        """Its position, or −1."""
        text = given.decode(errors="replace") if isinstance(given, bytes) else str(given)
        position = self._categories.code_of(" ".join(text.split()))
        is_flag = position < 0 and isinstance(given, bool | np.bool_)
        return self.find(int(bool(given))) if is_flag else position

    def position(self, given: object) -> int:
        if (position := self.find(given)) < 0:
            raise InputError(unknown(self._what, str(given), self._categories.levels))
        return position


class Label(NamedTuple):
    """The played arm's reward, and `[arms]` rewards if the class is known."""

    reward: float
    rewards: np.ndarray | None = None


class LabelReader:
    """Turns a reward, or a true class, into what the policy learns."""

    def __init__(self, problem: Problem, classes: Sequence[str]) -> None:
        noisy = "noise_var" in problem.label_model.in_use
        self._rewards = "real" if noisy else problem.rewards
        self._needs_class = problem.reveals == "class"
        self._payoffs = None if problem.payoffs is None else np.asarray(problem.payoffs)
        self._classes = NameLookup(
            "class", 0 if self._payoffs is None else len(self._payoffs), classes
        )

    def label(self, action: int, reward: object, true_class: object) -> Label:
        if true_class is None:
            if self._needs_class:
                raise InputError("labels reveal the class here: give it as `true_class`")
            return tuple.__new__(Label, (self._reward(reward), None))  # in half the time
        if reward is not None:
            raise InputError("give a reward or a `true_class`, not both")
        rewards = self.payoffs_of(true_class)
        return Label(rewards.item(action), rewards)

    def payoffs_of(self, true_class: object) -> np.ndarray:
        if self._payoffs is None:
            raise InputError("this problem has no classes: give a reward, not a `true_class`")
        return self._payoffs[self._classes.position(true_class)]

    def _reward(self, given: Any) -> float:
        plain = type(given) in PLAIN_NUMBERS and -MAX_MAGNITUDE <= given <= MAX_MAGNITUDE
        reward = float(given if plain else checked_numbers("reward", given, (), "one number"))
        if self._rewards == "binary" and reward not in (0, 1):
            raise InputError(
                f'reward = {reward}: should be 0 or 1, unless the Problem says "unit" or "real"'
            )
        if self._rewards == "unit" and not 0 <= reward <= 1:
            raise InputError(
                f"reward = {reward}: should be within [0, 1], unless the Problem has "
                'rewards = "real"'
            )
        return reward
