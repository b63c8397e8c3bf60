"""Arrays in memory. Each element of a varying array is a vector, with a lane for each trial."""

import collections
import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from bwcro_jax.compiler.codegen.assembler import Assembler, Reg, scalar_type
from bwcro_jax.compiler.ir import BOOL, INT32, INT64, UINT32, DType, Shape

Index = tuple[int | Reg, ...]

_BYTE = np.dtype("u1")
_ALIGNMENT = 64
# Small arrays go on the stack, where LLVM can keep them in registers. The rest go in the scratch
# area, so a thread's stack holds at most _STACK_BYTES of arrays whatever the program.
_STACK_BYTES = 2**16
_SMALL_ELEMENTS = 30
# Up to this many candidates, comparing a lane's index with each beats a hardware gather.
_MOST_SELECTS = 24
_MOST_IN_REGISTERS = 4


def flattened(asm: Assembler, index: Index, shape: Shape, dtype: DType = INT32) -> int | Reg:
    """The row-major position of an index."""
    constant, total, stride = 0, None, math.prod(shape)
    for position, size in zip(index, shape, strict=True):
        stride //= size
        if isinstance(position, int):
            constant += position * stride
            continue
        term = position.cast("sext", dtype)
        term = _exactly("mul", term, term.like(stride)) if stride != 1 else term
        total = term if total is None else _exactly("add", total, term)
    if total is None:
        return constant
    return _exactly("add", total, total.like(constant)) if constant else total


def _exactly(name: str, left: Reg, right: Reg) -> Reg:
    """Index arithmetic, which is promised not to overflow."""
    return left.asm.binary(f"{name} nuw nsw", left, right)


@dataclasses.dataclass(frozen=True)
class Buffer:
    """An array whose elements are `stride` scalars apart. Only `put` checks its index."""

    asm: Assembler
    pointer: str
    shape: Shape
    dtype: DType
    varying: bool
    stride: int | Reg
    in_bytes: bool = True  # of bools; a bit for each lane cannot be addressed

    @property
    def _stored(self) -> DType:
        return _BYTE if self.dtype == BOOL and self.in_bytes else self.dtype

    @property
    def _takes_masks(self) -> bool:
        """A masked store saves a load and a blend, but keeps its array out of registers."""
        large = math.prod(self.shape) > _MOST_IN_REGISTERS
        return self.asm.avx512 and self.varying and large and self.dtype.itemsize >= 4

    def _address(self, offset: int | Reg) -> str:
        asm, scalar = self.asm, scalar_type(self._stored)
        if isinstance(offset, int) and not offset:
            return f"ptr {self.pointer}"
        offset = asm.const(offset, INT64) if isinstance(offset, int) else offset
        if not offset.varying or isinstance(self.stride, Reg):
            offset = offset.cast("sext", INT64)
        if isinstance(self.stride, Reg) or self.stride != 1:
            offset = _exactly("mul", offset, offset.like(self.stride))
        if offset.varying and self.varying:
            lanes = ", ".join(f"{scalar_type(offset.dtype)} {lane}" for lane in range(asm.width))
            offset = _exactly("add", offset, Reg(asm, f"<{lanes}>", offset.dtype, True))
        instruction = f"getelementptr inbounds {scalar}, ptr {self.pointer}, {offset}"
        kind = f"<{asm.width} x ptr>" if offset.varying else "ptr"
        return f"{kind} {asm.once(instruction, lambda: asm.assign(instruction))}"

    def _offset(self, index: Index) -> int | Reg:
        wide = math.prod(self.shape) * self.asm.width >= 2**31
        return flattened(self.asm, index, self.shape, INT64 if wide else INT32)

    def _candidates(self, index: Index) -> list[tuple[Reg, Index]] | None:
        """The places that lanes may mean, each with its lanes, if there are few enough to try."""
        small = self.asm.width == 1 and math.prod(self.shape) <= _SMALL_ELEMENTS // 2
        axes = {
            axis: position
            for axis, position in enumerate(index)
            if isinstance(position, Reg)
            and (position.varying or (small and position not in self.asm.counters))
        }
        if not axes or math.prod(self.shape[axis] for axis in axes) > _MOST_SELECTS:
            return None
        candidates = []
        for place in np.ndindex(*(self.shape[axis] for axis in axes)):
            fixed = dict(zip(axes, map(int, place), strict=True))
            first, *others = (axes[axis].eq(position) for axis, position in fixed.items())
            for other in others:
                first = first & other
            candidates.append((first, tuple(fixed.get(a, i) for a, i in enumerate(index))))
        return candidates

    def _read(self, offset: int | Reg) -> Reg:
        asm, stored = self.asm, self._stored
        if isinstance(offset, Reg) and offset.varying:
            kind, every = asm.type(stored, True), asm.spread(asm.const(True, BOOL))
            name = f"llvm.masked.gather.{asm.suffix(stored, True)}.v{asm.width}p0"
            operands = self._address(offset), f"i32 {stored.itemsize}", str(every), f"{kind} poison"
            loaded = Reg(asm, asm.assign(asm.call(name, kind, *operands)), stored, True)
        else:
            kind = asm.type(stored, self.varying)
            instruction = f"load {kind}, {self._address(offset)}, align {stored.itemsize}"
            loaded = Reg(asm, asm.assign(instruction), stored, self.varying)
        return loaded.ne(0) if stored != self.dtype else loaded

    def _write(self, offset: int | Reg, value: Reg, mask: Reg | None) -> None:
        asm, stored = self.asm, self._stored
        scattered = isinstance(offset, Reg) and offset.varying
        if mask is not None and not scattered and self._takes_masks:
            name = f"llvm.masked.store.{asm.suffix(stored, True)}.p0"
            new = asm.spread(value).cast("zext", stored)
            operands = (
                str(new),
                self._address(offset),
                f"i32 {stored.itemsize}",
                str(asm.spread(mask)),
            )
            asm.lines.append(asm.call(name, "void", *operands))
            return
        if mask is not None and not scattered:
            value = mask.choose(value, self._read(offset))
        value = (asm.spread(value) if self.varying else value).cast("zext", stored)
        if scattered:
            name = f"llvm.masked.scatter.{asm.suffix(stored, True)}.v{asm.width}p0"
            lanes = asm.spread(asm.const(True, BOOL) if mask is None else mask)
            operands = str(value), self._address(offset), f"i32 {stored.itemsize}", str(lanes)
            asm.lines.append(asm.call(name, "void", *operands))
        else:
            asm.lines.append(f"store {value}, {self._address(offset)}, align {stored.itemsize}")

    def load(self, index: Index = ()) -> Reg:
        if candidates := self._candidates(index):
            value = self.load(candidates[0][1])
            for lanes, place in candidates[1:]:
                value = lanes.choose(self.load(place), value)
            return value
        offset = self._offset(index)
        if isinstance(offset, int) or not offset.varying:
            return self._read(offset)
        first, differs = _first_lane(offset)
        return self.asm.patched(
            self._read(first), self.asm.spread(differs), lambda: self._read(offset)
        )

    def store(self, index: Index, value: Reg, mask: Reg | None = None) -> None:
        """Only the lanes of `mask` change."""
        self._write(self._offset(index), value, mask)

    def put(
        self,
        index: Index,
        checked: Sequence[int],
        new: Reg | Callable[[Reg], Reg],
        mask: Reg | None,
    ) -> None:
        """Set an element, or change it by a function, unless the index is past a `checked` axis."""
        safe = list(index)
        inside = mask
        for axis in checked:
            position = index[axis]
            assert isinstance(position, Reg)
            fits = position.bits_as(UINT32) < self.shape[axis]
            safe[axis], inside = fits.choose(position, 0), both(inside, fits)
        value = new if isinstance(new, Reg) else new(self.load(tuple(safe)))
        # An index out of range equals no candidate, so there it need not be tested.
        all_vary = all(isinstance(i := index[axis], Reg) and i.varying for axis in checked)
        if candidates := self._candidates(index if all_vary else tuple(safe)):
            for lanes, place in candidates:
                self.store(place, value, both(mask if all_vary else inside, lanes))
            return
        offset = self._offset(tuple(safe))
        if isinstance(offset, int) or not offset.varying:
            self._write(offset, value, inside)
            return
        first, differs = _first_lane(offset)
        with self.asm.when(differs):
            self._write(offset, value, inside)
        with self.asm.when(~differs):
            self._write(first, value, inside)


