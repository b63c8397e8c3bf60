"""Checks a table against a dataclass, and turns its lists into axes."""

import dataclasses
import typing
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np

from bwcro_jax.core.component import Component, is_static
from bwcro_jax.core.validation import alternatives as alternatives
from bwcro_jax.core.validation import (
    annotations_of,
    check_float32,
    refuse_tracer,
    to_python,
    validated,
)
from bwcro_jax.core.validation import checked_scalar as checked_scalar
from bwcro_jax.errors import InputError, naming, unknown

Scalar = int | float | bool | str
Field = dataclasses.Field[object]

_SCALARS = (*typing.get_args(Scalar), type(None))


@dataclasses.dataclass(frozen=True)
class Axis:
    """Stands in a field for the values that a sweep gives it. `name` is its dimension."""

    name: str
    values: tuple[Scalar, ...]
    static: bool = False


def _is_scalar(member: object) -> bool:
    return member in _SCALARS or typing.get_origin(member) is Literal


def _is_plain(member: object) -> bool:
    """Whether a spec file could spell a value of this type."""
    if typing.get_origin(member) in (Sequence, list):
        return all(map(_is_plain, alternatives(typing.get_args(member)[0])))
    return _is_scalar(member)


def checked(key: str, value: object, annotation: Hashable, *, static: bool = False) -> object:
    """The value in its annotated type, or an `Axis` if it lists values for a scalar."""
    members = alternatives(annotation)
    if not all(map(_is_plain, members)):
        return value if static else _as_leaves(key, value)
    value = to_python(value)
    if isinstance(value, list) and all(map(_is_scalar, members)):
        return _axis(key, [validated(key, item, annotation) for item in value], static)
    value = validated(key, value, annotation)
    if not isinstance(value, list):
        return value
    return tuple(value) if static else _as_leaves(key, value)


def default_of(field: Field) -> object:
    """`dataclasses.MISSING` if the field is required."""
    factory = field.default_factory
    return field.default if factory is dataclasses.MISSING else factory()


def checked_fields(
    cls: type, given: Mapping[str, object], check: Callable[[Field, object, Hashable], object]
) -> dict[str, Any]:
    """A value for each key of a dataclass, from `check(field, value, annotation)`."""
    fields = {f.name: f for f in dataclasses.fields(cls) if f.metadata.get("key", True)}
    for key in given:
        if key not in fields:
            raise InputError(unknown("key", key, fields))
    values = {key: given[key] if key in given else default_of(fields[key]) for key in fields}
    for key, value in values.items():
        if value is dataclasses.MISSING:
            raise InputError(f"the key {key!r} is missing{fields[key].metadata.get('hint', '')}")
    return {key: check(fields[key], values[key], annotations_of(cls)[key]) for key in fields}


def check_rounding(named: Mapping[str, object]) -> None:
    """Refuse a number, in any of these components, that float32 would take out of its range."""
    for name, given in named.items():
        with naming(name):
            if isinstance(given, Mapping):
                check_rounding(given)
            elif isinstance(given, Component):
                traced = [field.name for field in dataclasses.fields(given) if not is_static(field)]
                cls: type = type(given)
                for key in traced:
                    value = getattr(given, key)
                    for number in value.values if isinstance(value, Axis) else [value]:
                        check_float32(key, number, annotations_of(cls)[key])
                check_rounding({key: getattr(given, key) for key in traced})


def _axis(key: str, values: list[Scalar], static: bool) -> Axis:
    if not values:
        raise InputError(f"{key} = []: a grid axis needs at least one value")
    if None in values or len(set(map(type, values))) > 1:
        raise InputError(f"{key}: the values of a grid axis must all be set, and of one type")
    seen = set()
    for value in values:
        if value in seen:
            raise InputError(f"{key} lists {value!r} twice")
        seen.add(value)
    return Axis(key, tuple(values), static)


def _as_leaves(key: str, value: object) -> object:
    """A traced field of a type that is not checked further. A list of numbers becomes an array."""
    leaves = jax.tree.leaves(value)
    for leaf in leaves:
        refuse_tracer(leaf)
        if not isinstance(leaf, int | float | np.number | np.bool_ | np.ndarray | jax.Array):
            advice = "declare the field with `bwcro_jax.static()`"
            if leaf is not value:
                advice += ", or keep its arrays in one field and the rest in a static one"
            what = "function" if callable(leaf) else type(leaf).__name__
            raise InputError(f"{key} holds a {what}, which cannot be traced; {advice}")
    if isinstance(value, list) and all(np.ndim(leaf) == 0 for leaf in leaves):
        try:
            return np.asarray(value)
        except ValueError:
            raise InputError(f"{key}: its rows differ in length") from None
    return value
