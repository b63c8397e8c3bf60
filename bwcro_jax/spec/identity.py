"""What identifies a sweep or a saved agent: its keys as JSON, and digests of the user's code.

A program's fingerprint tells whether that code has changed. The digests here, of its source and of
the functions and values that it refers to, tell what changed, under any version of JAX. Folders and
saved agents store them, so the way that they are computed must never change.
"""

import collections
import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import json
import os
import site
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bwcro_jax.archive import Json
from bwcro_jax.compiler.fingerprint import bytes_of
from bwcro_jax.core import Component, Labels, Source
from bwcro_jax.spec.axes import Axis, KeyPath
from bwcro_jax.spec.components import class_name, default_of, kind_of
from bwcro_jax.spec.keys import Spec

_LIBRARY_FOLDERS = tuple(
    f"{Path(folder)}{os.sep}"
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)
_PLAIN = str | bytes | int | float | complex | range | slice | None
_ARRAY = np.ndarray | np.generic | jax.Array
_LISTED = _PLAIN | _ARRAY | tuple  # type: ignore[type-arg]  # for `isinstance`
_MAX_DEPTH = 12
_MAX_LISTED = 10_000  # the longest sequence that a description lists
_MAX_ENTRY = 64  # and the longest entry of an axis
# What a wrapper of a function calls: jit and caches, partials, methods and properties.
_WRAPPED = ("__wrapped__", "func", "args", "keywords", "__func__", "fget", "pyfunc")
# These change when code moves to another module.
_LOCATION_NAMES = ("__class__", "__name__", "__file__")
_WRAPPERS = (functools.partial, functools.cached_property, MethodType, property, np.vectorize)


class SharedAxis(NamedTuple):
    """The description of an axis that moves together with others."""

    dim: str
    entries: list[object]


def digest(pieces: Iterable[object]) -> str:
    """A SHA-256 of texts and arrays."""
    found = hashlib.sha256()
    for piece in pieces:
        found.update(piece.encode() if isinstance(piece, str) else bytes_of(piece))
    return found.hexdigest()


def describe(component: Component) -> Json:
    """JSON-ready data, in a spec file's own form wherever a file could hold the value."""
    table: Json = {} if isinstance(component, Labels | Source) else {"kind": kind_of(component)}
    table |= {key: _to_json(item) for key, item in vars(component).items()}
    if methods := _method_sources(type(component)):
        table["code"] = digest(methods)
    if dependencies := dependency_digests(component):
        table["code_uses"] = dependencies
    return table


def describe_spec(spec: Spec) -> Json:
    """The keys that determine a result. A sweep may move to another folder, or change engine."""
    return {k: _to_json(v) for k, v in vars(spec).items() if k not in ("folder", "engine")}


def _to_json(value: object) -> object:
    if isinstance(value, Component):
        return describe(value)
    if isinstance(value, Axis):
        entries = list(value.values) if value.is_scalar else list(_entries_json(value))
        return {"each": entries, "name": value.shared} if value.shared else entries
    if isinstance(value, Mapping):
        return {str(key): _to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json, value)) if len(value) <= _MAX_LISTED else "(in memory)"
    if isinstance(value, _ARRAY) and value.dtype.kind in "biuf":
        listed = value.ndim < 2 and value.size <= _MAX_LISTED and np.isfinite(value).all()
        return value.tolist() if listed else f"(array, sha256 {digest([value])})"
    if callable(value):
        return f"({getattr(value, '__qualname__', 'function')}, code {digest(_source_of(value))})"
    return value if isinstance(value, str | int | float | None) else "(in memory)"


def _entries_json(axis: Axis) -> Iterator[object]:
    """Only a digest stands for a large entry, since there may be thousands."""
    texts: dict[int, str] = {}  # by `id`, since all entries tend to hold the same few functions
    for entry, (leaves, _) in zip(axis.values, axis.flattened, strict=True):
        if isinstance(entry, _LISTED) and sum(map(np.size, leaves)) <= _MAX_ENTRY:
            yield _to_json(entry)
        else:
            new = (x for x in leaves if not isinstance(x, np.ndarray) and id(x) not in texts)
            texts |= {id(x): json.dumps(_to_json(x)) for x in new}
            yield f"(entry, sha256 {digest(texts.get(id(x), x) for x in leaves)[:16]})"


