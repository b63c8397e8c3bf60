"""Emits the code for one element of an array, and the loops over all of them."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator

from bwcro_jax.compiler.codegen.assembler import Assembler, Reg
from bwcro_jax.compiler.codegen.functions import FUNCTIONS
from bwcro_jax.compiler.codegen.memory import Buffer, Index, flattened
from bwcro_jax.compiler.ir import INT32, UINT32, Op, Shape, Value

# A loop is written out while that takes at most this many instructions.
_UNROLLED_COST = 120


class Elements:
    """`stored` holds each array that is in memory, and each scalar. The rest are computed here."""

    def __init__(self, asm: Assembler) -> None:
        self.asm = asm
        self.stored: dict[Value, Buffer | Reg] = {}

    def buffer(self, value: Value) -> Buffer:
        buffer = self.stored[value]
        assert isinstance(buffer, Buffer)
        return buffer

    def _key(self, value: Value, index: Index) -> tuple[object, ...]:
        return value, *(i if isinstance(i, int) else i.text for i in index)

    def _ready(self, value: Value, index: Index) -> bool:
        return (
            value in self.stored
            or value.kind != "map"
            or bool(self.asm.known(self._key(value, index)))
        )

    def get(self, value: Value, index: Index = ()) -> Reg:
        """The element at an index. A scalar is the same at every index."""
        index = index if value.shape else ()
        if isinstance(stored := self.stored.get(value), Reg):
            return stored
        # Depth first, without recursion: a chain of elementwise operations can be very long.
        waiting = [] if self._ready(value, index) else [value]
        while waiting:
            op = waiting[-1].op
            assert op is not None
            if missing := [x for x in op.inputs if x.shape and not self._ready(x, index)]:
                waiting.append(missing[0])
            else:
                self._remembered(waiting.pop(), index)
        return self._remembered(value, index)

    def _remembered(self, value: Value, index: Index) -> Reg:
        return self.asm.once(self._key(value, index), lambda: self._computed(value, index))

    def _computed(self, value: Value, index: Index) -> Reg:
        asm, op = self.asm, value.op
        if value in self.stored:
            return self.buffer(value).load(index)
        assert op is not None
        if op.kind in ("const", "empty"):
            return asm.const(0 if op.kind == "empty" else op.attribute, value.dtype)
        if op.kind == "iota":
            return self._register(index[op.attribute])
        if op.kind == "map":
            outputs = asm.once((op, *self._key(value, index)[1:]), lambda: self._mapped(op, index))
            return outputs[op.outputs.index(value)]
        source = op.inputs[0]
        if op.kind == "take":
            return self.get(source, tuple(self.position(x, index) for x in op.inputs[1:]))
        if op.kind == "view":
            return self.get(source, tuple(_along(index, *stride) for stride in op.attribute))
        if source in self.stored:
            return dataclasses.replace(self.buffer(source), shape=value.shape).load(index)
        return self.get(source, self._reshaped(index, value.shape, source.shape))

    def _mapped(self, op: Op, index: Index) -> tuple[Reg, ...]:
        operands = [self.get(x, index) for x in op.inputs]
        function = FUNCTIONS[op.attribute]
        result = function.emit(*operands, *([op.outputs[0].dtype] if function.takes_dtype else []))
        return result if isinstance(result, tuple) else (result,)

    def position(self, value: Value, index: Index) -> int | Reg:
        """An element that is used as an index."""
        element = self.get(value, index)
        return int(element.text) if element.text.isdigit() else element

    def _register(self, position: int | Reg) -> Reg:
        return self.asm.const(position, INT32) if isinstance(position, int) else position

    def _reshaped(self, index: Index, new: Shape, old: Shape) -> Index:
        found: list[int | Reg] = []
        for new_axes, old_axes in _groups(new, old):
            rest = flattened(self.asm, index[new_axes], new[new_axes])
            digits: list[int | Reg] = []
            for size in reversed(old[old_axes][1:]):
                if isinstance(rest, int):
                    rest, digit = divmod(rest, size)
                    digits.append(digit)
                else:
                    unsigned = rest.bits_as(UINT32)
                    digits.append((unsigned % size).bits_as(INT32))
                    rest = (unsigned / size).bits_as(INT32)
            found += [rest, *reversed(digits)][: len(old[old_axes])]
        return tuple(found)

    def cost(self, values: Iterable[Value]) -> int:
        """About how many instructions one element of each of these takes."""
        seen, waiting, total = set[object](), list(values), 0
        while waiting:
            value = waiting.pop()
            if value in self.stored or value.op is None:
                total += bool(value.shape) and value not in seen
                seen.add(value)
            elif value.op not in seen:
                seen.add(value.op)
                waiting += value.op.inputs
                total += FUNCTIONS[value.op.attribute].cost if value.kind == "map" else 0
                total += value.op.inputs[0].shape[0].bit_length() * 4 if value.kind == "take" else 0
        return total

    def nest(
        self, shape: Shape, cost: int, body: Callable[[Index], None], outer: Index = ()
    ) -> None:
        """Run `body` on each index of a shape, in row-major order."""
        if not shape:
            body(outer)
        elif math.prod(shape) * max(cost, 4) <= _UNROLLED_COST or shape[0] == 1:
            for position in range(shape[0]):
                self.nest(shape[1:], cost, body, (*outer, position))
        else:
            self.asm.count(shape[0], 1, lambda i: self.nest(shape[1:], cost, body, (*outer, i)))


def _along(index: Index, axis: int | None, start: int, step: int) -> int | Reg:
    if axis is None:
        return start
    position = index[axis] * step if step != 1 else index[axis]
    return position + start if start else position


def _groups(new: Shape, old: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    i = j = 0
    while i < len(new) or j < len(old):
        stop_i, stop_j = min(i + 1, len(new)), min(j + 1, len(old))
        while (ours := math.prod(new[i:stop_i])) != (theirs := math.prod(old[j:stop_j])):
            stop_i, stop_j = (stop_i + 1, stop_j) if ours < theirs else (stop_i, stop_j + 1)
        yield slice(i, stop_i), slice(j, stop_j)
        i, j = stop_i, stop_j
