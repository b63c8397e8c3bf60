"""A policy in a file: its table of a spec, in TOML.

A field that a spec cannot hold, such as a network, is `key.leaves`: a list of its arrays.
"""

import dataclasses
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bwcro_jax.core import Component, InputError, Policy
from bwcro_jax.core.component import as_written, is_static, stored
from bwcro_jax.errors import naming
from bwcro_jax.limits import MAX_POLICY_BYTES
from bwcro_jax.spec.axes import Scalar, without_axes
from bwcro_jax.spec.components import AnyPolicy, PolicyLike, build, class_name, kind_of
from bwcro_jax.spec.keys import importing_from, read_spec_file


def _toml(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _toml(value.tolist())
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def _lines(component: Component, prefix: str = "") -> Iterator[str]:
    yield f"{prefix}kind = {_toml(kind_of(component))}"
    for field in dataclasses.fields(component):
        key, value = prefix + field.name, getattr(component, field.name)
        listed = value if is_static(field) and isinstance(value, tuple) else [value]
        if isinstance(value, Policy):
            yield from _lines(value, f"{key}.")
        elif all(isinstance(item, Scalar | np.ndarray | jax.Array) for item in listed):
            yield f"{key} = {_toml(value)}"
        elif value is not None or field.default is not None:
            leaves = [] if is_static(field) else jax.tree.leaves(stored(value))
            yield f"{key}.leaves = {_toml(leaves)}"


def policy_text(policy: AnyPolicy) -> str:
    return "\n".join(["[policies.tuned]", *_lines(policy), ""])


def _with_leaves(like: object, saved: Any) -> object:
    leaves, form = jax.tree.flatten(stored(like))
    shapes = [list(map(np.shape, each)) for each in (saved, leaves)]
    if shapes[0] != shapes[1]:
        raise InputError(f"its arrays have the shapes {shapes[0]}, and those of `like` {shapes[1]}")
    pairs = zip(saved, leaves, strict=True)
    arrays = [np.asarray(new, old.dtype) if hasattr(old, "dtype") else new for new, old in pairs]
    return as_written(jax.tree.unflatten(form, arrays))


def _completed(table: Mapping[str, Any], like: Any) -> Any:
    """A saved table, with the classes and the structures of the policy `like`, if there is one."""
    values = dict(table)
    if like is not None:
        if (saved := class_name(str(table.get("kind")))) != class_name(kind_of(like)):
            raise InputError(f"it holds a {saved}, and `like` is a {class_name(kind_of(like))}")
        values["kind"] = type(like)
    for key, value in table.items():
        with naming(key):
            if isinstance(value, Mapping) and "kind" in value:
                values[key] = _completed(value, getattr(like, key, None))
            elif isinstance(value, Mapping) and "leaves" in value:
                if not hasattr(like, key):
                    raise InputError("a file cannot hold all of it; pass the policy as `like`")
                own = getattr(like, key)
                values[key] = _with_leaves(own, value["leaves"]) if value["leaves"] else own
    return values


def load_policy(path: str | os.PathLike[str], like: PolicyLike | None = None) -> AnyPolicy:
    """Open a policy that `bw.tune` saved. As a spec does, it imports a `kind` that is not built in.

    A policy `like` it, such as the untrained one, supplies its class in place of that import, and
    what a file cannot hold: a network's structure and functions.

    >>> import pathlib, tempfile, bwcro_jax as bw
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "tuned.toml")
    ...     _ = path.write_text('policies.tuned = { kind = "ucb", delta = 0.1 }')
    ...     bw.load_policy(path).delta
    0.1
    """
    tables = read_spec_file(path, MAX_POLICY_BYTES).get("policies")
    found = list(tables.values()) if isinstance(tables, dict) else []
    with naming(str(path)), importing_from(Path(path).parent):
        if len(found) != 1 or not isinstance(found[0], dict):
            raise InputError("it should hold one policy's table, such as [policies.tuned]")
        template = None if like is None else build(like, Policy)
        return without_axes(build(_completed(found[0], template), Policy))
