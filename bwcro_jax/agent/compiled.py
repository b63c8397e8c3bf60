"""Compiles one call of `stepping` for NumPy arrays that stay in place.

A jitted call costs more in dispatch than most policies do in arithmetic. Native code is called
directly, reads the arrays where they are, and writes only those that the policy changes.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun

from bwcro_jax import compiler
from bwcro_jax.agent.changes import Change
from bwcro_jax.agent.stepping import Memory, Situation
from bwcro_jax.engine.batching import Traced
from bwcro_jax.engine.job import Precision, numerics

Function = Callable[[Situation, Memory, Any], tuple[Memory, Array]]

_PROGRAMS_KEPT = 256


class Native(NamedTuple):
    """Machine code that gives the memory's arrays at the `changed` places, then the integers."""

    kernel: compiler.CpuKernel
    changed: list[int]


class Program:
    """A function traced for one shape of arguments, which all such agents share."""

    def __init__(self, function: Function, like: Sequence[object], precision: Precision) -> None:
        self.precision, self._fixed = precision, len(jax.tree.leaves(like[0]))
        with numerics(precision):
            self.traced = Traced(function, *like)

    @functools.cached_property
    def native(self) -> Native | compiler.Unsupported:
        """Its machine code, or why it has none."""
        with numerics(self.precision):
            lowered = self.traced.program
        if isinstance(lowered, compiler.Unsupported):
            return lowered
        old, (*new, numbers) = lowered.region.arguments[self._fixed :], lowered.region.results
        changed = [place for place, value in enumerate(new) if value is not old[place]]
        region = dataclasses.replace(lowered.region, results=[*(new[x] for x in changed), numbers])
        return Native(compiler.CpuKernel(dataclasses.replace(lowered, region=region), 1), changed)

    @functools.cached_property
    def jitted(self) -> Callable[..., Sequence[Array]]:
        return jax.jit(jaxpr_as_fun(self.traced.jaxpr))


@functools.lru_cache(_PROGRAMS_KEPT)
def _program(
    function: Function,
    structure: jax.tree_util.PyTreeDef,
    shapes: tuple[jax.ShapeDtypeStruct, ...],
    precision: Precision,
) -> Program:
    return Program(function, jax.tree.unflatten(structure, shapes), precision)


def program_for(function: Function, like: Sequence[object], precision: Precision) -> Program:
    leaves, structure = jax.tree.flatten(like)
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    return _program(function, structure, shapes, precision)


class Call:
    """A program on one agent's arrays. `run` alters nothing: `changes` keep what it found."""

    def __init__(
        self,
        program: Program,
        engine: str,
        situation: Situation,
        memory: Sequence[np.ndarray],
        given: object,
    ) -> None:
        fixed, varying = jax.tree.leaves(situation), [*memory, *jax.tree.leaves(given)]
        native = None if engine == "xla" else program.native
        if isinstance(native, compiler.Unsupported):
            raise native
        old = list(memory) if native is None else [memory[x] for x in native.changed]
        new = list(map(np.zeros_like, old))
        self.changes: list[Change] = [
            (operator.setitem, kept, ..., found) for kept, found in zip(old, new, strict=True)
        ]
        self._numbers = np.zeros(list[Any](program.traced.jaxpr.out_avals)[-1].shape, np.int32)
        results = [*new, self._numbers]
        if native is None:
            self._fill = _on_xla(program, fixed, varying, results)
        else:
            self._fill = native.kernel.bound([*fixed, *varying], [x[..., None] for x in results])

    def run(self) -> list[int]:
        self._fill()
        return self._numbers.tolist()


def _on_xla(
    program: Program,
    fixed: Sequence[np.ndarray],
    varying: Sequence[np.ndarray],
    results: Sequence[np.ndarray],
) -> Callable[[], None]:
    with numerics(program.precision):
        resident = jax.device_put(fixed)

    def fill() -> None:
        with numerics(program.precision):
            for result, value in zip(results, program.jitted(*resident, *varying), strict=True):
                result[...] = value

    return fill
