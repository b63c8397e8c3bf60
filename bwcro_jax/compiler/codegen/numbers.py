"""Conversions between dtypes, and the pieces that the functions of floats are built from."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from bwcro_jax.compiler.codegen.assembler import Reg
from bwcro_jax.compiler.ir import BOOL, FLOAT64, DType


def integer_like(x: Reg) -> DType:
    return np.dtype(f"i{x.dtype.itemsize}")


def is_nan(x: Reg) -> Reg:
    return x.ne(x)


def convert(x: Reg, dtype: DType) -> Reg:
    if dtype == BOOL:
        return x.ne(0)
    if x.dtype == BOOL and dtype.kind == "f":  # one instruction, where converting takes three
        return x.choose(x.asm.const(1, dtype), 0)
    wider = dtype.itemsize > x.dtype.itemsize or x.dtype == BOOL
    signed = x.dtype.kind == "i"
    if dtype.kind == "f":
        resize = "fpext" if wider else "fptrunc"
        return x.cast(resize if x.is_float else "sitofp" if signed else "uitofp", dtype)
    if not x.is_float:
        return x.cast(("sext" if signed else "zext") if wider else "trunc", dtype)
    # As in XLA, a float that is out of range saturates, and NaN is 0.
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    whole = ((x > low) & (x < high + 1)).choose(x, 0).cast("fptosi" if low else "fptoui", dtype)
    return (x >= high + 1).choose(high, (x <= low).choose(low, whole))


def polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    """The coefficients run from the constant term up."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def clipped(x: Reg, low: float, high: float) -> Reg:
    """NaN stays NaN."""
    x = (x < low).choose(low, x)
    return (x > high).choose(high, x)


def in_float64(function: Callable[..., Reg]) -> Callable[..., Reg]:
    """Compute a function in float64, whose spare digits absorb any cancellation in float32."""

    @functools.wraps(function)
    def widened(*operands: Reg) -> Reg:
        return convert(function(*(convert(x, FLOAT64) for x in operands)), operands[0].dtype)

    return widened
