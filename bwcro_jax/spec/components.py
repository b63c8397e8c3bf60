"""Builds policies, environments and labels from tables, and validates each of their fields.

A list where one value is expected becomes an `Axis`, and so does an `Each`.
"""

import collections
import dataclasses
import pkgutil
import re
import typing
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np

from bwcro_jax import envs, policies
from bwcro_jax.core import Component, Env, InputError, Labels, Policy, Source, validation
from bwcro_jax.core.component import AnyComponent, is_static, with_fields
from bwcro_jax.core.validation import alternatives, annotations_of, validated
from bwcro_jax.errors import naming, unknown
from bwcro_jax.limits import MAX_GRID_CELLS, MAX_NESTING
from bwcro_jax.spec.axes import Axis, Each, Scalar, make_axis, prefix_axes

Field = dataclasses.Field[object]
AnyPolicy = Policy[Any]
# An instance, a kind's name, or a table with `kind` and parameters, as in a spec file.
PolicyLike = AnyPolicy | str | Mapping[str, object]
EnvLike = Env | str | Mapping[str, object]
LabelsLike = Labels | Mapping[str, object]

_SCALARS = (*typing.get_args(Scalar), type(None))
_TRACEABLE = np.ndarray | int | float | np.number | np.bool_ | jax.Array
_NOT_AN_ENTRY = "Each goes in a field, and lists its values; give policies or environments by name"
_FAMILIES: dict[type, tuple[str, Mapping[str, type]]] = {
    Policy: ("policy", policies.KINDS),
    Env: ("environment", envs.KINDS),
}


def _is_scalar(member: object) -> bool:
    return member in _SCALARS or typing.get_origin(member) is Literal


def _is_plain(member: object) -> bool:
    """Whether a spec file could hold a value of this type."""
    if typing.get_origin(member) in (Sequence, list):
        return all(map(_is_plain, alternatives(typing.get_args(member)[0])))
    return _is_scalar(member)


def _as_leaves(key: str, value: object) -> object:
    """Check that JAX can trace a field of any other type. A list of numbers becomes an array."""
    leaves = jax.tree.leaves(value)
    for leaf in leaves:
        validation.refuse_tracer(leaf)
        if not isinstance(leaf, _TRACEABLE) and not callable(leaf):
            advice = "declare the field with `bwcro_jax.static()`"
            if leaf is not value:
                advice += ", or keep its arrays in one field and the rest in a static one"
            what = type(leaf).__name__
            raise InputError(f"{key} holds a {what}, which cannot be traced; {advice}")
    if isinstance(value, list) and all(not callable(x) and np.ndim(x) == 0 for x in leaves):
        try:
            return np.asarray(value)
        except ValueError:
            raise InputError(f"{key}: its rows differ in length") from None
    return value


def validate_value(
    key: str, value: object, annotation: Hashable, *, static: bool = False
) -> object:
    """The value in its annotated type, or an `Axis` if it is one or lists values for a scalar."""
    members = alternatives(annotation)
    is_plain = all(map(_is_plain, members))

    def one(value: object) -> object:
        if not is_plain:
            return value if static else _as_leaves(key, value)
        value = validated(key, validation.to_python(value), annotation)
        if not isinstance(value, list):
            return value
        return tuple(value) if static else _as_leaves(key, value)

    if is_plain and isinstance(value, Mapping) and set(value) - {"name"} == {"each"}:
        value = Each(value["each"], value.get("name"))  # as a spec file writes it
    if isinstance(value, Each):
        return make_axis(key, list(map(one, _entries(key, value))), static, value.name)
    if all(map(_is_scalar, members)) and isinstance(listed := validation.to_python(value), list):
        axis = make_axis(key, list(map(one, listed)), static)
        if not axis.is_scalar:
            raise InputError(f"{key}: the values of a grid axis must all be set, and of one type")
        return axis
    return one(value)


