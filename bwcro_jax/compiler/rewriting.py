"""Rewrites of jaxprs, and of their arguments, that change no result."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

Tree = TypeVar("Tree")

_LAPACK = {
    *("cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product"),
    *("lu", "ormqr", "qr", "schur", "svd", "triangular_solve", "tridiagonal"),
}


def is_key(array: object) -> bool:
    return jnp.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key)


def as_words(arrays: Tree) -> Tree:
    """The arrays, with each typed random key turned into its raw data."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, arrays)


def with_keys(arrays: Tree, like: object) -> Tree:
    """The arrays, with raw key data wrapped into a typed key wherever `like` has one."""

    def typed(array: Array, model: Any) -> Array:
        return jax.random.wrap_key_data(array, dtype=model.dtype) if is_key(model) else array

    return jax.tree.map(typed, arrays, like)


def _map_jaxpr(
    traced: ClosedJaxpr,
    constant: Callable[[Any], Any] = lambda value: value,
    equation: Callable[[JaxprEqn], JaxprEqn] = lambda same: same,
) -> ClosedJaxpr:
    """Apply the two functions to every constant and every equation, in nested jaxprs too."""

    def map_atom(x: Any) -> Any:
        return Literal(constant(x.val), x.aval) if isinstance(x, Literal) else x

    def map_param(value: Any) -> Any:
        if isinstance(value, ClosedJaxpr | Jaxpr):
            return map_jaxpr(value)
        holds_jaxprs = isinstance(value, tuple) and any(isinstance(x, ClosedJaxpr) for x in value)
        return getattr(value, "_make", tuple)(map(map_param, value)) if holds_jaxprs else value

    def map_equation(old: JaxprEqn) -> JaxprEqn:
        params = {name: map_param(value) for name, value in old.params.items()}
        return equation(old.replace(invars=list(map(map_atom, old.invars)), params=params))

    @functools.cache  # a function that is called twice stays one function
    def map_jaxpr(old: Any) -> Any:
        jaxpr = old.jaxpr if isinstance(old, ClosedJaxpr) else old
        new = jaxpr.replace(
            eqns=list(map(map_equation, jaxpr.eqns)), outvars=list(map(map_atom, jaxpr.outvars))
        )
        consts = list(map(constant, getattr(old, "consts", ())))
        return ClosedJaxpr(new, consts) if consts or isinstance(old, ClosedJaxpr) else new

    return map_jaxpr(traced)


def copy_constants(traced: ClosedJaxpr) -> ClosedJaxpr:
    """Copy NumPy constants, which JAX leaves in the user's memory, where they can be mutated."""

    def copy(value: Any) -> Any:
        return np.array(value) if isinstance(value, np.ndarray) else value

    return _map_jaxpr(traced, constant=copy)


def unbatch_lapack_calls(traced: ClosedJaxpr) -> ClosedJaxpr:
    """Replace each batched factorisation by a loop over its matrices, to avoid a deadlock.

    On a CPU, JAX 0.10 submits a batch to its thread pool and blocks a thread of the same pool
    on it. As many concurrent calls as there are cores therefore wait for ever.
    """

    def unbatch(old: JaxprEqn) -> JaxprEqn:
        avals: list[Any] = [x.aval for x in old.invars]
        if old.primitive.name not in _LAPACK or math.prod(batch := avals[0].shape[:-2]) < 2:
            return old

        def loop(*arrays: Array) -> object:
            stacks = [x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in arrays]
            results = lax.map(lambda one: old.primitive.bind(*one, **old.params), stacks)
            return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), results)

        shapes = (jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals)
        (call,) = jax.make_jaxpr(jax.jit(loop))(*shapes).eqns
        return call.replace(invars=old.invars, outvars=old.outvars)

    return _map_jaxpr(traced, equation=unbatch)
