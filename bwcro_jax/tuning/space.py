"""What a search varies: the keys of `over`, as one vector."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from bwcro_jax.core import Component, Finite, InputError, Policy, Positive
from bwcro_jax.core.component import as_written, is_static, stored
from bwcro_jax.core.validation import alternatives, annotations_of, checked_scalar
from bwcro_jax.errors import naming, unknown
from bwcro_jax.spec.axes import Each, value_at, with_value
from bwcro_jax.spec.components import AnyPolicy, build

CANDIDATE = "tuning_candidate"  # the dimension of a population

_FIRST_STEP = 0.15  # of a number's range
_LOGARITHMIC = 10  # a positive range is searched on that scale from this ratio on


class _Number(NamedTuple):
    """One coordinate, from 0 at `low` to 1 at `high`."""

    low: float
    high: float
    whole: bool

    @property
    def is_logarithmic(self) -> bool:
        return self.low > 0 and self.high >= _LOGARITHMIC * self.low

    def coordinates(self, value: float | None) -> np.ndarray:
        """A key that is not set starts in the middle."""
        scaled = np.log if self.is_logarithmic else np.asarray
        ends = scaled([self.low, self.high])
        if value is None:
            return np.array([0.5])
        return np.interp(scaled([max(value, self.low)]), ends, [0, 1])

    def values(self, rows: np.ndarray) -> list[Any]:
        low, high, share = self.low, self.high, rows[:, 0]
        found = low * (high / low) ** share if self.is_logarithmic else low + (high - low) * share
        # With float32's digits, a start that is not bettered comes back as it was written.
        rounded = (round(x) if self.whole else float(f"{x:.7g}") for x in found)
        return [min(max(x, low), high) for x in rounded]


class _Weights(NamedTuple):
    """A coordinate for each float in the arrays of a pytree, in units of the first step size."""

    like: Any
    step: float

    @property
    def floats(self) -> list[np.ndarray]:
        return [np.asarray(x) for x in jax.tree.leaves(stored(self.like)) if self._is_tuned(x)]

    def _is_tuned(self, leaf: object) -> bool:
        """A bare number in a model, such as a rate of dropout, is not a weight."""
        return isinstance(leaf, np.ndarray | jax.Array) and leaf.dtype.kind == "f"

    def coordinates(self, value: object) -> np.ndarray:
        return np.concatenate(self.floats, axis=None) / self.step

    def values(self, rows: np.ndarray) -> list[Any]:
        leaves, form = jax.tree.flatten(stored(self.like))
        columns = []
        for leaf in leaves:
            if self._is_tuned(leaf):
                own, rows = np.hsplit(rows, [leaf.size])
                columns.append(list((own * self.step).reshape(-1, *leaf.shape).astype(leaf.dtype)))
            else:
                columns.append([leaf] * len(rows))
        return [as_written(jax.tree.unflatten(form, row)) for row in zip(*columns, strict=True)]


def _field_at(policy: AnyPolicy, key: str) -> tuple[dataclasses.Field[Any], Any]:
    """The field of a key such as "base.delta", and its annotation."""
    owner: object = policy
    for name in key.split("."):
        known = dataclasses.fields(owner) if isinstance(owner, Component) else ()
        if name not in (fields := {field.name: field for field in known}):
            raise InputError(unknown("key", name, fields))
        cls: type = type(owner)
        owner = getattr(owner, name)
    return fields[name], annotations_of(cls)[name]


def _parameter(policy: AnyPolicy, key: str, given: Any) -> _Number | _Weights:
    field, annotation = _field_at(policy, key)
    value, types = value_at(policy, key.split(".")), alternatives(annotation)
    if is_static(field) or isinstance(value, Component):
        raise InputError("it is not a traced number or array; try its values in a sweep")
    if not isinstance(value, float | int | None):
        weights = _Weights(value, checked_scalar("its first step size", given, Positive))
        if not weights.floats:
            raise InputError("it holds no array of floats")
        return weights
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError(f"should be a number's (low, high), and not {given!r}")
    low, high = (checked_scalar("an end", end, Finite) for end in given)
    if low >= high:
        raise InputError(f"low = {low:g} should be less than high = {high:g}")
    if int in types and float not in types:
        low, high = math.ceil(low), math.floor(high)
    number = _Number(low, high, isinstance(low, int))
    build(with_value(policy, key.split("."), Each([low, high], CANDIDATE)), Policy)
    return number


class Space:
    """Maps vectors to values of a policy's keys.

    Attributes:
        start: the policy's own values, or the nearest in range.
        ranged: which coordinates are numbers. They lie within [0, 1].
        steps: each coordinate's first step size.
    """

    def __init__(self, policy: AnyPolicy, over: Mapping[str, object]) -> None:
        if not isinstance(over, Mapping) or not over:
            raise InputError('over should name the keys to tune, as in {"thrift": (0.1, 10)}')
        self.policy, self._parameters, parts = policy, {}, []
        for key, given in over.items():
            with naming(f"over.{key}"):
                self._parameters[key] = parameter = _parameter(policy, str(key), given)
            parts.append(parameter.coordinates(value_at(policy, key.split("."))))
        sizes = list(map(len, parts))
        self.start, self._edges = np.concatenate(parts), np.cumsum(sizes)[:-1]
        self.ranged = np.repeat([isinstance(x, _Number) for x in self._parameters.values()], sizes)
        self.steps = np.where(self.ranged, _FIRST_STEP, 1.0)

    def clipped(self, points: np.ndarray) -> np.ndarray:
        return np.where(self.ranged, points.clip(0, 1), points)

    def values(self, points: np.ndarray) -> dict[str, list[Any]]:
        """Each key's value at each row."""
        parts = zip(self._parameters.items(), np.hsplit(points, self._edges), strict=True)
        return {key: parameter.values(part) for (key, parameter), part in parts}

    def with_values(self, values: Mapping[str, object]) -> AnyPolicy:
        policy = self.policy
        for key, value in values.items():
            policy = with_value(policy, key.split("."), value)
        return policy

    def population(self, points: np.ndarray) -> AnyPolicy:
        return self.with_values({k: Each(v, CANDIDATE) for k, v in self.values(points).items()})