def _entries(key: str, each: Each) -> list[object]:
    values, name = each.values, each.name
    if name is not None and not (isinstance(name, str) and name.isidentifier()):
        raise InputError(f"{key}: an axis's name should be one word, and not {name!r}")
    if isinstance(values, jax.Array):  # whose rows would take a call each
        values = np.asarray(values)
    # An iterator would be used up by the first sweep.
    is_listed = isinstance(values, Sequence) or getattr(values, "shape", ()) != ()
    if not is_listed or isinstance(values, str):
        raise InputError(f"{key}: Each takes a list of entries, not a {type(values).__name__}")
    if len(values) > MAX_GRID_CELLS:
        raise InputError(f"{key}: {len(values):,} entries are past the limit of {MAX_GRID_CELLS:,}")
    if any(isinstance(entry, Component | Each) for entry in values):
        raise InputError(f"{key}: {_NOT_AN_ENTRY}")
    return list(values)


def default_of(field: Field) -> object:
    """A field's default, or `dataclasses.MISSING` if it is required."""
    factory = field.default_factory
    return field.default if factory is dataclasses.MISSING else factory()


def validate_fields(
    cls: type, given: Mapping[str, object], check: Callable[[Field, object, Hashable], object]
) -> dict[str, Any]:
    """Match a table to a dataclass's fields, and call `check(field, value, annotation)` on each."""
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
                        validation.check_float32(key, number, annotations_of(cls)[key])
                check_rounding({key: getattr(given, key) for key in traced})


def kind_of(component: Component) -> str:
    """The name that a spec file gives this component's class."""
    cls = type(component)
    built_in = (kind for _, kinds in _FAMILIES.values() for kind in kinds if kinds[kind] is cls)
    return next(built_in, f"{cls.__module__}:{cls.__qualname__}")


def class_name(kind: str) -> str:
    """A kind without its module, since a class may move to another."""
    return kind.rpartition(":")[2].rpartition(".")[2]


def _class_of(kind: object, family: type) -> type:
    noun, kinds = _FAMILIES[family]
    if isinstance(kind, type) and issubclass(kind, family):
        return kind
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


def _class_and_values(given: object, family: type[Component]) -> tuple[type, dict[str, object]]:
    if isinstance(given, Each):
        raise InputError(_NOT_AN_ENTRY)
    if isinstance(given, family):
        return type(given), {f.name: getattr(given, f.name) for f in dataclasses.fields(given)}
    if family not in _FAMILIES:  # a class without kinds
        if not isinstance(given, Mapping):
            raise InputError(f"should be a table, or a {family.__name__}, not {given!r}")
        return family, dict(given)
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


def _family_of(annotation: object) -> type | None:
    """`Policy`, `Env` or `Labels`, if the annotation admits a subclass of one."""
    classes = (typing.get_origin(member) or member for member in alternatives(annotation))
    families = (*_FAMILIES, Labels)
    found = (f for c in classes for f in families if isinstance(c, type) and issubclass(c, f))
    return next(found, None)


def build(given: object, family: type[AnyComponent], depth: int = 0) -> AnyComponent:
    """Make a component from an instance, a kind's name or a table, validating every field."""
    if depth > MAX_NESTING:
        raise InputError(f"wrappers are nested past the limit of {MAX_NESTING}")
    cls, values = _class_and_values(given, family)

    def check(field: Field, value: object, annotation: Hashable) -> object:
        if cls is Labels and field.name == "sources" and value is not None:
            return _build_sources(value)
        inner = _family_of(annotation) or _family_of(type(value))
        if inner is None or (value is None and field.default is None):
            return validate_value(field.name, value, annotation, static=is_static(field))
        with naming(field.name):
            return build(value, inner, depth + 1)

    return with_fields(object.__new__(cls), **validate_fields(cls, values, check))


def validate_name(name: object) -> str:
    if not isinstance(name, str) or not name.strip() or "\0" in name:
        raise InputError(f"the name {name!r} should be text that is not blank")
    return name


def _build_sources(given: object) -> Mapping[str, Source]:
    """An `OrderedDict`, because JAX sorts a plain dict and policies choose sources by position."""
    if not isinstance(given, Mapping):
        raise InputError("sources: each needs a table of its own, such as [labels.sources.crowd]")
    sources = collections.OrderedDict[str, Source]()
    for name, keys in given.items():
        with naming(f"sources.{name}"):
            stem = re.sub(r"\W", "_", validate_name(name))
            sources[name] = prefix_axes(build(keys, Source), stem)
    return sources
