"""The compiler's small language: arrays of fixed shape, and eleven operations on them.

    const    an array that is known in advance, `attribute`
    empty    an array whose elements will all be put
    iota     each element's position along the axis `attribute`
    view     out[i] = x[an affine function of i]; `attribute` has a `Stride` for each axis of x
    reshape  the same elements, in row-major order
    map      the scalar function named `attribute`, elementwise; an input may be a scalar
    take     out[i] = x[i0[i], i1[i], ...], for inputs (x, i0, i1, ...) that are in range
    put      x with x[i0[i], ...] set from new[i], for inputs (x, new, i0, ...). A region combines
             old and new. An index past one of the axes in `attribute` drops its element
    fold     a region accumulates the inputs (*starts, *items) over the items' last axes, in order
    cond     the results of the region that its input selects
    while    regions (test, body) over the values that start as its inputs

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
MOST_ELEMENTS = 2**31 - 1  # an index is an int32


class Unsupported(Exception):
    """A program that the compiler has no rule for. `where` is the line that it came from."""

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
    """An array of one trial. `op` is None for a region's argument."""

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
    arguments: list[Value]
    ops: list["Op"] = dataclasses.field(default_factory=list)
    results: list[Value] = dataclasses.field(default_factory=list)

    def nested(self) -> Iterator["Region"]:
        """This region, and all those inside it."""
        yield self
        for op in self.ops:
            for region in op.regions:
                yield from region.nested()

    def substitute(self, replacements: dict[Value, Value]) -> None:
        for region in self.nested():
            region.results = [replacements.get(value, value) for value in region.results]
            for op in region.ops:
                op.inputs = [replacements.get(value, value) for value in op.inputs]

    def captures(self) -> set[Value]:
        """The values that it uses and does not define."""
        used, defined = set(self.results), set(self.arguments)
        for op in self.ops:
            used |= op.needs()
            defined.update(op.outputs)
        return used - defined


@dataclasses.dataclass(eq=False, slots=True)
class Op:
    kind: str
    inputs: list[Value]
    outputs: list[Value]
    attribute: Any = None
    regions: tuple[Region, ...] = ()

    def needs(self) -> set[Value]:
        """Its inputs, and what its regions capture."""
        return set(self.inputs).union(*(region.captures() for region in self.regions))
