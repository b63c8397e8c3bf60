"""Rewrites of a jaxpr, and of each jaxpr inside it, that change no result."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

_LAPACK = {
    *("cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product"),
    *("lu", "ormqr", "qr", "schur", "svd", "triangular_solve", "tridiagonal"),
}


def _rewritten(
    traced: ClosedJaxpr,
    constant: Callable[[Any], Any] = lambda value: value,
    equation: Callable[[JaxprEqn], JaxprEqn] = lambda same: same,
) -> ClosedJaxpr:
    def atom(x: Any) -> Any:
        return Literal(constant(x.val), x.aval) if isinstance(x, Literal) else x

    def param(value: Any) -> Any:
        if isinstance(value, ClosedJaxpr | Jaxpr):
            return program(value)
        holds_programs = isinstance(value, tuple) and any(isinstance(x, ClosedJaxpr) for x in value)
        return getattr(value, "_make", tuple)(map(param, value)) if holds_programs else value

    def inside(old: JaxprEqn) -> JaxprEqn:
        params = {name: param(value) for name, value in old.params.items()}
        return equation(old.replace(invars=list(map(atom, old.invars)), params=params))

    @functools.cache  # a function that is called twice stays one function
    def program(old: Any) -> Any:
        jaxpr = old.jaxpr if isinstance(old, ClosedJaxpr) else old
        new = jaxpr.replace(
            eqns=list(map(inside, jaxpr.eqns)), outvars=list(map(atom, jaxpr.outvars))
        )
        consts = list(map(constant, getattr(old, "consts", ())))
        return ClosedJaxpr(new, consts) if consts or isinstance(old, ClosedJaxpr) else new

    return program(traced)


def with_own_constants(traced: ClosedJaxpr) -> ClosedJaxpr:
    """JAX leaves a NumPy constant in the user's memory, where it can be changed in place."""

    def copied(value: Any) -> Any:
        return np.array(value) if isinstance(value, np.ndarray) else value

    return _rewritten(traced, constant=copied)


def one_matrix_at_a_time(traced: ClosedJaxpr) -> ClosedJaxpr:
    """On a CPU, JAX 0.10 hands a batch of factorisations to its pool of threads, and waits for
    them on a thread of that pool. As many such calls as there are cores wait for ever."""

    def looped(old: JaxprEqn) -> JaxprEqn:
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

    return _rewritten(traced, equation=looped)
