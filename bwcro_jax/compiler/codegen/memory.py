"""Buffers and their allocation.

An element of a varying array is a vector of trials. In any other, a varying index gives a vector of
elements.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import TypeGuard

import numpy as np

from bwcro_jax.compiler.codegen.assembler import Assembler, Reg, scalar_type
from bwcro_jax.compiler.ir import BOOL, INT32, INT64, UINT32, DType, Shape

Index = tuple[int | Reg, ...]

WARP = 32  # the width of a GPU's tile, so that its threads' accesses to memory coalesce
_BYTE = np.dtype("u1")
ALIGNMENT = 64  # a cache line
# A small array is an alloca, which LLVM can promote to registers. The rest go in scratch memory,
# so a thread's stack holds at most _STACK_BYTES of arrays whatever the program.
_STACK_BYTES = 2**16
_SMALL_ELEMENTS = 30
# Up to this many candidates, comparing a lane's index with each beats a hardware gather.
_MAX_SELECTS = 24
_MAX_IN_REGISTERS = 4  # elements; a larger array is written with masked stores


def ravel_index(asm: Assembler, index: Index, shape: Shape, dtype: DType = INT32) -> int | Reg:
    """The row-major offset of an index."""
    constant, total, stride = 0, None, math.prod(shape)
    for position, size in zip(index, shape, strict=True):
        stride //= size
        if isinstance(position, int):
            constant += position * stride
            continue
        term = position.cast("sext", dtype)
        term = _no_wrap("mul", term, term.like(stride)) if stride != 1 else term
        total = term if total is None else _no_wrap("add", total, term)
    if total is None:
        return constant
    return _no_wrap("add", total, total.like(constant)) if constant else total


def is_small(shape: Shape) -> bool:
    return math.prod(shape) <= _SMALL_ELEMENTS


def _is_varying(position: int | Reg) -> TypeGuard[Reg]:
    return isinstance(position, Reg) and position.varying


def _has_ramp(index: Index) -> bool:
    return any(_is_varying(position) and position.first for position in index)


def _first_if_adjacent(offset: int | Reg) -> int | Reg:
    if not (_is_varying(offset) and offset.first):
        return offset
    return int(offset.first.text) if offset.first.text.isdigit() else offset.first


def _no_wrap(name: str, left: Reg, right: Reg) -> Reg:
    """Index arithmetic, with the promise to LLVM that it does not overflow."""
    return left.asm.binary(f"{name} nuw nsw", left, right)


@dataclasses.dataclass(frozen=True)
class Buffer:
    """An array in memory, with elements `stride` scalars apart. Only `put` checks bounds."""

    asm: Assembler
    pointer: str
    shape: Shape
    dtype: DType
    varying: bool
    stride: int
    bool_as_byte: bool = True  # the lanes of an i1 vector cannot be addressed

    @property
    def _storage_dtype(self) -> DType:
        return _BYTE if self.dtype == BOOL and self.bool_as_byte else self.dtype

    @property
    def _is_large(self) -> bool:
        return math.prod(self.shape) > _MAX_IN_REGISTERS

    @property
    def _use_masked_store(self) -> bool:
        """A masked store saves a load and a blend, but keeps its array out of registers."""
        return self.asm.avx512 and self.varying and self._is_large and self.dtype.itemsize >= 4

    def lane(self, column: Reg) -> "Buffer":
        """One lane of a varying array."""
        element = scalar_type(self._storage_dtype)
        pointer = self.asm.assign(f"getelementptr {element}, ptr {self.pointer}, {column}")
        return dataclasses.replace(self, pointer=pointer, varying=False)

    def _address(self, offset: int | Reg) -> str:
        asm, scalar = self.asm, scalar_type(self._storage_dtype)
        if isinstance(offset, int) and not offset:
            return f"ptr {self.pointer}"
        # LLVM moves an array to registers only if each of its offsets is a literal.
        if isinstance(offset, int) and not (self.varying and self._is_large):
            offset = asm.const(offset * self.stride, INT64)
        else:
            offset = asm.const(offset, INT64) if isinstance(offset, int) else offset
            offset = offset if offset.varying else offset.cast("sext", INT64)
            offset = _no_wrap("mul", offset, offset.like(self.stride))
        if offset.varying and self.varying:
            offset = _no_wrap("add", offset, asm.ramp().cast("sext", offset.dtype))
        instruction = f"getelementptr inbounds {scalar}, ptr {self.pointer}, {offset}"
        kind = f"<{asm.width} x ptr>" if offset.varying else "ptr"
        return f"{kind} {asm.cached(instruction, lambda: asm.assign(instruction))}"

    def _offset(self, index: Index) -> int | Reg:
        wide = self.varying and math.prod(self.shape) * self.asm.width >= 2**31
        return ravel_index(self.asm, index, self.shape, INT64 if wide else INT32)

    def _candidates(self, index: Index) -> list[tuple[Reg, Index]] | None:
        """Each position that a dynamic index may have, with its mask. None if there are many."""
        small = self.asm.width == 1 and math.prod(self.shape) <= _SMALL_ELEMENTS // 2
        axes = {
            axis: position
            for axis, position in enumerate(index)
            if isinstance(position, Reg)
            and (position.varying or (small and position not in self.asm.induction_variables))
        }
        count = math.prod(self.shape[axis] for axis in axes)
        if not axes or count > _MAX_SELECTS or _has_ramp(index):
            return None
        candidates = []
        for place in np.ndindex(*(self.shape[axis] for axis in axes)):
            fixed = dict(zip(axes, map(int, place), strict=True))
            first, *others = (axes[axis].eq(position) for axis, position in fixed.items())
            for other in others:
                first = first & other
            candidates.append((first, tuple(fixed.get(a, i) for a, i in enumerate(index))))
        return candidates

    def _read(self, offset: int | Reg, volatile: bool = False) -> Reg:
        asm, storage = self.asm, self._storage_dtype
        varying, offset = self.varying or _is_varying(offset), _first_if_adjacent(offset)
        kind, address = asm.type(storage, varying), self._address(offset)
        if _is_varying(offset):
            name = f"llvm.masked.gather.{asm.suffix(storage, True)}.v{asm.width}p0"
            alignment, all_lanes = f"i32 {storage.itemsize}", asm.splat(asm.const(True, BOOL))
            instruction = asm.call(name, kind, address, alignment, str(all_lanes), f"{kind} poison")
        else:
            instruction = (
                f"load {'volatile ' * volatile}{kind}, {address}, align {storage.itemsize}"
            )
        loaded = asm.emit(instruction, storage, varying)
        return loaded.ne(0) if storage != self.dtype else loaded

    def _write(self, offset: int | Reg, value: Reg, mask: Reg | None) -> None:
        asm, storage = self.asm, self._storage_dtype
        varying, place = self.varying or _is_varying(offset), _first_if_adjacent(offset)
        if mask is not None and not (_is_varying(place) or self._use_masked_store):
            # Unless it is volatile, LLVM makes this AVX2's masked store, which AMD's cores emulate.
            old = self._read(offset, volatile=self.varying and self._is_large)
            value, mask = mask.select(value, old), None
        value, offset = (asm.splat(value) if varying else value).cast("zext", storage), place
        if _is_varying(offset):
            intrinsic = f"scatter.{asm.suffix(storage, True)}.v{asm.width}p0"
            mask = asm.splat(asm.const(True, BOOL) if mask is None else mask)
        elif mask is not None:
            intrinsic = f"store.{asm.suffix(storage, True)}.p0"
        else:
            asm.lines.append(f"store {value}, {self._address(offset)}, align {storage.itemsize}")
            return
        operands = value, self._address(offset), f"i32 {storage.itemsize}", asm.splat(mask)
        asm.lines.append(asm.call(f"llvm.masked.{intrinsic}", "void", *map(str, operands)))

    def load(self, index: Index = ()) -> Reg:
        if candidates := self._candidates(index):
            value = self.load(candidates[0][1])
            for lanes, place in candidates[1:]:
                value = lanes.select(self.load(place), value)
            return value
        offset = self._offset(index)
        if not _is_varying(offset) or _has_ramp(index):
            return self._read(offset)
        first, differs = _first_lane(offset)
        return self.asm.with_slow_path(
            self._read(first), self.asm.splat(differs), lambda: self._read(offset)
        )

    def store(self, index: Index, value: Reg, mask: Reg | None = None) -> None:
        """Write an element in the lanes of `mask`, or in all lanes if that is None."""
        self._write(self._offset(index), value, mask)

    def put(
        self,
        index: Index,
        checked: Sequence[int],
        new: Reg | Callable[[Reg], Reg],
        mask: Reg | None,
    ) -> None:
        """Set an element, or apply a function to it, unless a `checked` axis is out of bounds."""
        known = {axis: x for axis in checked if isinstance(x := index[axis], int)}
        if any(position >= self.shape[axis] for axis, position in known.items()):
            return
        safe, inside, checked = list(index), mask, [x for x in checked if x not in known]
        for axis in checked:
            position = index[axis]
            assert isinstance(position, Reg)
            fits = position.bitcast(UINT32) < self.shape[axis]
            safe[axis], inside = fits.select(position, 0), and_mask(inside, fits)
        value = new if isinstance(new, Reg) else new(self.load(tuple(safe)))
        # An index out of bounds equals no candidate, so comparing with them is the bounds check.
        all_vary = all(_is_varying(index[axis]) for axis in checked)
        by_element = not self.varying and any(map(_is_varying, index))
        if not by_element and (candidates := self._candidates(index if all_vary else tuple(safe))):
            for lanes, place in candidates:
                self.store(place, value, and_mask(mask if all_vary else inside, lanes))
            return
        offset = self._offset(tuple(safe))
        if by_element and inside is not None and not inside.varying:
            with self.asm.if_any(inside):
                self._write(offset, value, None)
            return
        if by_element or not _is_varying(offset):
            self._write(offset, value, inside)
            return
        first, differs = _first_lane(offset)
        with self.asm.if_any(differs):
            self._write(offset, value, inside)
        with self.asm.if_any(~differs):
            self._write(first, value, inside)


def and_mask(mask: Reg | None, other: Reg) -> Reg:
    return other if mask is None else mask & other


def _first_lane(offset: Reg) -> tuple[Reg, Reg]:
    """Lane 0's offset, and whether any lane's differs. If none does, no gather is needed."""
    first = offset.asm.pure(f"extractelement {offset}, i32 0", offset.dtype, False)
    return first, offset.asm.any(offset.ne(first))


class Allocator:
    """Allocates buffers on the stack, or in scratch memory of `scratch_bytes` bytes.

    A tile has `width` lanes. On a GPU those are the threads of a warp, whose scratch memory is
    tiled as the arguments are, and `thread` is this one's index among all `threads`.
    """

    def __init__(
        self, asm: Assembler, thread: Reg | None = None, threads: Reg | None = None
    ) -> None:
        self.asm, self._thread, self._threads = asm, thread, threads
        self.width = asm.width if thread is None else WARP
        self.scratch_bytes = self._stack_bytes = 0
        self._allocations: dict[str, tuple[int, int, int]] = {}
        self._free: dict[tuple[int, int], list[int]] = collections.defaultdict(list)

    def new(self, shape: Shape, dtype: DType, varying: bool) -> Buffer:
        asm, varying = self.asm, varying and self.asm.width > 1
        stride = asm.width if varying else 1
        size = math.prod(shape) * stride * dtype.itemsize
        if not shape or (is_small(shape) and self._stack_bytes + size <= _STACK_BYTES):
            self._stack_bytes += size if shape else 0
            element = asm.type(_BYTE if shape and dtype == BOOL else dtype, varying)
            kind, name = f"[{math.prod(shape)} x {element}]" if shape else element, asm.name()
            # Zeroed, since a lane that a branch skips must still hold some definite value.
            asm.prologue.append(f"{name} = alloca {kind}, align {ALIGNMENT if varying else 8}")
            asm.prologue.append(f"store {kind} zeroinitializer, ptr {name}, align 1")
            return Buffer(asm, name, shape, dtype, varying, stride, bool_as_byte=bool(shape))
        return self.in_scratch(shape, dtype, varying)

    def in_scratch(self, shape: Shape, dtype: DType, varying: bool = True) -> Buffer:
        asm, stride = self.asm, self.asm.width if varying else 1
        size = math.prod(shape) * stride * dtype.itemsize
        size += -size % ALIGNMENT
        if free := self._free[size, dtype.itemsize]:
            start = free.pop()
        else:
            start, self.scratch_bytes = self.scratch_bytes, self.scratch_bytes + size
        offset = asm.const(start, INT64)
        if self._thread is not None and self._threads is not None:
            column, stride = self._thread & (self.width - 1), self.width
            offset = offset * self._threads + (self._thread - column) * size
            offset += column * dtype.itemsize
        name = asm.assign(f"getelementptr inbounds i8, ptr %scratch, {offset}")
        self._allocations[name] = (start, size, dtype.itemsize)
        return Buffer(asm, name, shape, dtype, varying, stride)

    def release(self, buffer: Buffer) -> None:
        """Free a buffer. The next one of its size reuses its memory, which is still in cache."""
        if allocation := self._allocations.pop(buffer.pointer, None):
            self._free[allocation[1:]].append(allocation[0])
