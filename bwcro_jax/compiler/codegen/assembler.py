"""Writes one function of LLVM IR as text: its registers, branches and loops."""

import contextlib
import itertools
import struct
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np

from bwcro_jax.compiler.ir import BOOL, INT32, DType

Made = TypeVar("Made")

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
    """A constant or a register: a vector with a lane for each trial if `varying`, else a scalar.

    Its operators are the processor's own. An integer division or a shift needs operands in range.
    """

    __slots__ = ("asm", "dtype", "text", "varying")

    def __init__(self, asm: "Assembler", text: str, dtype: DType, varying: bool) -> None:
        self.asm, self.text, self.dtype, self.varying = asm, text, dtype, varying

    @property
    def type(self) -> str:
        return self.asm.type(self.dtype, self.varying)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def like(self, other: "Reg | float") -> "Reg":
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
        return (
            self.asm.pure(f"fneg {self}", self.dtype, self.varying) if self.is_float else 0 - self
        )

    def __abs__(self) -> "Reg":
        return self.call("fabs") if self.is_float else (self < 0).choose(-self, self)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def choose(self, true: "Reg | float", false: "Reg | float") -> "Reg":
        """`true` in the lanes where this is true. One of the two must be a `Reg`."""
        model = true if isinstance(true, Reg) else false
        assert isinstance(model, Reg)
        test, yes, no = self.asm.aligned(self, model.like(true), model.like(false))
        return self.asm.pure(f"select {test}, {yes}, {no}", yes.dtype, yes.varying)

    def call(self, intrinsic: str, *others: "Reg | float") -> "Reg":
        """An LLVM intrinsic whose operands and result all have this dtype."""
        operands = self.asm.aligned(self, *map(self.like, others))
        first = operands[0]
        name = f"llvm.{intrinsic}.{self.asm.suffix(first.dtype, first.varying)}"
        text = self.asm.call(name, first.type, *map(str, operands))
        return self.asm.pure(text, first.dtype, first.varying)

    def fma(self, factor: "Reg | float", addend: "Reg | float") -> "Reg":
        # With `fmuladd` LLVM rounds a product of constants, so a result would depend on unrolling.
        return self.call("fma" if self.asm.has_fma else "fmuladd", factor, addend)

    def cast(self, instruction: str, dtype: DType) -> "Reg":
        target = self.asm.type(dtype, self.varying)
        if target == self.type:
            return self if dtype == self.dtype else Reg(self.asm, self.text, dtype, self.varying)
        return self.asm.pure(f"{instruction} {self} to {target}", dtype, self.varying)

    def bits_as(self, dtype: DType) -> "Reg":
        return self.cast("bitcast", dtype)


