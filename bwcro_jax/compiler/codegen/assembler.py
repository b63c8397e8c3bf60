"""Builds the text of one LLVM function: its registers, branches and loops."""

import contextlib
import itertools
import struct
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np

from bwcro_jax.compiler.ir import BOOL, INT32, DType

T = TypeVar("T")

_ARITHMETIC = {"add", "sub", "mul"}
_RELATIONS = {"lt", "le", "gt", "ge"}


def scalar_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def _operator(name: str, swapped: bool = False) -> Callable[["Reg", "Reg | float"], "Reg"]:
    def apply(self: "Reg", other: "Reg | float") -> "Reg":
        left, right = self, self.like(other)
        return self.asm.binary(name, *((right, left) if swapped else (left, right)))

    return apply


class Reg:
    """A constant or a register: a vector if `varying`, else a scalar.

    Its operators emit bare LLVM instructions, so integer division and shifts need valid operands.
    If it is a ramp, lane i is known to hold `first` + i, so that it can address adjacent elements.
    """

    __slots__ = ("asm", "dtype", "first", "text", "varying")

    def __init__(self, asm: "Assembler", text: str, dtype: DType, varying: bool) -> None:
        self.asm, self.text, self.dtype, self.varying = asm, text, dtype, varying
        self.first: Reg | None = None

    @property
    def type(self) -> str:
        return self.asm.type(self.dtype, self.varying)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def like(self, other: "Reg | float") -> "Reg":
        """Convert a Python number to a constant of this dtype."""
        return other if isinstance(other, Reg) else self.asm.const(other, self.dtype)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__, __mod__ = _operator("div"), _operator("div", True), _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    eq, ne = _operator("eq"), _operator("ne")

    def __invert__(self) -> "Reg":
        return self ^ (1 if self.dtype == BOOL else -1)

    def __neg__(self) -> "Reg":
        if not self.is_float:
            return 0 - self
        return self.asm.pure(f"fneg {self}", self.dtype, self.varying)

    def __abs__(self) -> "Reg":
        return self.call("fabs") if self.is_float else (self < 0).select(-self, self)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def select(self, true: "Reg | float", false: "Reg | float") -> "Reg":
        """`true` in the lanes where this mask is set, else `false`. One must be a `Reg`."""
        reference = true if isinstance(true, Reg) else false
        assert isinstance(reference, Reg)
        test, yes, no = self.asm.broadcast(self, reference.like(true), reference.like(false))
        return self.asm.pure(f"select {test}, {yes}, {no}", yes.dtype, yes.varying)

    def call(self, intrinsic: str, *others: "Reg | float") -> "Reg":
        """Call an LLVM intrinsic whose operands and result all have this dtype."""
        operands = self.asm.broadcast(self, *map(self.like, others))
        first = operands[0]
        name = f"llvm.{intrinsic}.{self.asm.suffix(first.dtype, first.varying)}"
        text = self.asm.call(name, first.type, *map(str, operands))
        return self.asm.pure(text, first.dtype, first.varying)

    def fma(self, factor: "Reg | float", addend: "Reg | float") -> "Reg":
        # With `fmuladd` LLVM rounds a product of constants, so a result would depend on unrolling.
        return self.call("fma" if self.asm.has_fma else "fmuladd", factor, addend)

    def cast(self, instruction: str, dtype: DType) -> "Reg":
        target = self.asm.type(dtype, self.varying)
        if target != self.type:
            return self.asm.pure(f"{instruction} {self} to {target}", dtype, self.varying)
        if dtype == self.dtype:
            return self
        same = Reg(self.asm, self.text, dtype, self.varying)
        same.first = self.first and self.first.bitcast(dtype)
        return same

    def bitcast(self, dtype: DType) -> "Reg":
        return self.cast("bitcast", dtype)


