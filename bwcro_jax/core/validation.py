"""The one validator of a value against its annotation."""

import functools
import math
import operator
import os
import reprlib
import types
import typing
from collections.abc import Hashable, Sequence
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jax.typing import ArrayLike

from bwcro_jax.errors import InputError, unknown
from bwcro_jax.limits import MAX_GRID_CELLS, MAX_MAGNITUDE


def alternatives(annotation: object) -> list[object]:
    """The members of a union, without their constraints."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return alternatives(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [member for argument in arguments for member in alternatives(argument)]
    return [annotation]


def refuse_tracer(value: object) -> None:
    if isinstance(value, jax.core.Tracer):
        raise InputError(
            "a value is traced by `jit`, `vmap` or `grad`, and this call runs on the host; "
            "call it outside them, or use `bw.rollout` inside"
        )


def to_python(value: object) -> object:
    refuse_tracer(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | range):
        if len(value) > MAX_GRID_CELLS:
            raise InputError(f"a list of {len(value):,} is past the limit of {MAX_GRID_CELLS:,}")
        return [to_python(item) for item in value]
    # Arrays, NumPy scalars, pandas columns and xarray coordinates.
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


@functools.cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter[object]:
    return pydantic.TypeAdapter(annotation, config={"strict": True, "allow_inf_nan": False})


def validated(key: str, value: object, annotation: Hashable) -> Any:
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
    return validated(key, to_python(value), annotation)


@functools.cache
def annotations_of(cls: type) -> dict[str, Hashable]:
    return typing.get_type_hints(cls, include_extras=True)


def _bounds(annotation: object, rules: Sequence[str]) -> list[tuple[str, float]]:
    """Such as `("lt", 0.5)`, from anywhere in an annotation."""
    own = [(rule, getattr(annotation, rule, None)) for rule in rules]
    inner = [bound for part in typing.get_args(annotation) for bound in _bounds(part, rules)]
    return [(rule, bound) for rule, bound in own if bound is not None] + inner


def in_range(value: ArrayLike, annotation: object) -> jax.Array:
    """Whether an array, which may be traced, is finite and within its annotation's bounds."""
    bounds = _bounds(annotation, ("ge", "gt", "le", "lt"))
    tests = [getattr(operator, rule)(value, bound) for rule, bound in bounds]
    return jnp.all(jnp.stack([jnp.isfinite(value), *tests]))


def check_float32(key: str, value: object, annotation: object) -> None:
    """Refuse a number that float32 would round onto a bound which it must not reach."""
    if not isinstance(value, float | np.floating):
        return
    for rule, bound in _bounds(annotation, ("gt", "lt")):
        if not getattr(operator, rule)(float(np.float32(value)), bound):
            raise InputError(
                f"{key} = {value}: should be {'less' if rule == 'lt' else 'greater'} than "
                f"{bound:g} once rounded to float32; move it further from that, or use float64"
            )
