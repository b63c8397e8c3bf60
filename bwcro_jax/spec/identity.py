"""A spec as JSON: what a result or an agent records, and how it is compared with today's."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Mapping

import jax
import numpy as np

from bwcro_jax.archive import Json
from bwcro_jax.core import Component, Env, Labels, Source
from bwcro_jax.spec.code import digest, methods_of, reached_by, source_of
from bwcro_jax.spec.components import class_name, kind_of
from bwcro_jax.spec.keys import Spec
from bwcro_jax.spec.values import Axis, default_of

_LONGEST_LISTED = 10_000
_NO_PART_OF_IDENTITY = ("folder", "engine")

Place = tuple[str, ...]  # the keys that lead to a value


def describe(component: Component) -> Json:
    """JSON-ready data, in a spec file's own form wherever a file could hold the value."""
    table: Json = {} if isinstance(component, Labels | Source) else {"kind": kind_of(component)}
    table |= {key: _described(item) for key, item in vars(component).items()}
    if methods := methods_of(type(component)):
        table["code"] = digest(methods)
    if reached := reached_by(component):
        table["code_uses"] = reached
    return table


def _described(value: object) -> object:
    if isinstance(value, Component):
        return describe(value)
    if isinstance(value, Axis):
        return list(value.values)
    if isinstance(value, Mapping):
        return {str(key): _described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_described, value)) if len(value) <= _LONGEST_LISTED else "(in memory)"
    if isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype.kind in "biuf":
        listed = value.ndim < 2 and value.size <= _LONGEST_LISTED and np.isfinite(value).all()
        return value.tolist() if listed else f"(array, sha256 {digest([value])})"
    if callable(value):
        return f"({getattr(value, '__qualname__', 'function')}, code {digest(source_of(value))})"
    return value if isinstance(value, str | int | float | None) else "(in memory)"


def is_code(place: Place, *values: object) -> bool:
    """Whether the values at this place of a description stand for the text of some code."""
    is_function = all(re.fullmatch(r"\(.*, code \w{64}\)", str(value)) for value in values)
    return place[-1] == "code" or place[-2:-1] == ("code_uses",) or is_function


def describe_spec(spec: Spec) -> Json:
    return {k: _described(v) for k, v in vars(spec).items() if k not in _NO_PART_OF_IDENTITY}


def describe_data(env: Env) -> Json:
    """A loaded environment's report, with a digest of its arrays unless it names its own."""
    report = env.report()
    if "sha256" in report:
        return report
    return report | {"sha256": {"arrays": digest(jax.tree.leaves(env))}}


def entries(description: object, like: object, place: Place = ()) -> Iterator[tuple[Place, object]]:
    """The values of a description, in a form that another version of the code gives too.

    Kinds lose their modules, and a field of `like` that is not described stands at its default.
    """
    if not isinstance(description, dict):
        yield place, class_name(str(description)) if place[-1:] == ("kind",) else description
        return
    held: Mapping[str, object] = like if isinstance(like, Mapping) else {}
    if isinstance(like, collections.OrderedDict):  # such as sources, which policies buy by number
        yield place, list(description)
    absent = {}
    if isinstance(like, Component | Spec):
        held = vars(like)
        for field in dataclasses.fields(like):
            if field.name in description or (default := default_of(field)) is dataclasses.MISSING:
                continue
            # Version 0.1.0 left out each None, and only users' fields had another default.
            was_none = held[field.name] is None and ":" in description.get("kind", "")
            absent[field.name] = None if was_none else _described(default)
    for key, item in (description | absent).items():
        yield from entries(item, held.get(key), (*place, key))
