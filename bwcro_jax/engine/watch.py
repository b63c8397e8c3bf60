"""Notices a NaN on the step that it enters a state, by looking only at what that step wrote."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, Var, jaxpr_as_fun

from bwcro_jax.core import State

Extra = TypeVar("Extra")


def holds_nan(arrays: Iterable[Array]) -> Array:
    floats = (array for array in arrays if jnp.issubdtype(array.dtype, jnp.inexact))
    return functools.reduce(operator.or_, (jnp.isnan(x).any() for x in floats), jnp.array(False))


def _written(jaxpr: Jaxpr, results: int) -> list[Var]:
    """Values that cover all that is new in the first `results` outputs."""
    makers = {output: equation for equation in jaxpr.eqns for output in equation.outvars}
    written = []
    for value in jaxpr.outvars[:results]:
        # Setting one arm's entry should not cost a look at every arm.
        while isinstance(value, Var) and value in makers:
            if makers[value].primitive.name != "scatter" or makers[value].params["update_jaxpr"]:
                break
            value, _, update = makers[value].invars
            written.append(update)
        if not any(value is given for given in jaxpr.invars):
            written.append(value)
    return written


def watched(
    function: Callable[[State], tuple[State, Extra]], state: State
) -> tuple[State, Extra, Array]:
    """What `function` returns, and whether the new state holds a NaN if the old did not."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(state)
    jaxpr, outputs = traced.jaxpr, len(traced.jaxpr.outvars)
    written = _written(jaxpr, len(jax.tree.leaves(shapes[0])))
    widened = ClosedJaxpr(jaxpr.replace(outvars=[*jaxpr.outvars, *written]), traced.consts)
    values = [jnp.asarray(value) for value in jaxpr_as_fun(widened)(*jax.tree.leaves(state))]
    state, extra = jax.tree.unflatten(jax.tree.structure(shapes), values[:outputs])
    return state, extra, holds_nan(values[outputs:])
