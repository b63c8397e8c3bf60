"""Emits loop nests: unrolled, tiled for registers, or vectorised along one axis."""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence

from bwcro_jax.compiler.codegen.assembler import Assembler, Reg
from bwcro_jax.compiler.codegen.memory import Index
from bwcro_jax.compiler.ir import PARTIAL_TOTALS, Shape

VECTOR = PARTIAL_TOTALS  # elements, which LLVM splits among as many registers as they need
_MAX_UNROLLED_COST = 120  # instructions in a fully unrolled loop

_Run = Sequence[int | Reg]


def for_each(
    asm: Assembler,
    shape: Shape,
    cost: int,
    body: Callable[[Index], None],
    vector_axis: int | None = None,
    outer: Index = (),
) -> None:
    """Run `body` at each index in row-major order, unrolled if its `cost` is low."""
    rest = shape[len(outer) :]

    def inner(position: int | Reg) -> None:
        for_each(asm, shape, cost, body, vector_axis, (*outer, position))

    if not rest:
        body(outer)
    elif len(outer) == vector_axis:
        _for_runs(asm, rest[0], 1, VECTOR, False, lambda run: inner(run[0]))
    elif math.prod(rest) * max(cost, 4) <= _MAX_UNROLLED_COST or rest[0] == 1:
        for position in range(rest[0]):
            inner(position)
    else:
        asm.for_range(rest[0], 1, inner)


def for_tiles(
    asm: Assembler,
    shape: Shape,
    most: int,
    body: Callable[[Sequence[Index]], None],
    vector_axis: int | None = None,
    may_repeat: bool = False,
) -> None:
    """Run `body` on tiles of at `most` so many indices, which together cover the shape."""
    # LLVM keeps a vector in registers across a loop only if its width is a power of two.
    widest = [min(VECTOR, 1 << size.bit_length() - 1) for size in shape]
    lanes = [widest[axis] if axis == vector_axis else 1 for axis in range(len(shape))]
    tile = _tile_shape([size / each for size, each in zip(shape, lanes, strict=True)], most)

    def along(runs: tuple[_Run, ...]) -> None:
        if (axis := len(runs)) == len(shape):
            return body(list(itertools.product(*runs)))
        options = shape[axis], tile[axis], lanes[axis], may_repeat
        _for_runs(asm, *options, lambda run: along((*runs, run)))

    along(())


def _for_runs(
    asm: Assembler,
    size: int,
    length: int,
    lanes: int,
    may_repeat: bool,
    body: Callable[[_Run], None],
) -> None:
    """Cover `range(size)` with runs of `length` positions, each a ramp if it has several `lanes`.

    Nothing needs a mask: the last run overlaps the one before, if the body `may_repeat` a position.
    Otherwise what is left over gets a shorter run, and then a narrower vector.
    """

    def run(first: int | Reg, length: int, lanes: int) -> None:
        starts = [first + n * lanes if n else first for n in range(length)]
        with asm.at_width(lanes) if lanes > 1 else contextlib.nullcontext():
            body([asm.ramp() + start for start in starts] if lanes > 1 else starts)

    runs, rest = divmod(size, step := length * lanes)
    if may_repeat and rest:
        return asm.for_range(size, step, lambda i: run(i.call("smin", size - step), length, lanes))
    if runs == 1:
        run(0, length, lanes)
    elif runs:
        asm.for_range(size - rest, step, lambda first: run(first, length, lanes))
    if rest >= lanes:
        run(size - rest, rest // lanes, lanes)
    if rest % lanes:
        run(size - rest % lanes, 1, rest % lanes)


def _tile_shape(shape: Sequence[float], most: int) -> Shape:
    """The tile that takes the fewest loads, over the last axis and the longest of the others."""
    longest = max(reversed(range(len(shape) - 1)), key=shape.__getitem__, default=None)
    sizes = 1 if longest is None else shape[longest], math.prod(shape[-1:])

    def fits(tile: Shape) -> bool:
        """An operand for each column stays in a register, for all the rows."""
        rows, columns = tile
        return rows * columns + (columns - 1) * (rows > 1) <= max(most, 1)

    def loads(tile: Shape) -> tuple[float, int]:
        """A column's count twice: its operand is usually the larger array."""
        counts = [-(-size // part) for size, part in zip(sizes, tile, strict=True)]
        ragged = sum(size % part > 0 for size, part in zip(sizes, tile, strict=True))
        return math.prod(counts) * (tile[0] + 2 * tile[1] + 2), ragged

    options = itertools.product(*(range(1, min(int(size), 8) + 1) for size in sizes))
    rows, columns = min(filter(fits, options), key=loads)
    return (*(rows if axis == longest else 1 for axis in range(len(shape) - 1)), columns)
