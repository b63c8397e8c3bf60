"""The table of scalar functions that `map` applies, with XLA's answers in every corner."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bwcro_jax.compiler.codegen import elementary, incomplete, roots, special
from bwcro_jax.compiler.codegen.assembler import Reg
from bwcro_jax.compiler.codegen.numbers import convert, integer_like, is_nan
from bwcro_jax.compiler.ir import BOOL, DType

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


class Function(NamedTuple):
    """`cost` is about how many instructions it takes. Some are given the output's dtype too."""

    emit: Callable[..., Reg | tuple[Reg, ...]]
    cost: int = 1
    takes_dtype: bool = False


def _extreme(name: str) -> Callable[[Reg, Reg], Reg]:
    def emit(x: Reg, y: Reg) -> Reg:
        prefix = "s" if x.dtype.kind == "i" else "u"
        return x.call(f"{name}imum" if x.is_float else prefix + name, y)

    return emit


def _safe_divisor(x: Reg, y: Reg) -> Reg:
    """1 where the processor would trap: at zero, and at the one quotient that overflows."""
    traps = y.eq(0) | (x.eq(np.iinfo(x.dtype).min) & y.eq(-1)) if x.dtype.kind == "i" else y.eq(0)
    return traps.choose(1, y)


def _divide(x: Reg, y: Reg) -> Reg:
    return x / y if x.is_float else y.eq(0).choose(-1, x / _safe_divisor(x, y))


def _remainder(x: Reg, y: Reg) -> Reg:
    return elementary.fmod(x, y) if x.is_float else y.eq(0).choose(x, x % _safe_divisor(x, y))


def _shift(name: str) -> Callable[[Reg, Reg], Reg]:
    def emit(x: Reg, by: Reg) -> Reg:
        width, by = 8 * x.dtype.itemsize, by.bits_as(np.dtype(f"u{x.dtype.itemsize}"))
        shifted = x.asm.binary(name, x, by.call("umin", width - 1))
        return shifted if name == "ashr" else (by < width).choose(shifted, 0)

    return emit


def _sign(x: Reg) -> Reg:
    if x.is_float:
        return (abs(x) > 0).choose(x.like(1).call("copysign", x), x)
    return (x > 0).choose(1, x) if x.dtype.kind == "u" else x.call("smin", 1).call("smax", -1)


def _leading_zeros(x: Reg) -> Reg:
    name = f"llvm.ctlz.{x.asm.suffix(x.dtype, x.varying)}"
    return x.asm.pure(x.asm.call(name, x.type, str(x), "i1 false"), x.dtype, x.varying)


def _order(x: Reg) -> Reg:
    """Integers in the floats' total order."""
    bits = x.bits_as(integer_like(x))
    return (bits < 0).choose(bits ^ np.iinfo(bits.dtype).max, bits)


def _next_after(x: Reg, towards: Reg) -> Reg:
    bits = x.bits_as(integer_like(x))
    moved = (bits + (towards > x).eq(x > 0).choose(bits.like(1), -1)).bits_as(x.dtype)
    least = bits.like(1).bits_as(x.dtype).call("copysign", towards)
    result = x.eq(towards).choose(towards, x.eq(0).choose(least, moved))
    return (is_nan(x) | is_nan(towards)).choose(np.nan, result)


def _threefry(key0: Reg, key1: Reg, low: Reg, high: Reg) -> tuple[Reg, Reg]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011)."""
    keys = (key0, key1, key0 ^ key1 ^ 0x1BD11BDA)
    low, high = low + keys[0], high + keys[1]
    for group in range(5):
        for bits in _ROTATIONS[group % 2]:
            low = low + high
            high = high.call("fshl", high, bits) ^ low
        low, high = low + keys[(group + 1) % 3], high + (keys[(group + 2) % 3] + (group + 1))
    return low, high


def _boolean_as(logical: Callable[[Reg, Reg], Reg], usual: Callable[[Reg, Reg], Reg]) -> Function:
    return Function(lambda x, y: (logical if x.dtype == BOOL else usual)(x, y))


def _intrinsic(name: str, cost: int = 1) -> Function:
    return Function(lambda x, *others: x.call(name, *others), cost)


def _fused(x: Reg, y: Reg, z: Reg) -> Reg:
    if x.is_float:
        return x.fma(y, z)
    return (x & y) | z if x.dtype == BOOL else x * y + z


def _bitcast(x: Reg, dtype: DType) -> Reg:
    return x.bits_as(dtype)


FUNCTIONS: dict[str, Function] = {
    "add": _boolean_as(operator.or_, operator.add),
    "mul": _boolean_as(operator.and_, operator.mul),
    **{name: Function(getattr(operator, name)) for name in "sub neg abs xor lt le gt ge".split()},
    "and": Function(operator.and_),
    "or": Function(operator.or_),
    "not": Function(operator.invert),
    "eq": Function(Reg.eq),
    "ne": Function(Reg.ne),
    "div": Function(_divide, 3),
    "rem": Function(_remainder, 12),
    "fmuladd": Function(_fused),
    "max": Function(_extreme("max"), 3),
    "min": Function(_extreme("min"), 3),
    "sign": Function(_sign, 3),
    "select": Function(Reg.choose),
    "shift_left": Function(_shift("shl")),
    "shift_right_logical": Function(_shift("lshr")),
    "shift_right_arithmetic": Function(_shift("ashr")),
    "clz": Function(_leading_zeros),
    "population_count": _intrinsic("ctpop"),
    "convert": Function(convert, takes_dtype=True),
    "bitcast": Function(_bitcast, takes_dtype=True),
    "order": Function(_order, 3),
    "is_finite": Function(lambda x: abs(x) < np.inf, 2),
    "nextafter": Function(_next_after, 12),
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "round_even": _intrinsic("roundeven"),
    "round_away": Function(elementary.round_away, 5),
    "sqrt": _intrinsic("sqrt", 3),
    "rsqrt": Function(roots.rsqrt, 6),
    "threefry": Function(_threefry, 75),
    **{f.__name__: Function(f, 25) for f in elementary.COMMON},
    **{f.__name__: Function(f, 80) for f in (*elementary.RARE, *special.FUNCTIONS)},
    **{f.__name__: Function(f, 400) for f in incomplete.FUNCTIONS},
}