class Assembler:
    """An IR builder for vectors of `width` lanes. At a width of 1 nothing is varying."""

    def __init__(self, width: int, has_fma: bool = True, avx512: bool = False) -> None:
        self.width, self.has_fma, self.avx512 = width, has_fma, avx512
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.induction_variables: set[Reg] = set()
        self._numbers, self._block = itertools.count(), "start"
        self.cache: dict[Hashable, Any] = {}
        self._scopes: list[list[Hashable]] = [[]]

    def name(self) -> str:
        return f"%r{next(self._numbers)}"

    def type(self, dtype: DType, varying: bool) -> str:
        return f"<{self.width} x {scalar_type(dtype)}>" if varying else scalar_type(dtype)

    def suffix(self, dtype: DType, varying: bool) -> str:
        own = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else scalar_type(dtype)
        return f"v{self.width}{own}" if varying else own

    def cached(self, key: Hashable, emit: Callable[[], T]) -> T:
        """Value numbering: reuse the result for `key` if it dominates this point, else emit it."""
        if key not in self.cache:
            self.cache[key] = emit()
            self._scopes[-1].append(key)
        return self.cache[key]

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Forget on exit what was cached inside, since that code may not have run."""
        self._scopes.append([])
        yield
        for key in self._scopes.pop():
            del self.cache[key]

    @contextlib.contextmanager
    def at_width(self, width: int) -> Iterator[None]:
        """Scalars pass in and out of the code emitted inside, but no vector does."""
        outer, self.width = self.width, width
        with self.scope():
            yield
        self.width = outer

    def assign(self, instruction: str) -> str:
        self.lines.append(f"{(name := self.name())} = {instruction}")
        return name

    def emit(self, instruction: str, dtype: DType, varying: bool) -> Reg:
        return Reg(self, self.assign(instruction), dtype, varying)

    def pure(self, instruction: str, dtype: DType, varying: bool) -> Reg:
        """Emit an instruction without side effects, or reuse an identical one."""
        return self.cached((instruction, dtype), lambda: self.emit(instruction, dtype, varying))

    def call(self, function: str, returns: str, *arguments: str) -> str:
        """Declare a function and return the text of a call. Each argument is `type value`."""
        types = (
            text.partition(">")[0] + ">" if text[0] == "<" else text.split()[0]
            for text in arguments
        )
        self.declarations.add(f"declare {returns} @{function}({', '.join(types)})")
        return f"call {returns} @{function}({', '.join(arguments)})"

    def const(self, value: Any, dtype: DType) -> Reg:
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                text = "0x" + struct.pack(">d", dtype.type(value)).hex()
        elif dtype.kind == "b":
            text = "true" if value else "false"
        else:
            half = 1 << 8 * dtype.itemsize - 1
            text = str((int(value) + half) % (2 * half) - half)
        return Reg(self, text, dtype, False)

    def splat(self, x: Reg) -> Reg:
        """A vector with the same value in every lane."""
        if x.varying or self.width == 1:
            return x
        if not x.text.startswith("%"):
            return Reg(self, f"splat ({x})", x.dtype, True)
        kind = self.type(x.dtype, True)
        first = self.pure(f"insertelement {kind} poison, {x}, i32 0", x.dtype, True)
        mask = f"{self.type(INT32, True)} zeroinitializer"
        return self.pure(f"shufflevector {first}, {kind} poison, {mask}", x.dtype, True)

    def ramp(self) -> Reg:
        """Each lane's number."""
        numbers = ", ".join(f"i32 {lane}" for lane in range(self.width))
        ramp = Reg(self, f"<{numbers}>", INT32, True)
        ramp.first = self.const(0, INT32)
        return ramp

    def broadcast(self, *operands: Reg) -> list[Reg]:
        varying = any(operand.varying for operand in operands)
        return [self.splat(operand) if varying else operand for operand in operands]

    def binary(self, name: str, left: Reg, right: Reg) -> Reg:
        result = self._binary(name, *self.broadcast(left, right))
        if name.startswith("add") and left.varying != right.varying and (left.first or right.first):
            terms = left.first or left, right.first or right
            literal = all(term.text.isdigit() for term in terms)  # which can stay in registers
            total = self.const(sum(int(x.text) for x in terms), left.dtype) if literal else None
            result.first = total or self._binary(name, *terms)
        return result

    def _binary(self, name: str, left: Reg, right: Reg) -> Reg:
        kind, sign = left.dtype.kind, "s" if left.dtype.kind == "i" else "u"
        compares = name in _RELATIONS or name in ("eq", "ne")
        if compares and kind == "f":
            name = "fcmp une" if name == "ne" else f"fcmp o{name}"
        elif compares:
            name = f"icmp {sign if name in _RELATIONS else ''}{name}"
        elif name in ("div", "rem") or (kind == "f" and name in _ARITHMETIC):
            name = ("f" if kind == "f" else sign) + name
        elif name == "shr":
            name = "ashr" if kind == "i" else "lshr"
        return self.pure(
            f"{name} {left}, {right.text}", BOOL if compares else left.dtype, left.varying
        )

    def any(self, mask: Reg) -> Reg:
        if not mask.varying:
            return mask
        return self.pure(
            self.call(f"llvm.vector.reduce.or.v{self.width}i1", "i1", str(mask)), BOOL, False
        )

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _jump(self, instruction: str, following: str) -> None:
        self.lines += [instruction, f"{following}:"]
        self._block = following

    @contextlib.contextmanager
    def if_any(self, test: Reg, unlikely: bool = False) -> Iterator[None]:
        """The code emitted inside runs if `test` holds in any lane."""
        inside, after, test = self._label(), self._label(), self.any(test)
        weights = ', !prof !{!"branch_weights", i32 1, i32 30}' if unlikely else ""
        self._jump(f"br {test}, label %{inside}, label %{after}{weights}", inside)
        with self.scope():
            yield
        self._jump(f"br label %{after}", after)

    def with_slow_path(self, fast: Reg, mask: Reg, slow: Callable[[], Reg]) -> Reg:
        """`mask.select(slow(), fast)`, which skips the slow path unless some lane needs it."""
        fast, mask = self.broadcast(fast, mask)
        before = self._block
        with self.if_any(mask, unlikely=True):
            mixed, inside = mask.select(slow(), fast), self._block
        choices = f"[{fast.text}, %{before}], [{mixed.text}, %{inside}]"
        return self.emit(f"phi {fast.type} {choices}", fast.dtype, fast.varying)

    def while_any(self, test: Callable[[], Reg], body: Callable[[Reg], None]) -> None:
        """Emit a loop that runs `body` on the mask from `test`, until no lane is active."""
        head, inside, after = self._label(), self._label(), self._label()
        self._jump(f"br label %{head}", head)
        with self.scope():
            mask = test()
            self._jump(f"br {self.any(mask)}, label %{inside}, label %{after}", inside)
            body(mask)
        self._jump(f"br label %{head}", after)

    def for_range(self, stop: int, step: int, body: Callable[[Reg], None]) -> None:
        """Emit a loop over `range(0, stop, step)`, where `stop` is positive."""
        before, head, latch, after = self._block, self._label(), self._label(), self._label()
        following = self.name()
        self._jump(f"br label %{head}", head)
        counter = self.emit(f"phi i32 [0, %{before}], [{following}, %{latch}]", INT32, False)
        self.induction_variables.add(counter)
        with self.scope():
            body(counter)
        self._jump(f"br label %{latch}", latch)
        self.lines.append(f"{following} = add nuw nsw {counter}, {step}")
        more = self.assign(f"icmp slt i32 {following}, {stop}")
        self._jump(f"br i1 {more}, label %{head}, label %{after}", after)

    def function(self, signature: str) -> str:
        """The module's text. Denormals are flushed to zero, as they are in JAX on a CPU."""
        attributes = 'nounwind "denormal-fp-math"="preserve-sign,preserve-sign" "no-builtins"'
        body = "\n".join([*self.prologue, "br label %start", "start:", *self.lines, "ret void"])
        declarations = "\n".join(sorted(self.declarations))
        return f"define {signature} {attributes} {{\nentry:\n{body}\n}}\n{declarations}\n"
