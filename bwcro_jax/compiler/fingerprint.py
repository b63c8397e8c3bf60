"""A structural hash of a jaxpr, which covers its equations and its constants."""

import hashlib
import itertools
from collections.abc import Mapping
from types import FunctionType
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal
from jax.extend.linear_util import WrappedFun

from bwcro_jax.compiler.rules.registry import pack_keys

# Names, derivative rules, and Python functions whose jaxpr is also a parameter of the equation.
_IGNORED_PARAMS = {
    "jit": {"name"},
    "custom_jvp_call": {"jvp_jaxpr_fun"},
    "custom_vjp_call": {"bwd", "fwd_jaxpr_thunk", "out_trees"},
    "remat2": {"policy"},
    "reduce": {"computation"},
}


class Fingerprint(NamedTuple):
    """A digest of a jaxpr, which is the same in every process under one version of JAX.

    It is not `complete` if the jaxpr holds a Python function, such as a callback, whose behaviour
    can change without changing the digest.
    """

    digest: str
    complete: bool


def bytes_of(array: Any) -> memoryview:
    """The bytes of an array of any dtype or rank: a view if it is contiguous, or else a copy."""
    return np.ravel(array).view(np.uint8).data


def _is_from_jax(value: object) -> bool:
    return (getattr(value, "__module__", None) or "").partition(".")[0] in ("jax", "jaxlib")


def _has_complete_repr(value: object) -> bool:
    """Whether a JAX object, such as a sharding or a mode, is fully described by its `repr`."""
    is_code = callable(value) and not isinstance(value, jax.sharding.Mesh)
    return not (is_code or isinstance(value, WrappedFun) or " at 0x" in repr(value))


class _JaxprHasher:
    def __init__(self) -> None:
        self.complete = True
        self._digests: dict[ClosedJaxpr | Jaxpr, str] = {}  # a function may be called many times

    def digest(self, traced: ClosedJaxpr | Jaxpr) -> str:
        if traced in self._digests:
            return self._digests[traced]
        jaxpr = traced.jaxpr if isinstance(traced, ClosedJaxpr) else traced
        numbers: dict[object, int] = {}

        def canonical(atom: Any) -> object:
            if isinstance(atom, Literal):
                return str(atom.aval), self._serialize(atom.val)
            return numbers.setdefault(atom, len(numbers))

        # JAX drops an unused constant when its tracer is freed, which a profiler can delay.
        used = set(map(id, itertools.chain(jaxpr.outvars, *(x.invars for x in jaxpr.eqns))))
        kept = [id(variable) in used for variable in jaxpr.constvars]
        consts = itertools.compress(getattr(traced, "consts", ()), kept)
        lines: list[object] = [self._serialize(list(consts))]
        variables = (*itertools.compress(jaxpr.constvars, kept), *jaxpr.invars)
        lines += [(canonical(x), str(x.aval)) for x in variables]
        for equation in jaxpr.eqns:
            atoms = (*equation.invars, *equation.outvars)
            lines.append(
                (self._serialize_primitive(equation), len(equation.invars), *map(canonical, atoms))
            )
        text = repr([*lines, *map(canonical, jaxpr.outvars)])
        return self._digests.setdefault(traced, hashlib.sha256(text.encode()).hexdigest())

    def _serialize_primitive(self, equation: JaxprEqn) -> str:
        name = equation.primitive.name
        params = {
            k: v for k, v in equation.params.items() if k not in _IGNORED_PARAMS.get(name, ())
        }
        if name == "call_hi_primitive" and _is_from_jax(params["_prim"]):
            params = {type(params["_prim"]).__qualname__: params["_prim"].params}
        return name + self._serialize(params)

    def _serialize(self, value: Any) -> str:
        if isinstance(value, str | int | float | complex | np.dtype | type | None):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self._serialize, value))})"
        if isinstance(value, Mapping):
            return self._serialize(sorted(value.items(), key=lambda item: str(item[0])))
        if isinstance(value, ClosedJaxpr | Jaxpr):
            return self.digest(value)
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            content = hashlib.sha256(bytes_of(pack_keys(value)))
            return f"{value.dtype}{value.shape}{content.hexdigest()}"
        if _is_from_jax(value) and isinstance(value, FunctionType) and not value.__closure__:
            return value.__qualname__
        if _is_from_jax(value) and _has_complete_repr(value):
            return repr(value)
        self.complete = False
        return type(value).__qualname__


def fingerprint(traced: ClosedJaxpr) -> Fingerprint:
    """Hash a jaxpr. Variable names, function names and source locations are ignored."""
    hasher = _JaxprHasher()
    return Fingerprint(hasher.digest(traced), hasher.complete)