def flatten_description(
    description: object, like: object, path: KeyPath = ()
) -> Iterator[tuple[KeyPath, object]]:
    """The paths and values of a description, in a form that is comparable between versions.

    Kinds lose their modules. A field that the object `like` has and the description lacks takes
    its default.
    """
    if isinstance(description, dict) and description.keys() == {"each", "name"}:
        yield path, SharedAxis(description["name"], description["each"])
        return
    if not isinstance(description, dict):
        yield path, class_name(str(description)) if path[-1:] == ("kind",) else description
        return
    children: Mapping[str, object] = like if isinstance(like, Mapping) else {}
    if isinstance(like, collections.OrderedDict):  # such as sources, which policies buy by number
        yield path, list(description)
    absent = {}
    if isinstance(like, Component | Spec):
        children = vars(like)
        for field in dataclasses.fields(like):
            if field.name in description or (default := default_of(field)) is dataclasses.MISSING:
                continue
            # Version 0.1.0 left out each None, and only users' fields had another default.
            was_none = children[field.name] is None and ":" in description.get("kind", "")
            absent[field.name] = None if was_none else _to_json(default)
    for key, item in (description | absent).items():
        yield from flatten_description(item, children.get(key), (*path, key))


def _source_of(function: object) -> Iterator[str]:
    with contextlib.suppress(OSError, TypeError):  # typed at a prompt, generated or built in
        yield inspect.getsource(function)  # type: ignore[arg-type]


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _user_classes(cls: type) -> list[type]:
    built_in = "bwcro_jax", "builtins", "typing"
    return [owner for owner in cls.__mro__ if _package(owner.__module__) not in built_in]


def is_user_module(module: str | None, packages: Collection[str] = ()) -> bool:
    """Whether a module is the user's: it is not installed, or is in one of these packages."""
    package = _package(module)
    if package == "bwcro_jax" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return package in packages or not (file and file.startswith(_LIBRARY_FOLDERS))


def _members(cls: type) -> Iterator[tuple[str, object]]:
    for owner in _user_classes(cls):
        yield from ((name, m) for name, m in vars(owner).items() if not name.startswith("__"))


def _method_sources(cls: type) -> list[str]:
    """The source of each method of a user's class. A notebook keeps those, but not the class's."""
    return [text for _, m in _members(cls) for text in _source_of(getattr(m, "fget", m))]