def both(mask: Reg | None, other: Reg) -> Reg:
    return other if mask is None else mask & other


def _first_lane(offset: Reg) -> tuple[Reg, Reg]:
    """Lane 0's offset, and whether any lane's differs. If none does, a plain access serves."""
    first = offset.asm.pure(f"extractelement {offset}, i32 0", offset.dtype, False)
    return first, offset.asm.any(offset.ne(first))


class Allocator:
    """Places buffers on the stack or in the scratch area, which is `scratch_bytes` long.

    On a GPU `threads` share one area, element by element, and this is the `thread`-th of them.
    """

    def __init__(
        self, asm: Assembler, thread: Reg | None = None, threads: Reg | None = None
    ) -> None:
        self.asm, self._thread, self._threads = asm, thread, threads
        self.scratch_bytes = self._stack_bytes = 0
        self._places: dict[str, tuple[int, int, int]] = {}
        self._free: dict[tuple[int, int], list[int]] = collections.defaultdict(list)

    def new(self, shape: Shape, dtype: DType, varying: bool) -> Buffer:
        asm, varying = self.asm, varying and self.asm.width > 1
        stride = asm.width if varying else 1
        size = math.prod(shape) * stride * dtype.itemsize
        fits = math.prod(shape) <= _SMALL_ELEMENTS and self._stack_bytes + size <= _STACK_BYTES
        if not shape or fits:
            self._stack_bytes += size if shape else 0
            element = asm.type(_BYTE if shape and dtype == BOOL else dtype, varying)
            kind, name = f"[{math.prod(shape)} x {element}]" if shape else element, asm.name()
            # Zeroed, since a lane that a branch skips must still hold some definite value.
            asm.prologue.append(f"{name} = alloca {kind}, align {min(_ALIGNMENT, 8 * stride)}")
            asm.prologue.append(f"store {kind} zeroinitializer, ptr {name}, align 1")
            return Buffer(asm, name, shape, dtype, varying, stride, in_bytes=bool(shape))
        size += -size % _ALIGNMENT
        if free := self._free[size, dtype.itemsize]:
            start = free.pop()
        else:
            start, self.scratch_bytes = self.scratch_bytes, self.scratch_bytes + size
        offset = asm.const(start, INT64)
        if self._thread is not None and self._threads is not None:
            offset = offset * self._threads + self._thread * dtype.itemsize
        name = asm.assign(f"getelementptr inbounds i8, ptr %scratch, {offset}")
        self._places[name] = (start, size, dtype.itemsize)
        return Buffer(asm, name, shape, dtype, varying, self._threads or stride)

    def release(self, buffer: Buffer) -> None:
        """Let the next buffer of its size have its place, which is then still in the cache."""
        if place := self._places.pop(buffer.pointer, None):
            self._free[place[1:]].append(place[0])
