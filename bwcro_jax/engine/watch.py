"""Reads a function's jaxpr, to tell what it writes in a state and whether it uses an argument."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var, jaxpr_as_fun

from bwcro_jax.core import State

Extra = TypeVar("Extra")


def holds_nan(arrays: Iterable[Array]) -> Array:
    floats = (array for array in arrays if jnp.issubdtype(array.dtype, jnp.inexact))
    return functools.reduce(operator.or_, (jnp.isnan(x).any() for x in floats), jnp.array(False))


def _written(jaxpr: Jaxpr, results: int) -> list[Var | Literal]:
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
    """What `function` returns, and whether the new state holds a NaN if the old did not.

    It looks only at what was written, so that a NaN is noticed on the step that it appears.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(state)
    jaxpr, outputs = traced.jaxpr, len(traced.jaxpr.outvars)
    written = _written(jaxpr, len(jax.tree.leaves(shapes[0])))
    widened = ClosedJaxpr(jaxpr.replace(outvars=[*jaxpr.outvars, *written]), traced.consts)
    values = [jnp.asarray(value) for value in jaxpr_as_fun(widened)(*jax.tree.leaves(state))]
    state, extra = jax.tree.unflatten(jax.tree.structure(shapes), values[:outputs])
    return state, extra, holds_nan(values[outputs:])


def _used_inputs(jaxpr: Jaxpr, wanted: Iterable[bool]) -> list[bool]:
    used = set(map(id, itertools.compress(jaxpr.outvars, wanted)))
    for equation in reversed(jaxpr.eqns):
        outputs = [id(output) in used for output in equation.outvars]
        inputs = [any(outputs)] * len(equation.invars)
        if equation.primitive.name == "jit" and any(outputs):
            inputs = _used_inputs(equation.params["jaxpr"].jaxpr, outputs)
        used.update(map(id, itertools.compress(equation.invars, inputs)))
    return [id(given) in used for given in jaxpr.invars]


def depends_on(function: Callable[[Array], object], argument: Array) -> bool:
    """Whether anything that `function` returns may depend on its argument."""
    jaxpr = jax.make_jaxpr(function)(argument).jaxpr
    return _used_inputs(jaxpr, itertools.repeat(True))[0]
