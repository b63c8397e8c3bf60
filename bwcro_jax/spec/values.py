"""The one validator: a table against a dataclass, and each value against its annotation."""

import dataclasses
import functools
import math
import os
import reprlib
import types
import typing
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Annotated, Any, Literal

import jax
import numpy as np
import pydantic

from bwcro_jax.errors import InputError, unknown
from bwcro_jax.limits import MAX_GRID_CELLS, MAX_MAGNITUDE

Scalar = int | float | bool | str
Field = dataclasses.Field[object]

_SCALARS = (*typing.get_args(Scalar), type(None))


@dataclasses.dataclass(frozen=True)
class Axis:
    """Stands in a field for the values that a sweep gives it. `name` is its dimension."""

    name: str
    values: tuple[Scalar, ...]
    static: bool = False


def alternatives(annotation: object) -> list[object]:
    """The members of a union, without their constraints."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return alternatives(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [member for argument in arguments for member in alternatives(argument)]
    return [annotation]


def _is_scalar(member: object) -> bool:
    return member in _SCALARS or typing.get_origin(member) is Literal


def _is_plain(member: object) -> bool:
    """Whether a spec file could spell a value of this type."""
    if typing.get_origin(member) in (Sequence, list):
        return all(map(_is_plain, alternatives(typing.get_args(member)[0])))
    return _is_scalar(member)


def _to_python(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | range):
        if len(value) > MAX_GRID_CELLS:
            raise InputError(f"a list of {len(value):,} is past the limit of {MAX_GRID_CELLS:,}")
        return [_to_python(item) for item in value]
    # Arrays, NumPy scalars, pandas columns and xarray coordinates.
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


@functools.cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter[object]:
    return pydantic.TypeAdapter(annotation, config={"strict": True, "allow_inf_nan": False})


def _validated(key: str, value: object, annotation: Hashable) -> Any:
    members = alternatives(annotation)
    if isinstance(value, float) and value.is_integer() and int in members and float not in members:
        value = int(value)  # horizon = 1e6
    for number in value if isinstance(value, list) else [value]:
        if isinstance(number, float | int) and MAX_MAGNITUDE < abs(number) < math.inf:
            raise InputError(
                f"{key} = {reprlib.repr(number)} is past the limit of {MAX_MAGNITUDE:g}"
            )
    try:
        return _adapter(annotation).validate_python(value)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
    choices = [c for m in members if typing.get_origin(m) is Literal for c in typing.get_args(m)]
    if choices and isinstance(value, str):
        raise InputError(unknown(key, value, choices))
    position = "".join(f"[{part}]" for part in problem["loc"] if isinstance(part, int))
    rule = problem["msg"].removeprefix("Input ").removeprefix("Value ")
    rule = rule.replace(" after validation", "")
    for bound, words in (("ge", "at least"), ("le", "at most")):
        if bound in problem.get("ctx", {}):
            rule = f"should be {words} {problem['ctx'][bound]:,.10g}"
    quoted = isinstance(problem["input"], str) and str not in members
    hint = ", without quotes" if quoted else ""
    raise InputError(f"{key}{position} = {reprlib.repr(problem['input'])}: {rule}{hint}")


def checked_scalar(key: str, value: object, annotation: Hashable) -> Any:
    """The value in its annotated type. A list is refused."""
    return _validated(key, _to_python(value), annotation)


def checked(key: str, value: object, annotation: Hashable, *, static: bool = False) -> object:
    """The value in its annotated type, or an `Axis` if it lists values for a scalar."""
    members = alternatives(annotation)
    if not all(map(_is_plain, members)):
        return value if static else _as_leaves(key, value)
    value = _to_python(value)
    if isinstance(value, list) and all(map(_is_scalar, members)):
        return _axis(key, [_validated(key, item, annotation) for item in value], static)
    value = _validated(key, value, annotation)
    if not isinstance(value, list):
        return value
    return tuple(value) if static else _as_leaves(key, value)


@functools.cache
def _annotations(cls: type) -> dict[str, Hashable]:
    return typing.get_type_hints(cls, include_extras=True)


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
    return {key: check(fields[key], values[key], _annotations(cls)[key]) for key in fields}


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
        if not isinstance(leaf, int | float | np.number | np.bool_ | np.ndarray | jax.Array):
            raise InputError(
                f"{key} holds a {type(leaf).__name__}, which cannot be traced; "
                "declare the field with `bwcro_jax.static()`"
            )
    if isinstance(value, list) and all(np.ndim(leaf) == 0 for leaf in leaves):
        try:
            return np.asarray(value)
        except ValueError:
            raise InputError(f"{key}: its rows differ in length") from None
    return value