class Assembler:
    """With a `width` of 1 nothing is varying, and the code is that of one trial."""

    def __init__(self, width: int, has_fma: bool = True, avx512: bool = False) -> None:
        self.width, self.has_fma, self.avx512 = width, has_fma, avx512
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.counters: set[Reg] = set()
        self._numbers, self._block = itertools.count(), "start"
        self._known: dict[Hashable, Any] = {}
        self._scopes: list[list[Hashable]] = [[]]

    def name(self) -> str:
        return f"%r{next(self._numbers)}"

    def type(self, dtype: DType, varying: bool) -> str:
        return f"<{self.width} x {scalar_type(dtype)}>" if varying else scalar_type(dtype)

    def suffix(self, dtype: DType, varying: bool) -> str:
        own = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else scalar_type(dtype)
        return f"v{self.width}{own}" if varying else own

    def known(self, key: Hashable) -> Any:
        return self._known.get(key)

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """What was made for this key, if that is sure to have run by now. Otherwise make it."""
        if key not in self._known:
            self._known[key] = make()
            self._scopes[-1].append(key)
        return self._known[key]

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        self._scopes.append([])
        yield
        for key in self._scopes.pop():
            del self._known[key]

    def assign(self, instruction: str) -> str:
        self.lines.append(f"{(name := self.name())} = {instruction}")
        return name

    def pure(self, instruction: str, dtype: DType, varying: bool) -> Reg:
        return self.once(
            (instruction, dtype), lambda: Reg(self, self.assign(instruction), dtype, varying)
        )

    def call(self, function: str, returns: str, *arguments: str) -> str:
        """The text of a call, whose arguments are each a type and a name or a constant."""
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

    def spread(self, x: Reg) -> Reg:
        """The same value in every lane."""
        if x.varying or self.width == 1:
            return x
        if not x.text.startswith("%"):
            return Reg(self, f"splat ({x})", x.dtype, True)
        kind = self.type(x.dtype, True)
        first = self.pure(f"insertelement {kind} poison, {x}, i32 0", x.dtype, True)
        mask = f"{self.type(INT32, True)} zeroinitializer"
        return self.pure(f"shufflevector {first}, {kind} poison, {mask}", x.dtype, True)

    def aligned(self, *operands: Reg) -> list[Reg]:
        varying = any(operand.varying for operand in operands)
        return [self.spread(operand) if varying else operand for operand in operands]

    def binary(self, name: str, left: Reg, right: Reg) -> Reg:
        left, right = self.aligned(left, right)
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
    def when(self, test: Reg, rarely: bool = False) -> Iterator[None]:
        """What is written inside runs if `test` holds in any lane."""
        inside, after, test = self._label(), self._label(), self.any(test)
        weights = ', !prof !{!"branch_weights", i32 1, i32 30}' if rarely else ""
        self._jump(f"br {test}, label %{inside}, label %{after}{weights}", inside)
        with self.scope():
            yield
        self._jump(f"br label %{after}", after)

    def patched(self, usual: Reg, exception: Reg, other: Callable[[], Reg]) -> Reg:
        """`usual`, but `other()` where `exception` holds, which is computed only if it does."""
        usual, exception = self.aligned(usual, exception)
        before = self._block
        with self.when(exception, rarely=True):
            mixed, inside = exception.choose(other(), usual), self._block
        choices = f"[{usual.text}, %{before}], [{mixed.text}, %{inside}]"
        return Reg(self, self.assign(f"phi {usual.type} {choices}"), usual.dtype, usual.varying)

    def repeat(self, test: Callable[[], Reg], body: Callable[[Reg], None]) -> None:
        """Run `body` on the mask that `test` gives, until that is false in every lane."""
        head, inside, after = self._label(), self._label(), self._label()
        self._jump(f"br label %{head}", head)
        with self.scope():
            mask = test()
            self._jump(f"br {self.any(mask)}, label %{inside}, label %{after}", inside)
            body(mask)
        self._jump(f"br label %{head}", after)

    def count(self, stop: int, step: int, body: Callable[[Reg], None]) -> None:
        """Run `body` on 0, `step`, … below `stop`, which is positive."""
        before, head, latch, after = self._block, self._label(), self._label(), self._label()
        following = self.name()
        self._jump(f"br label %{head}", head)
        counter = Reg(
            self, self.assign(f"phi i32 [0, %{before}], [{following}, %{latch}]"), INT32, False
        )
        self.counters.add(counter)
        with self.scope():
            body(counter)
        self._jump(f"br label %{latch}", latch)
        self.lines.append(f"{following} = add nuw nsw {counter}, {step}")
        more = self.assign(f"icmp slt i32 {following}, {stop}")
        self._jump(f"br i1 {more}, label %{head}, label %{after}", after)

    def function(self, signature: str) -> str:
        """The module's text. Denormal numbers count as zero, as they do in JAX on a CPU."""
        attributes = 'nounwind "denormal-fp-math"="preserve-sign,preserve-sign" "no-builtins"'
        body = "\n".join([*self.prologue, "br label %start", "start:", *self.lines, "ret void"])
        declarations = "\n".join(sorted(self.declarations))
        return f"define {signature} {attributes} {{\nentry:\n{body}\n}}\n{declarations}\n"
