"""Digests of the text of a user's code, and of the functions and values that it reaches by name.

A program's fingerprint tells whether it has changed. These can say what changed, and they stay the
same under another version of JAX. Folders hold them, so a name must keep its digest.
"""

import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from bwcro_jax import __version__
from bwcro_jax.compiler.fingerprint import bytes_of
from bwcro_jax.core import Component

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
_DEEPEST = 12
# What a wrapper of a function calls: jit and caches, partials, methods and properties.
_WRAPPED = ("__wrapped__", "func", "args", "keywords", "__func__", "fget", "pyfunc")
_WHEREABOUTS = ("__class__", "__name__", "__file__")
_WRAPPERS = (functools.partial, functools.cached_property, MethodType, property, np.vectorize)


def digest(pieces: Iterable[object]) -> str:
    """A SHA-256 of texts and arrays."""
    found = hashlib.sha256()
    for piece in pieces:
        found.update(piece.encode() if isinstance(piece, str) else bytes_of(piece))
    return found.hexdigest()


@functools.cache
def toolchain() -> str:
    """What a program depends on, besides the user's code. The package is known by its source."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"), key=lambda path: path.parts)
    source = digest(path.read_text("utf-8") for path in files)[:12]
    return f"JAX {jax.__version__} and bwcro_jax {__version__} (source {source})"


def source_of(function: object) -> Iterator[str]:
    with contextlib.suppress(OSError, TypeError):  # typed at a prompt, generated or built in
        yield inspect.getsource(function)  # type: ignore[arg-type]


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _own_classes(cls: type) -> list[type]:
    return [
        c for c in cls.__mro__ if _package(c.__module__) not in ("bwcro_jax", "builtins", "typing")
    ]


def is_own(module: str | None, packages: Collection[str] = ()) -> bool:
    """Whether a module is the user's: it is not installed, or is in one of these packages."""
    package = _package(module)
    if package == "bwcro_jax" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return package in packages or not (file and file.startswith(_LIBRARY_FOLDERS))


def _members(cls: type) -> Iterator[tuple[str, object]]:
    for owner in _own_classes(cls):
        yield from ((name, m) for name, m in vars(owner).items() if not name.startswith("__"))


def methods_of(cls: type) -> list[str]:
    """The methods of a user's class. A notebook keeps their source, though not the class's."""
    return [text for _, m in _members(cls) for text in source_of(getattr(m, "fget", m))]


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


def _settings(
    value: object, name: str, mentioned: Set[str], depth: int = 0
) -> Iterator[tuple[str, object]]:
    """The numbers, texts and arrays in a library's object or closure, each by its nearest name.

    Of an object's attributes it takes those that are `mentioned`, if any is. It leaves out the
    objects inside it and JAX's own, whose contents follow the process or the version.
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
    for key, item in inside if depth < _DEEPEST else ():
        yield from _settings(item, key, mentioned, depth + 1)


class _Reach:
    """Walks from some code to all that it names. It stops at installed libraries."""

    def __init__(self, packages: set[str]) -> None:
        self.texts: dict[str, list[str]] = {}
        self.unopened: list[tuple[str, object]] = []  # libraries' objects, and what holds each
        self._is_own = functools.partial(is_own, packages=packages)
        self._seen: dict[int, object] = {}
        self._names: list[str] = []
        self._mentioned: set[str] = set()

    def note(self, name: str, value: object) -> None:
        self._names.append(name)
        texts = list(self._texts(value))
        self.texts.setdefault(self._names.pop(), []).extend(texts)

    def open_the_rest(self) -> None:
        """Note what is in libraries' objects, under names of its own, such as `ARGS.lr`."""
        for name, value in self.unopened:
            for key, setting in _settings(value, "value", self._mentioned):
                self.note(f"{name}.{key}", setting)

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
            yield (
                repr(array.tolist())
                if array.dtype.hasobject
                else digest([np.frombuffer(array.tobytes(), np.uint8)])
            )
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
        elif isinstance(value, FunctionType) and self._is_own(value.__globals__.get("__name__")):
            yield from source_of(value)
            self.follow(value)
        elif isinstance(value, type) and self._is_own(value.__module__):
            inside = [
                m for n, m in vars(value).items() if not n.startswith("_") or any(source_of(m))
            ]
            inside += value.__bases__
        elif isinstance(value, _WRAPPERS) or hasattr(value, "__wrapped__"):
            inside = [getattr(value, name, None) for name in _WRAPPED]
            inside += [value.__self__] if isinstance(value, MethodType) else []
        elif isinstance(value, SimpleNamespace | Component) or self._is_own(type(value).__module__):
            slots = [getattr(value, name, None) for name in getattr(value, "__slots__", ())]
            inside = [type(value), getattr(value, "__dict__", None), slots]
        elif hasattr(value, "__array__") and not isinstance(value, type):  # a frame or a column
            inside = [np.asarray(value)]
        else:
            self.unopened.append((self._names[-1], value))
            yield getattr(value, "__name__", "")
        for item in inside:
            yield from self._texts(item)
            yield ","

    def follow(self, function: FunctionType) -> None:
        """Note what a function uses: its defaults, its closure, globals and modules' attributes."""
        code, instructions = function.__code__, list(instructions_of(function.__code__))
        if not any(source_of(function)):
            self.note(code.co_name, [(step.opname, step.argval) for step in instructions])
        if function.__defaults__ or function.__kwdefaults__:
            self.note(
                f"the defaults of {code.co_name}", [function.__defaults__, function.__kwdefaults__]
            )
        used = dict(_closure(function))
        for step in instructions:
            if step.opname == "LOAD_GLOBAL" and step.argval in function.__globals__:
                used[step.argval] = function.__globals__[step.argval]
            elif step.opname == "IMPORT_NAME" and step.argval in sys.modules:
                used[step.argval] = sys.modules[step.argval]
        opnames = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
        attributes = sorted({step.argval for step in instructions if step.opname in opnames})
        self._mentioned.update(attributes)
        self._note_all(used, attributes, set())

    def _note_all(
        self, used: Mapping[str, object], attributes: list[str], modules: set[str]
    ) -> None:
        for name, value in used.items():
            if name in _WHEREABOUTS:
                continue
            if not isinstance(value, ModuleType):
                self.note(name, value)
            elif value.__name__ not in modules and self._is_own(value.__name__):
                inner = {key: vars(value)[key] for key in attributes if key in vars(value)}
                self._note_all(inner, attributes, modules | {value.__name__})


def reached_by(component: Component) -> dict[str, str]:
    """A digest for each name that a component's own methods, or functions in its fields, use."""
    cls = type(component)
    reach = _Reach({_package(owner.__module__) for owner in _own_classes(cls)})
    fields = {field.name: getattr(component, field.name) for field in dataclasses.fields(cls)}
    for name, member in _members(cls):
        if isinstance(member, FunctionType) and not hasattr(member, "__wrapped__"):
            reach.follow(member)
        elif name not in fields:
            reach.note(name, member)
    for name, value in fields.items():
        if callable(value) and not isinstance(value, Component):
            reach.note(name, value)
        elif _own_classes(cls) and not isinstance(value, _PLAIN | _ARRAY | Component):
            reach.unopened.append((f"self.{name}", value))
    reach.open_the_rest()
    return {name: digest(texts)[:16] for name, texts in reach.texts.items()}
