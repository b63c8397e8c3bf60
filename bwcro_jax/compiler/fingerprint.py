"""When two programs are the same: their jaxprs have the same equations and the same constants."""

import hashlib
from collections.abc import Mapping
from types import FunctionType
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal
from jax.extend.linear_util import WrappedFun

from bwcro_jax.compiler.rules.table import packed

# Names, rules for derivatives, and the Python form of a jaxpr that the equation holds as well.
_NOT_RUN = {
    "jit": {"name"},
    "custom_jvp_call": {"jvp_jaxpr_fun"},
    "custom_vjp_call": {"bwd", "fwd_jaxpr_thunk", "out_trees"},
    "remat2": {"policy"},
    "reduce": {"computation"},
}


class Fingerprint(NamedTuple):
    """A digest that any process gives the same program, under one version of JAX.

    It is not `complete` if the program holds a Python function, such as a callback's, and so can
    change while the digest stays.
    """

    digest: str
    complete: bool


def bytes_of(array: Any) -> memoryview:
    """A view if the array is contiguous, and otherwise a copy. It may have any dtype or rank."""
    return np.ravel(array).view(np.uint8).data


def _is_jaxs(thing: object) -> bool:
    return (getattr(thing, "__module__", None) or "").partition(".")[0] in ("jax", "jaxlib")


def _is_data(thing: object) -> bool:
    """Whether an object of JAX's, such as a sharding or a mode, is all in its `repr`."""
    runs = callable(thing) and not isinstance(thing, jax.sharding.Mesh)
    return not (runs or isinstance(thing, WrappedFun) or " at 0x" in repr(thing))


class _Reader:
    def __init__(self) -> None:
        self.complete = True
        self._digests: dict[ClosedJaxpr | Jaxpr, str] = {}  # of the functions called so far

    def program(self, traced: ClosedJaxpr | Jaxpr) -> str:
        if traced not in self._digests:
            self._digests[traced] = hashlib.sha256(self._listing(traced).encode()).hexdigest()
        return self._digests[traced]

    def _listing(self, traced: ClosedJaxpr | Jaxpr) -> str:
        jaxpr = traced.jaxpr if isinstance(traced, ClosedJaxpr) else traced
        numbers: dict[object, int] = {}

        def named(atom: Any) -> object:
            if isinstance(atom, Literal):
                return str(atom.aval), self._text(atom.val)
            return numbers.setdefault(atom, len(numbers))

        lines: list[object] = [self._text(getattr(traced, "consts", ()))]
        lines += [(named(x), str(x.aval)) for x in (*jaxpr.constvars, *jaxpr.invars)]
        for equation in jaxpr.eqns:
            atoms = (*equation.invars, *equation.outvars)
            lines.append((self._operation(equation), len(equation.invars), *map(named, atoms)))
        return repr([*lines, *map(named, jaxpr.outvars)])

    def _operation(self, equation: JaxprEqn) -> str:
        name = equation.primitive.name
        params = {k: v for k, v in equation.params.items() if k not in _NOT_RUN.get(name, ())}
        if name == "call_hi_primitive" and _is_jaxs(params["_prim"]):
            params = {type(params["_prim"]).__qualname__: params["_prim"].params}
        return name + self._text(params)

    def _text(self, value: Any) -> str:
        if isinstance(value, str | int | float | complex | np.dtype | type | None):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self._text, value))})"
        if isinstance(value, Mapping):
            return self._text(sorted(value.items(), key=lambda item: str(item[0])))
        if isinstance(value, ClosedJaxpr | Jaxpr):
            return self.program(value)
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            content = hashlib.sha256(bytes_of(packed(value)))
            return f"{value.dtype}{value.shape}{content.hexdigest()}"
        if _is_jaxs(value) and isinstance(value, FunctionType) and not value.__closure__:
            return value.__qualname__
        if _is_jaxs(value) and _is_data(value):
            return repr(value)
        self.complete = False
        return type(value).__qualname__


def fingerprint(traced: ClosedJaxpr) -> Fingerprint:
    """Names, comments and places in the source are no part of it."""
    reader = _Reader()
    return Fingerprint(reader.program(traced), reader.complete)
