"""Emits one element of an array, with all that is inlined into it."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence

from bwcro_jax.compiler.codegen.assembler import Assembler, Reg
from bwcro_jax.compiler.codegen.functions import FUNCTIONS
from bwcro_jax.compiler.codegen.memory import Buffer, Index, ravel_index
from bwcro_jax.compiler.ir import INT32, UINT32, Op, Shape, Value


class ElementEmitter:
    """Emits one element of an array: a load if it is `stored`, or else its inlined computation."""

    def __init__(self, asm: Assembler) -> None:
        self.asm = asm
        self.stored: dict[Value, Buffer | Reg] = {}

    def buffer(self, value: Value) -> Buffer:
        buffer = self.stored[value]
        assert isinstance(buffer, Buffer)
        return buffer

    def bind(self, values: Sequence[Value], buffers: Sequence[Buffer]) -> None:
        """Record that the buffers hold these values. A scalar is loaded at once."""
        for value, buffer in zip(values, buffers, strict=True):
            self.stored[value] = buffer if value.shape else buffer.load()

    def _key(self, value: Value, index: Index) -> tuple[object, ...]:
        return value, *(i if isinstance(i, int) else i.text for i in index)

    def _is_available(self, value: Value, index: Index) -> bool:
        is_inlined_map = value.kind == "map" and value not in self.stored
        return not is_inlined_map or self._key(value, index) in self.asm.cache

    def get(self, value: Value, index: Index = ()) -> Reg:
        """The element at an index. A scalar is the same at every index."""
        index = index if value.shape else ()
        if isinstance(stored := self.stored.get(value), Reg):
            return stored
        # Depth first, without recursion: a chain of elementwise operations can be very long.
        stack = [] if self._is_available(value, index) else [value]
        while stack:
            op = stack[-1].op
            assert op is not None
            if missing := [x for x in op.inputs if x.shape and not self._is_available(x, index)]:
                stack.append(missing[0])
            else:
                self._get_cached(stack.pop(), index)
        return self._get_cached(value, index)

    def _get_cached(self, value: Value, index: Index) -> Reg:
        return self.asm.cached(self._key(value, index), lambda: self._compute(value, index))

    def _compute(self, value: Value, index: Index) -> Reg:
        asm, op = self.asm, value.op
        if value in self.stored:
            return self.buffer(value).load(index)
        assert op is not None
        if op.kind in ("const", "empty"):
            return asm.const(0 if op.kind == "empty" else op.attribute, value.dtype)
        if op.kind == "iota":
            position = index[op.attribute]
            return asm.const(position, INT32) if isinstance(position, int) else position
        if op.kind == "map":
            outputs = asm.cached((op, *self._key(value, index)[1:]), lambda: self._apply(op, index))
            return outputs[op.outputs.index(value)]
        source = op.inputs[0]
        if op.kind == "take":
            return self.get(source, tuple(self.position(x, index) for x in op.inputs[1:]))
        if op.kind == "view":
            return self.get(source, tuple(_apply_stride(index, *stride) for stride in op.attribute))
        if source in self.stored:
            return dataclasses.replace(self.buffer(source), shape=value.shape).load(index)
        return self.get(source, self._reshape_index(index, value.shape, source.shape))

    def _apply(self, op: Op, index: Index) -> tuple[Reg, ...]:
        operands = [self.get(x, index) for x in op.inputs]
        function = FUNCTIONS[op.attribute]
        result = function.emit(*operands, *([op.outputs[0].dtype] if function.takes_dtype else []))
        return result if isinstance(result, tuple) else (result,)

    def position(self, value: Value, index: Index) -> int | Reg:
        """An element for use as an index, as a Python int if it is a constant."""
        element = self.get(value, index)
        return int(element.text) if element.text.isdigit() else element

    def _reshape_index(self, index: Index, new: Shape, old: Shape) -> Index:
        """Convert an index into the shape `new` to the same element's index into `old`."""
        found: list[int | Reg] = []
        for new_axes, old_axes in _reshape_groups(new, old):
            rest = ravel_index(self.asm, index[new_axes], new[new_axes])
            digits: list[int | Reg] = []
            for size in reversed(old[old_axes][1:]):
                if isinstance(rest, int):
                    rest, digit = divmod(rest, size)
                    digits.append(digit)
                else:
                    unsigned = rest.bitcast(UINT32)
                    digits.append((unsigned % size).bitcast(INT32))
                    rest = (unsigned / size).bitcast(INT32)
            found += [rest, *reversed(digits)][: len(old[old_axes])]
        return tuple(found)

    def cost(self, values: Iterable[Value]) -> int:
        """Estimate the instructions that it takes to compute one element of each value."""
        seen, stack, total = set[object](), list(values), 0
        while stack:
            value = stack.pop()
            if value in self.stored or value.op is None:
                total += bool(value.shape) and value not in seen
                seen.add(value)
            elif value.op not in seen:
                seen.add(value.op)
                stack += value.op.inputs
                total += FUNCTIONS[value.op.attribute].cost if value.kind == "map" else 0
                total += value.op.inputs[0].shape[0].bit_length() * 4 if value.kind == "take" else 0
        return total

    def gathers(self, values: Iterable[Value], axis: int) -> int:
        """How many of the loads behind these values are not adjacent along `axis`."""
        seen, stack, total = set[object](), [(value, axis) for value in values], 0
        while stack:
            value, axis = entry = stack.pop()
            if entry in seen or not value.shape:
                continue
            seen.add(entry)
            if value in self.stored or value.op is None or value.kind in ("take", "reshape"):
                total += math.prod(value.shape[axis + 1 :]) > 1
            elif value.kind == "view":
                followed = [(i, s.step) for i, s in enumerate(value.op.attribute) if s.axis == axis]
                stack += [(value.op.inputs[0], inner) for inner, _ in followed]
                total += any(step != 1 for _, step in followed)
            else:
                stack += [(x, axis) for x in value.op.inputs]
        return total


def _apply_stride(index: Index, axis: int | None, start: int, step: int) -> int | Reg:
    if axis is None:
        return start
    position = index[axis] * step if step != 1 else index[axis]
    return position + start if start else position


def _reshape_groups(new: Shape, old: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that span the same elements in both shapes."""
    i = j = 0
    while i < len(new) or j < len(old):
        stop_i, stop_j = min(i + 1, len(new)), min(j + 1, len(old))
        while (new_size := math.prod(new[i:stop_i])) != (old_size := math.prod(old[j:stop_j])):
            stop_i, stop_j = (stop_i + 1, stop_j) if new_size < old_size else (stop_i, stop_j + 1)
        yield slice(i, stop_i), slice(j, stop_j)
        i, j = stop_i, stop_j
