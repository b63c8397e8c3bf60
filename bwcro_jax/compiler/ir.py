"""The compiler's IR: arrays of static shape in SSA form, and eleven operations on them.

    const    the constant array `attribute`
    empty    an uninitialised array, all of whose elements a `put` will write
    iota     each element's position along the axis `attribute`
    view     out[i] = x[an affine function of i]; `attribute` has a `Stride` for each axis of x
    reshape  the same elements, in row-major order
    map      the scalar function named `attribute`, elementwise; an input may be a scalar
    take     a gather: out[i] = x[i0[i], i1[i], ...], for in-bounds inputs (x, i0, i1, ...)
    put      a scatter: x with x[i0[i], ...] = new[i], for inputs (x, new, i0, ...). A region
             combines old and new. An update out of bounds on an axis in `attribute` is dropped
    fold     a reduction: a region accumulates inputs (*inits, *items) in order over the last axes.
             If `attribute` names the monoid that it applies, item i of the very last axis joins
             the partial total i mod `PARTIAL_TOTALS`, and those are then merged by halves
    cond     the results of the region that its input selects
    while    regions (test, body) over loop-carried values, which start as its inputs

A region may use any value that was defined before it. Every operation is pure and cannot fail.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
DType = np.dtype[Any]

BOOL, INT32, INT64, UINT32, UINT64, FLOAT32, FLOAT64 = map(
    np.dtype, ("bool", "int32", "int64", "uint32", "uint64", "float32", "float64")
)
MAX_ELEMENTS = 2**31 - 1  # an index is an int32
PARTIAL_TOTALS = 16  # on every target, so that a sum is rounded alike however it is vectorised


class Unsupported(Exception):
    """The program cannot be compiled. `where` is the source line responsible, if known."""

    def __init__(self, what: str, where: str = "") -> None:
        super().__init__(what, where)
        self.what, self.where = what, where

    def __str__(self) -> str:
        return f"{self.what} at {self.where}" if self.where else self.what


class Stride(NamedTuple):
    """A position along one axis: `start + step · i[axis]`, or `start` if `axis` is None."""

    axis: int | None
    start: int = 0
    step: int = 1


@dataclasses.dataclass(eq=False, slots=True)
class Value:
    """An array that belongs to one trial. `op` defines it, and is None for a region's argument."""

    shape: Shape
    dtype: DType
    op: "Op | None" = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> str:
        return self.op.kind if self.op else "argument"


@dataclasses.dataclass(eq=False, slots=True)
class Region:
    """A sequence of operations with arguments and results, as in MLIR."""

    arguments: list[Value]
    ops: list["Op"] = dataclasses.field(default_factory=list)
    results: list[Value] = dataclasses.field(default_factory=list)

    def nested(self) -> Iterator["Region"]:
        """This region, and all those inside it."""
        yield self
        for op in self.ops:
            for region in op.regions:
                yield from region.nested()

    def walk(self) -> Iterator["Op"]:
        """Every operation at any depth, each after those that define its inputs."""
        return (op for region in self.nested() for op in region.ops)

    def substitute(self, replacements: dict[Value, Value]) -> None:
        for region in self.nested():
            region.results = [replacements.get(value, value) for value in region.results]
            for op in region.ops:
                op.inputs = [replacements.get(value, value) for value in op.inputs]

    def captures(self) -> set[Value]:
        """Its free variables: the values that it uses and does not define."""
        used, defined = set(self.results), set(self.arguments)
        for op in self.ops:
            used |= op.uses()
            defined.update(op.outputs)
        return used - defined


@dataclasses.dataclass(eq=False, slots=True)
class Op:
    kind: str
    inputs: list[Value]
    outputs: list[Value]
    attribute: Any = None
    regions: tuple[Region, ...] = ()

    def uses(self) -> set[Value]:
        """Its inputs, and what its regions capture."""
        return set(self.inputs).union(*(region.captures() for region in self.regions))
