"""The scalar functions that `map` applies. They match XLA in every edge case."""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bwcro_jax.compiler.codegen import elementary, special
from bwcro_jax.compiler.codegen.assembler import Reg
from bwcro_jax.compiler.codegen.elementary import convert, int_dtype, is_nan
from bwcro_jax.compiler.ir import BOOL

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


class Function(NamedTuple):
    """`cost` estimates its instructions. With `takes_dtype`, `emit` also gets the output dtype."""

    emit: Callable[..., Reg | tuple[Reg, ...]]
    cost: int = 1
    takes_dtype: bool = False


def _min_or_max(name: str, x: Reg, y: Reg) -> Reg:
    prefix = "s" if x.dtype.kind == "i" else "u"
    return x.call(f"{name}imum" if x.is_float else prefix + name, y)


def _safe_divisor(x: Reg, y: Reg) -> Reg:
    """y, or 1 where the division would trap: at zero, and at the quotient that overflows."""
    traps = y.eq(0) | (x.eq(np.iinfo(x.dtype).min) & y.eq(-1)) if x.dtype.kind == "i" else y.eq(0)
    return traps.select(1, y)


def _divide(x: Reg, y: Reg) -> Reg:
    return x / y if x.is_float else y.eq(0).select(-1, x / _safe_divisor(x, y))


def _remainder(x: Reg, y: Reg) -> Reg:
    return elementary.fmod(x, y) if x.is_float else y.eq(0).select(x, x % _safe_divisor(x, y))


def _shift(name: str, x: Reg, by: Reg) -> Reg:
    """A shift by the width or more is undefined in LLVM. In XLA it shifts every bit out."""
    width, by = 8 * x.dtype.itemsize, by.bitcast(np.dtype(f"u{x.dtype.itemsize}"))
    shifted = x.asm.binary(name, x, by.call("umin", width - 1))
    return shifted if name == "ashr" else (by < width).select(shifted, 0)


def _sign(x: Reg) -> Reg:
    if x.is_float:
        return (abs(x) > 0).select(x.like(1).call("copysign", x), x)
    return (x > 0).select(1, x) if x.dtype.kind == "u" else x.call("smin", 1).call("smax", -1)


def _leading_zeros(x: Reg) -> Reg:
    name = f"llvm.ctlz.{x.asm.suffix(x.dtype, x.varying)}"
    return x.asm.pure(x.asm.call(name, x.type, str(x), "i1 false"), x.dtype, x.varying)


def _next_after(x: Reg, towards: Reg) -> Reg:
    bits = x.bitcast(int_dtype(x))
    moved = (bits + (towards > x).eq(x > 0).select(bits.like(1), -1)).bitcast(x.dtype)
    smallest = bits.like(1).bitcast(x.dtype).call("copysign", towards)
    result = x.eq(towards).select(towards, x.eq(0).select(smallest, moved))
    return (is_nan(x) | is_nan(towards)).select(np.nan, result)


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


def _add(x: Reg, y: Reg) -> Reg:
    return x | y if x.dtype == BOOL else x + y


def _multiply(x: Reg, y: Reg) -> Reg:
    return x & y if x.dtype == BOOL else x * y


def _intrinsic(name: str, cost: int = 1) -> Function:
    return Function(lambda x, *others: x.call(name, *others), cost)


def _multiply_add(x: Reg, y: Reg, z: Reg) -> Reg:
    return x.fma(y, z) if x.is_float else _add(_multiply(x, y), z)


FUNCTIONS: dict[str, Function] = {
    "add": Function(_add),
    "mul": Function(_multiply),
    **{name: Function(getattr(operator, name)) for name in "sub neg abs xor lt le gt ge".split()},
    "and": Function(operator.and_),
    "or": Function(operator.or_),
    "not": Function(operator.invert),
    "eq": Function(Reg.eq),
    "ne": Function(Reg.ne),
    "div": Function(_divide, 3),
    "rem": Function(_remainder, 12),
    "fmuladd": Function(_multiply_add),
    "max": Function(partial(_min_or_max, "max"), 3),
    "min": Function(partial(_min_or_max, "min"), 3),
    "sign": Function(_sign, 3),
    "select": Function(Reg.select),
    "shift_left": Function(partial(_shift, "shl")),
    "shift_right_logical": Function(partial(_shift, "lshr")),
    "shift_right_arithmetic": Function(partial(_shift, "ashr")),
    "clz": Function(_leading_zeros),
    "population_count": _intrinsic("ctpop"),
    "convert": Function(convert, takes_dtype=True),
    "bitcast": Function(Reg.bitcast, takes_dtype=True),
    "is_finite": Function(lambda x: abs(x) < np.inf, 2),
    "nextafter": Function(_next_after, 12),
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "round_even": _intrinsic("roundeven"),
    "round_away": Function(elementary.round_away, 5),
    "sqrt": _intrinsic("sqrt", 3),
    "rsqrt": Function(elementary.rsqrt, 6),
    "threefry": Function(_threefry, 75),
    **{f.__name__: Function(f, 25) for f in elementary.CHEAP},
    **{f.__name__: Function(f, 80) for f in (*elementary.EXPENSIVE, *special.FUNCTIONS)},
    **{f.__name__: Function(f, 400) for f in special.INCOMPLETE},
}
