"""Steers XLA's CPU backend, whose defaults suit large arrays and not a short, hot loop body.

Two things are decided here. Neither changes what is computed.

- Which values are stored. Left alone, XLA recomputes a shared value, such as the chosen arm,
  inside every loop that reads it, and once per row where it is broadcast.
- Whether a whole time loop is compiled to one native function. Otherwise XLA's runtime dispatches
  every small loop of every step on its own, at about half a microsecond each.
"""

import enum
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Literal, jaxprs_in_params

from bwcro_jax.engine.lanes.registry import ELEMENTWISE, open_jaxpr, shape_of

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": ",".join(
        [
            "cpu-parallel-task-assigner",  # each host thread already runs a batch of its own
            "cse_barrier_expander",  # it would remove the barriers before fusion sees them
            "small-while-loop-hoisting",  # it fails on a loop that holds a barrier
        ]
    ),
}

_VIEWS = frozenset("broadcast_in_dim reshape squeeze slice transpose iota".split())
_CHEAPER_THAN_A_LOAD = frozenset("eq ne lt le gt ge not convert_element_type real imag".split())
# A loop that reads through one of these is not vectorised.
_ALWAYS_STORED = frozenset({"concatenate", "stack", "complex", "gather"})
_FUSIBLE = _VIEWS | ELEMENTWISE | _ALWAYS_STORED | {"bitcast_convert_type", "dynamic_slice"}
# XLA cannot put a library call, a sort or a scatter inside a native function.
_NATIVE = _FUSIBLE | frozenset(
    """cond scan while jit dynamic_update_slice reduce_or reduce_and unstack split rev
    pad random_wrap random_unwrap xla_metadata_value""".split()
)


class Target(enum.Enum):
    """How a batch's program is run."""

    NATIVE = "one function on a CPU"
    DISPATCHED = "one call per loop on a CPU"
    ACCELERATOR = "as XLA sees fit"


def compiler_options(platform: str, *, unrolled: bool = False) -> dict[str, Any] | None:
    """Unrolling a native function doubles its compile time, and slows a large one."""
    if platform != "cpu":
        return None
    return _CPU_OPTIONS if unrolled else _CPU_OPTIONS | {"xla_backend_optimization_level": 1}


def _primitives(jaxpr: Any) -> Iterator[str]:
    for eqn in open_jaxpr(jaxpr).eqns:
        yield eqn.primitive.name
        for inner in jaxprs_in_params(eqn.params):
            yield from _primitives(inner)


def can_be_native(jaxpr: Any) -> bool:
    return _NATIVE.issuperset(_primitives(jaxpr))


def _tagged_call(function: Callable[..., Any], tags: dict[str, str], *args: Any) -> Any:
    results, structure = jax.tree.flatten(jax.jit(function)(*args))
    # Tagging one result tags the call that produced it.
    results[0] = set_xla_metadata(results[0], inlineable="false", **tags)
    return jax.tree.unflatten(structure, results)


def call_natively(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` as one native function.

    XLA aborts if optimising leaves one of its arguments unused. The inner call uses them all.
    """
    inner = functools.partial(_tagged_call, function, {})
    return _tagged_call(inner, {"xla_cpu_small_call": "true"}, *args)


@jax.jit
def _same(value: Array) -> Array:
    return lax.mul(value, lax.full_like(value, 1)) if value.dtype != bool else value & True


def store(value: Array, target: Target) -> Array:
    """Have `value` computed once, into memory."""
    if target is Target.NATIVE:  # which has no barrier, but cannot fuse across a call either
        return set_xla_metadata(_same(value), inlineable="false")
    return lax.optimization_barrier(value) if target is Target.DISPATCHED else value


def _size(variable: Any) -> int:
    return math.prod(shape_of(variable))


def _shared_values(jaxpr: Any) -> set[Any]:
    """The values that XLA would otherwise compute more than once."""
    # Each value maps to the loops that would compute it, and whether any would do so repeatedly.
    readers: dict[Any, set[Any]] = {v: {v} for v in jaxpr.outvars if not isinstance(v, Literal)}
    repeated: set[Any] = set()
    shared = set()
    for eqn in reversed(jaxpr.eqns):
        name, result = eqn.primitive.name, next(iter(eqn.outvars), None)
        inputs = [v for v in eqn.invars if not isinstance(v, Literal)]
        loops, repeats = readers.get(result, set()), result in repeated
        if name not in _FUSIBLE:
            loops, repeats = {eqn}, False
        elif name in _ALWAYS_STORED or (
            name not in _VIEWS | _CHEAPER_THAN_A_LOAD and (len(loops) > 1 or repeats)
        ):
            loops, repeats = {result}, False
            if _size(result) > 1:
                shared.add(result)
        for variable in inputs:
            readers.setdefault(variable, set()).update(loops)
            if repeats or (name == "broadcast_in_dim" and _size(result) > _size(variable)):
                repeated.add(variable)
    return shared


def _disguised(value: Array, zero: Array) -> Array:
    """The same value, in a form that LLVM cannot recognise as a load.

    Otherwise it compiles `x = where(hit, new, x)` to a masked store, which on AMD's AVX2 cores
    makes a whole step three times slower.
    """
    if value.dtype not in (np.float32, np.int32, np.uint32, np.float64, np.int64):
        return value
    return lax.sub(value, lax.broadcast(zero.astype(value.dtype), value.shape))


def without_recomputation(
    function: Callable[..., Any], target: Target, zero: Array | None, *args: Any
) -> Any:
    """`function(*args)`, with each value that several loops read stored once.

    `zero` is a 0 that the compiler cannot know to be one.
    """
    if target is Target.ACCELERATOR:
        return function(*args)
    traced, outputs = jax.make_jaxpr(function, return_shape=True)(*args)
    jaxpr = open_jaxpr(traced)
    shared, arguments = _shared_values(jaxpr), {*jaxpr.invars, *jaxpr.constvars}
    values = dict(zip(jaxpr.constvars, traced.consts, strict=True))
    values.update(zip(jaxpr.invars, jax.tree.leaves(args), strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for eqn in jaxpr.eqns:
        operands = list(map(read, eqn.invars))
        if eqn.primitive.name == "select_n" and zero is not None:
            for position, atom in enumerate(eqn.invars[1:], start=1):
                if not isinstance(atom, Literal) and atom in arguments:
                    operands[position] = _disguised(operands[position], zero)
        results = eqn.primitive.bind(*operands, **eqn.params)
        results = results if eqn.primitive.multiple_results else [results]
        for variable, result in zip(eqn.outvars, results, strict=True):
            values[variable] = store(result, target) if variable in shared else result
    return jax.tree.unflatten(jax.tree.structure(outputs), map(read, jaxpr.outvars))
