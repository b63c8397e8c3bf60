"""A spec as JSON: what a result records, and what a resumed sweep must match."""

import contextlib
import dataclasses
import hashlib
import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from bwcro_jax.core import Component, Env
from bwcro_jax.spec.components import kind_of
from bwcro_jax.spec.keys import Spec
from bwcro_jax.spec.values import Axis

_LONGEST_LISTED = 10_000


def _digest(pieces: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(
            piece.encode() if isinstance(piece, str) else np.ascontiguousarray(piece).data
        )
    return digest.hexdigest()


def _source_of(function: Any) -> Iterator[str]:
    with contextlib.suppress(OSError, TypeError):  # typed at a prompt, generated or built in
        yield inspect.getsource(function)


def _code_of(cls: type) -> Iterator[str]:
    """The methods of a user's class. A notebook keeps their source, though not the class's."""
    for owner in cls.__mro__:
        if owner.__module__.partition(".")[0] not in ("bwcro_jax", "builtins", "typing"):
            for name, member in vars(owner).items():
                if not name.startswith("__"):
                    yield from _source_of(getattr(member, "fget", member))


def describe(value: Any) -> Any:
    """JSON-ready data, in a spec file's own form wherever a file could hold the value."""
    if isinstance(value, Component):
        table = {"kind": kind_of(value)}
        table |= {key: describe(item) for key, item in vars(value).items() if item is not None}
        return table | ({"code": _digest(code)} if (code := list(_code_of(type(value)))) else {})
    if isinstance(value, Axis):
        return list(value.values)
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (
            [describe(item) for item in value] if len(value) <= _LONGEST_LISTED else "(in memory)"
        )
    if isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype.kind in "biuf":
        listed = value.ndim < 2 and value.size <= _LONGEST_LISTED and np.isfinite(value).all()
        return value.tolist() if listed else f"(array, sha256 {_digest([value])})"
    if callable(value):
        return f"({getattr(value, '__qualname__', 'function')}, code {_digest(_source_of(value))})"
    return value if isinstance(value, str | int | float | None) else "(in memory)"


def describe_spec(spec: Spec) -> dict[str, Any]:
    keys = (field.name for field in dataclasses.fields(spec) if field.name != "folder")
    return {key: describe(getattr(spec, key)) for key in keys}


def describe_data(env: Env) -> dict[str, Any]:
    """A loaded environment's report, with a digest of its arrays unless it names its own."""
    report = env.report()
    return (
        report
        if "sha256" in report
        else report | {"sha256": {"arrays": _digest(jax.tree.leaves(env))}}
    )
