"""Policies and environments as a sweep holds them: checked, with an `Axis` wherever one varies."""

import dataclasses
import functools
import pkgutil
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from bwcro_jax import envs, policies
from bwcro_jax.core import Component, Env, InputError, Policy
from bwcro_jax.core.component import AnyComponent, is_static, parts, with_fields
from bwcro_jax.errors import naming, unknown
from bwcro_jax.limits import MAX_NESTING
from bwcro_jax.sweep.values import Axis, alternatives, checked

# An instance, a kind's name, or a table with `kind` and parameters, as in a spec file.
PolicyLike = Policy[Any] | str | Mapping[str, Any]
EnvLike = Env | str | Mapping[str, Any]

_FAMILIES: dict[type, tuple[str, Mapping[str, type]]] = {
    Policy: ("policy", policies.KINDS),
    Env: ("environment", envs.KINDS),
}


def kind_of(component: Component) -> str:
    """The name that a spec file gives this component's class."""
    cls = type(component)
    built_in = (kind for _, kinds in _FAMILIES.values() for kind in kinds if kinds[kind] is cls)
    return next(built_in, f"{cls.__module__}:{cls.__qualname__}")


def _class_of(kind: Any, family: type) -> type:
    noun, kinds = _FAMILIES[family]
    if not isinstance(kind, str):
        raise InputError(f"kind = {kind!r}: should be the name of one {noun}")
    if kind in kinds:
        return kinds[kind]
    if ":" not in kind and "." not in kind:
        raise InputError(unknown(f"{noun} kind", kind, kinds))
    try:
        found = pkgutil.resolve_name(kind)
    except Exception as error:  # importing runs the user's module, which may raise anything
        raise InputError(
            f"kind = {kind!r} cannot be imported as 'module:Class': {type(error).__name__}: {error}"
        ) from error
    if not (isinstance(found, type) and issubclass(found, family)):
        raise InputError(f"kind = {kind!r} is not a subclass of bwcro_jax.{family.__name__}")
    return found


def _class_and_values(given: Any, family: type[Any]) -> tuple[Any, dict[str, Any]]:
    if isinstance(given, family):
        return type(given), {f.name: getattr(given, f.name) for f in dataclasses.fields(given)}
    if isinstance(given, str):
        return _class_of(given, family), {}
    if isinstance(given, type) and issubclass(given, family):
        raise InputError(f"pass an instance, {given.__name__}(), not the class")
    if not isinstance(given, Mapping):
        raise InputError(f"should be a table with a `kind`, or a {family.__name__}, not {given!r}")
    values = dict(given)
    if "kind" not in values:
        raise InputError(
            f"the key 'kind' is missing; it has {', '.join(map(repr, values)) or 'none'}"
        )
    return _class_of(values.pop("kind"), family), values


@functools.cache
def _annotations(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls, include_extras=True)


def _family_of(annotation: Any) -> type | None:
    classes = (typing.get_origin(member) or member for member in alternatives(annotation))
    found = (f for c in classes for f in _FAMILIES if isinstance(c, type) and issubclass(c, f))
    return next(found, None)


def build(given: Any, family: type[AnyComponent], depth: int = 0) -> AnyComponent:
    """Check every parameter of a policy or an environment, and of those inside it."""
    if depth > MAX_NESTING:
        raise InputError(f"wrappers are nested past the limit of {MAX_NESTING}")
    cls, values = _class_and_values(given, family)
    fields = {field.name: field for field in dataclasses.fields(cls)}
    for key in values:
        if key not in fields:
            raise InputError(unknown("key", key, fields))
    built: dict[str, Any] = {}
    for key, field in fields.items():
        if key in values:
            value = values[key]
        elif field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        elif (value := field.default) is dataclasses.MISSING:
            raise InputError(f"the key {key!r} is missing")
        annotation = _annotations(cls)[key]
        inner = _family_of(annotation) or _family_of(type(value))
        if inner and not (value is None and field.default is None):
            with naming(key):
                built[key] = build(value, inner, depth + 1)
        else:
            built[key] = checked(key, value, annotation, static=is_static(field))
    return with_fields(object.__new__(cls), **built)


def axes_in(component: Component) -> Iterator[Axis]:
    for value in vars(component).values():
        if isinstance(value, Axis):
            yield value
        elif isinstance(value, Component):
            yield from axes_in(value)


def map_axes(component: AnyComponent, replace: Callable[[Axis], Any]) -> AnyComponent:
    changes = {key: replace(v) for key, v in vars(component).items() if isinstance(v, Axis)}
    changes |= {key: map_axes(part, replace) for key, part in parts(component).items()}
    return with_fields(component, **changes) if changes else component


def map_parts(component: AnyComponent, change: Callable[[Any], Any]) -> AnyComponent:
    """Apply `change` to the innermost components first, and to this one last."""
    changes = {key: map_parts(part, change) for key, part in parts(component).items()}
    return change(with_fields(component, **changes) if changes else component)
