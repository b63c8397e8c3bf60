"""Lowers a jaxpr to a `Program`, the optimised IR that every target compiles."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr

from bwcro_jax.compiler.ir import INT32, DType, Region, Shape, Unsupported, Value
from bwcro_jax.compiler.passes.limits import check_limits
from bwcro_jax.compiler.passes.optimize import optimize
from bwcro_jax.compiler.rules import lower_jaxpr

_Type = tuple[Shape, DType]
_MAX_ARRAYS = 4000  # a GPU kernel's parameters may take 32 kB


class Signature(NamedTuple):
    """How a function of one trial is called on many, each of which is a lane.

    Its results, and the arguments flagged `per_trial`, are tiled: `[tiles, *shape, width]`, with
    lane i in column `i % width` of tile `i // width`. One more argument comes first: the `count` of
    lanes to run. Those are the first ones, or if the call is `packed`, the first in a second
    argument, the `[lanes]` `order`.

    On the native engine, the arguments at the positions `per_tile` are `[tiles, *shape]`, with one
    value for all the lanes of a tile. Such a call is not packed.

    The first results are written over the `donated` arguments. In a lane that does not run, those
    are unchanged if the call is packed, and any other result is undefined.
    """

    per_trial: tuple[bool, ...]
    donated: range = range(0)
    packed: bool = False
    per_tile: tuple[int, ...] = ()

    @property
    def leading(self) -> int:
        """How many arguments come before the function's own."""
        return 1 + self.packed

    def argument_types(self, own: Sequence[Any], tiles: int, width: int) -> list[_Type]:
        """Of a whole call, given those of the function's `own` arguments."""
        types: list[_Type] = [((), INT32), ((tiles * width,), INT32)][: self.leading]
        for place, (x, tiled) in enumerate(zip(own, self.per_trial, strict=True)):
            shape = (tiles, *x.shape) if tiled or place in self.per_tile else x.shape
            types.append(((*shape, width) if tiled else shape, x.dtype))
        return types


@dataclasses.dataclass(frozen=True)
class Program:
    """Optimised IR. Compiled code receives bare pointers, so every call must be validated first."""

    region: Region
    signature: Signature

    @property
    def constants(self) -> list[Value]:
        """Its constant arrays, which are passed after the arguments."""
        outputs = (op.outputs[0] for op in self.region.walk() if op.kind == "const")
        return [value for value in outputs if value.shape]

    @property
    def num_arrays(self) -> int:
        own = len(self.region.arguments) + len(self.constants) + len(self.region.results)
        return self.signature.leading + own

    def constant_arrays(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(value.op.attribute) for value in self.constants if value.op]

    def result_types(self, tiles: int, width: int) -> list[_Type]:
        return [((tiles, *value.shape, width), value.dtype) for value in self.region.results]

    def validate(self, arguments: Sequence[Any], tiles: int, width: int) -> None:
        """Check the shapes and dtypes of the leading arguments, and of the function's own."""
        expected = self.signature.argument_types(self.region.arguments, tiles, width)
        donated = [expected[self.signature.leading + place] for place in self.signature.donated]
        found = [(array.shape, array.dtype) for array in arguments]
        found += self.result_types(tiles, width)[: len(donated)]
        for given, wanted in zip(found, [*expected, *donated], strict=True):
            if given != wanted:
                raise ValueError(f"expected {wanted[1]}{[*wanted[0]]}, not {given[1]}{[*given[0]]}")


def lower(traced: ClosedJaxpr, signature: Signature) -> Program:
    """Lower and optimise the jaxpr of one trial. Raises `Unsupported` if it cannot be compiled."""
    region = lower_jaxpr(traced)
    optimize(region)
    check_limits(region)
    if (program := Program(region, signature)).num_arrays > _MAX_ARRAYS:
        raise Unsupported(f"more than {_MAX_ARRAYS:,} arguments, constant arrays and results")
    return program