def instructions_of(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            yield from instructions_of(instruction.argval)
        else:
            yield instruction


def _closure(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents


def _library_settings(
    value: object, name: str, mentioned: Set[str], depth: int = 0
) -> Iterator[tuple[str, object]]:
    """The numbers, strings and arrays in a library's object or closure, each with its own name.

    If the user's code mentions some of an object's attributes, only those are taken. Nested objects
    and JAX's own are left out, because their contents vary with the process or the version.
    """
    inside: Iterable[tuple[str, object]] = ()
    if isinstance(value, _PLAIN | _ARRAY):
        yield name, value
    elif isinstance(value, list | tuple | dict):
        inside = ((name, item) for item in (value.values() if isinstance(value, dict) else value))
    elif isinstance(value, functools.partial):
        inside = [(name, (value.func, value.args)), *value.keywords.items()]
    elif _package(getattr(value, "__module__", None)) in ("jax", "jaxlib", "bwcro_jax"):
        return
    elif isinstance(value, FunctionType):
        inside = _closure(value)
    elif not depth and not isinstance(value, type | ModuleType):
        public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
        inside = [pair for pair in public.items() if pair[0] in mentioned] or public.items()
    for key, item in inside if depth < _MAX_DEPTH else ():
        yield from _library_settings(item, key, mentioned, depth + 1)


class _DependencyWalker:
    """Collects texts that identify each name that some code uses. It stops at libraries."""

    def __init__(self, packages: set[str]) -> None:
        self.texts: dict[str, list[str]] = {}
        self.library_objects: list[tuple[str, object]] = []  # with the name of each
        self._is_users = functools.partial(is_user_module, packages=packages)
        self._seen: dict[int, object] = {}
        self._names: list[str] = []
        self._mentioned: set[str] = set()

    def record(self, name: str, value: object) -> None:
        self._names.append(name)
        texts = list(self._texts(value))
        self.texts.setdefault(self._names.pop(), []).extend(texts)

    def record_library_objects(self) -> None:
        """Record the settings inside libraries' objects, under names such as `ARGS.lr`."""
        for name, value in self.library_objects:
            for key, setting in _library_settings(value, "value", self._mentioned):
                self.record(f"{name}.{key}", setting)

    def _texts(self, value: object) -> Iterator[str]:
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif isinstance(value, Path):  # a project may move to another folder
            yield value.name
        elif isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            yield from self._texts(jax.random.key_data(value))
        elif isinstance(value, _ARRAY):
            array = np.asarray(value)
            yield f"{array.dtype}{array.shape}"
            if array.dtype.hasobject:
                yield repr(array.tolist())
            else:
                yield digest([np.frombuffer(array.tobytes(), np.uint8)])
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            yield from self._contents(value)

    def _contents(self, value: object) -> Iterator[str]:
        inside: list[object] = []
        if isinstance(value, Set):
            yield from sorted("".join(self._texts(item)) for item in value)
        elif isinstance(value, Mapping):
            inside = [item for pair in value.items() for item in pair]
        elif isinstance(value, list | tuple):
            inside = list(value)
        elif isinstance(value, FunctionType) and self._is_users(value.__globals__.get("__name__")):
            yield from _source_of(value)
            self.visit_function(value)
        elif isinstance(value, type) and self._is_users(value.__module__):
            inside = [
                m for n, m in vars(value).items() if not n.startswith("_") or any(_source_of(m))
            ]
            inside += value.__bases__
        elif isinstance(value, _WRAPPERS) or hasattr(value, "__wrapped__"):
            inside = [getattr(value, name, None) for name in _WRAPPED]
            inside += [value.__self__] if isinstance(value, MethodType) else []
        elif isinstance(value, SimpleNamespace | Component) or self._is_users(
            type(value).__module__
        ):
            slots = [getattr(value, name, None) for name in getattr(value, "__slots__", ())]
            inside = [type(value), getattr(value, "__dict__", None), slots]
        elif hasattr(value, "__array__") and not isinstance(value, type):  # a frame or a column
            inside = [np.asarray(value)]
        else:
            self.library_objects.append((self._names[-1], value))
            yield getattr(value, "__name__", "")
        for item in inside:
            yield from self._texts(item)
            yield ","

    def visit_function(self, function: FunctionType) -> None:
        """Record a function's defaults and closure, and the globals and modules that it uses."""
        code, instructions = function.__code__, list(instructions_of(function.__code__))
        if not any(_source_of(function)):
            self.record(code.co_name, [(step.opname, step.argval) for step in instructions])
        if function.__defaults__ or function.__kwdefaults__:
            defaults = [function.__defaults__, function.__kwdefaults__]
            self.record(f"the defaults of {code.co_name}", defaults)
        used = dict(_closure(function))
        for step in instructions:
            if step.opname == "LOAD_GLOBAL" and step.argval in function.__globals__:
                used[step.argval] = function.__globals__[step.argval]
            elif step.opname == "IMPORT_NAME" and step.argval in sys.modules:
                used[step.argval] = sys.modules[step.argval]
        opnames = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
        attributes = sorted({step.argval for step in instructions if step.opname in opnames})
        self._mentioned.update(attributes)
        self._record_all(used, attributes, set())

    def _record_all(
        self, used: Mapping[str, object], attributes: list[str], modules: set[str]
    ) -> None:
        for name, value in used.items():
            if name in _LOCATION_NAMES:
                continue
            if not isinstance(value, ModuleType):
                self.record(name, value)
            elif value.__name__ not in modules and self._is_users(value.__name__):
                inner = {key: vars(value)[key] for key in attributes if key in vars(value)}
                self._record_all(inner, attributes, modules | {value.__name__})


def dependency_digests(component: Component) -> dict[str, str]:
    """A digest for each name that a component's own methods, or functions in its fields, use."""
    cls = type(component)
    walker = _DependencyWalker({_package(owner.__module__) for owner in _user_classes(cls)})
    fields = {field.name: getattr(component, field.name) for field in dataclasses.fields(cls)}
    for name, member in _members(cls):
        if isinstance(member, FunctionType) and not hasattr(member, "__wrapped__"):
            walker.visit_function(member)
        elif name not in fields:
            walker.record(name, member)
    for name, value in fields.items():
        if callable(value) and not isinstance(value, Component):
            walker.record(name, value)
        elif _user_classes(cls) and not isinstance(value, _PLAIN | _ARRAY | Component):
            walker.library_objects.append((f"self.{name}", value))
    walker.record_library_objects()
    return {name: digest(texts)[:16] for name, texts in walker.texts.items()}
