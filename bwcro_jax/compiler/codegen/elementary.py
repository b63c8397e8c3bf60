"""Elementary functions as inline polynomials: a maths library would take a lane at a time."""

import math

import numpy as np

from bwcro_jax.compiler.codegen import coefficients
from bwcro_jax.compiler.codegen.assembler import Reg
from bwcro_jax.compiler.codegen.memory import Allocator
from bwcro_jax.compiler.codegen.numbers import (
    clipped,
    convert,
    in_float64,
    integer_like,
    is_nan,
    polynomial,
)
from bwcro_jax.compiler.ir import FLOAT32, INT32

_LN2 = math.log(2)
# Each a head with few digits, so that its multiples are exact, and what is left.
_LN2_PARTS = (0.693359375, -2.1219444005469057e-4)
_HALF_PI_PARTS = (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)
_LARGEST_ANGLE = 2.0**50
_LARGE = 2.0**28  # 1 is lost beside its square


def _terms(x: Reg, single: int, double: int) -> range:
    return range(single if x.dtype == FLOAT32 else double)


def _nearest(x: Reg, factor: float) -> tuple[Reg, Reg]:
    """x·factor rounded, as a float and as an integer. Adding 1.5·2^digits drops the fraction."""
    magic, whole = x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant), integer_like(x)
    shifted = x.fma(factor, magic)
    return shifted - magic, shifted.bits_as(whole) - magic.bits_as(whole)


def _scaled(x: Reg, exponent: Reg) -> Reg:
    """x·2^exponent, in two steps so that neither factor overflows."""
    info, half = np.finfo(x.dtype), exponent >> 1
    for part in (half, exponent - half):
        x = x * ((part + (info.maxexp - 1)) << info.nmant).bits_as(x.dtype)
    return x


def _near_zero_expm1(r: Reg) -> Reg:
    series = polynomial(r, [1 / math.factorial(n + 2) for n in _terms(r, 6, 12)])
    return (r * r).fma(series, r)


def exp(x: Reg) -> Reg:
    reach = 1.1 * np.finfo(x.dtype).maxexp * _LN2
    x = clipped(x, -reach, reach)
    turns, exponent = _nearest(x, 1 / _LN2)
    rest = turns.fma(-_LN2_PARTS[1], turns.fma(-_LN2_PARTS[0], x))
    return _scaled(_near_zero_expm1(rest) + 1, exponent)


def exp2(x: Reg) -> Reg:
    x = clipped(x, -1.1 * np.finfo(x.dtype).maxexp, 1.1 * np.finfo(x.dtype).maxexp)
    turns, exponent = _nearest(x, 1)
    return _scaled(_near_zero_expm1((x - turns) * _LN2) + 1, exponent)


def expm1(x: Reg) -> Reg:
    return (abs(x) < _LN2 / 2).choose(_near_zero_expm1(x).call("copysign", x), exp(x) - 1)


def _split_log(x: Reg) -> tuple[Reg, Reg]:
    """e and ln m, for a positive, finite x = m·2^e with m from √½ to √2."""
    digits, whole = np.finfo(x.dtype).nmant, integer_like(x)
    lowest = int(np.array(math.sqrt(0.5), x.dtype).view(whole))
    bits = x.bits_as(whole) - lowest
    f = ((bits & (1 << digits) - 1) + lowest).bits_as(x.dtype) - 1
    exponent = convert(convert(bits >> digits, INT32), x.dtype)
    if x.dtype == FLOAT32:
        return exponent, (f * f).fma(polynomial(f, coefficients.LOG), f)
    s = f / (2 + f)  # ln(1 + f) = 2·artanh s, and 2s = f − s·f
    series = s * s * polynomial(s * s, [2 / (2 * n + 3) for n in range(10)])
    return exponent, s.fma(series - f, f)


def positive_log(x: Reg) -> Reg:
    exponent, rest = _split_log(x)
    return exponent.fma(_LN2, rest)


def _with_log_limits(x: Reg, usual: Reg) -> Reg:
    limit = x.eq(0).choose(-np.inf, (x > 0).choose(x, np.nan))
    return ((x > 0) & (x < np.inf)).choose(usual, limit)


def log(x: Reg) -> Reg:
    return _with_log_limits(x, positive_log(x))


def log2(x: Reg) -> Reg:
    exponent, rest = _split_log(x)
    return _with_log_limits(x, rest.fma(1 / _LN2, exponent))


def log1p(x: Reg) -> Reg:
    total = x + 1
    corrected = positive_log(total) + (x - (total - 1)) / total
    return total.eq(1).choose(x, _with_log_limits(total, corrected))


def logistic(x: Reg) -> Reg:
    return 1 / (1 + exp(-x))


def tanh(x: Reg) -> Reg:
    grown = expm1(2 * clipped(abs(x), 0, 20))
    return (grown / (grown + 2)).call("copysign", x)


def round_away(x: Reg) -> Reg:
    whole = x.call("trunc")
    return (abs(x - whole) >= 0.5).choose(whole + x.like(1).call("copysign", x), whole)


def fmod(x: Reg, y: Reg) -> Reg:
    """Exact, by long division."""
    asm, whole = x.asm, integer_like(x)
    size, valid = abs(y), (abs(x) < np.inf) & (abs(y) > 0)
    rest = Allocator(asm).new((), x.dtype, valid.varying)
    rest.store((), abs(x))

    def subtract(active: Reg) -> None:
        digits, left = np.finfo(x.dtype).nmant, rest.load()
        lift = (left.bits_as(whole) - size.bits_as(whole)) >> digits << digits
        rest.store((), left - (size.bits_as(whole) + lift).bits_as(x.dtype), active)

    asm.repeat(lambda: valid & (rest.load() >= size), subtract)
    return valid.choose(rest.load().call("copysign", x), np.nan)


@in_float64
def pow(x: Reg, y: Reg) -> Reg:
    size, whole = abs(x), y.eq(y.call("trunc"))
    power = exp(y * log(size))

    def by_squaring() -> Reg:  # so that 10² is exactly 100
        product, square, count = x.like(1), size, convert(abs(y), INT32)
        for bit in range(6):
            product, square = (
                (count & 1 << bit).ne(0).choose(product * square, product),
                square * square,
            )
        return (y < 0).choose(1 / product, product)

    power = x.asm.patched(power, x.asm.aligned(whole & (abs(y) < 64), power)[0], by_squaring)
    odd = whole & (y / 2).ne((y / 2).call("trunc"))
    power = odd.choose(power.call("copysign", x), power)
    power = ((x < 0) & (size < np.inf) & ~whole).choose(np.nan, power)
    return (x.eq(1) | (size.eq(1) & abs(y).eq(np.inf))).choose(1, power)


@in_float64
def cbrt(x: Reg) -> Reg:
    root = exp(log(abs(x)) / 3)
    polished = root - (root - abs(x) / (root * root)) / 3
    return is_nan(polished).choose(root, polished).call("copysign", x)


def _sine(x: Reg, quarter_turns: int) -> Reg:
    """sin(x + quarter_turns·π/2) in float64. NaN for angles too large to reduce."""
    turns, count = _nearest(x, 2 / math.pi)
    rest, count = x, count + quarter_turns
    for part in _HALF_PI_PARTS:
        rest = turns.fma(-part, rest)
    series = [(-1) ** (n // 2) / math.factorial(n) for n in range(20)]
    sine, cosine = (
        rest * polynomial(rest * rest, series[1::2]),
        polynomial(rest * rest, series[::2]),
    )
    value = (count & 1).eq(0).choose(sine, cosine)
    return (abs(x) < _LARGEST_ANGLE).choose((count & 2).eq(0).choose(value, -value), np.nan)


@in_float64
def sin(x: Reg) -> Reg:
    return x.eq(0).choose(x, _sine(x, 0))


@in_float64
def cos(x: Reg) -> Reg:
    return _sine(x, 1)


@in_float64
def tan(x: Reg) -> Reg:
    return sin(x) / cos(x)


@in_float64
def atan2(y: Reg, x: Reg) -> Reg:
    steep = abs(y) > abs(x)
    slope = steep.choose(abs(x) / abs(y), abs(y) / abs(x))
    slope = abs(x).eq(abs(y)).choose(x.eq(0).choose(x.like(0), 1), slope)
    for scale in (1, 0.25):  # halve the angle; the slope is kept doubled, so it cannot underflow
        slope = slope / (0.5 + 0.5 * (scale * slope).fma(slope, 1).call("sqrt"))
    angle = slope * polynomial(slope * slope, [(-1 / 16) ** n / (2 * n + 1) for n in range(12)])
    angle = steep.choose(math.pi / 2 - angle, angle)
    return (x.bits_as(integer_like(x)) < 0).choose(math.pi - angle, angle).call("copysign", y)


@in_float64
def atan(x: Reg) -> Reg:
    return atan2(x, x.like(1))


@in_float64
def asin(x: Reg) -> Reg:
    return atan2(x, ((1 - x) * (1 + x)).call("sqrt"))


@in_float64
def acos(x: Reg) -> Reg:
    return atan2(((1 - x) * (1 + x)).call("sqrt"), x)


@in_float64
def cosh(x: Reg) -> Reg:
    root = exp(abs(x) / 2)
    return root / 2 * root + 0.5 / (root * root)


@in_float64
def sinh(x: Reg) -> Reg:
    return tanh(x) * cosh(x)


@in_float64
def atanh(x: Reg) -> Reg:
    return (log1p(x) - log1p(-x)).call("copysign", x) / 2


@in_float64
def asinh(x: Reg) -> Reg:
    size = abs(x)
    usual = log1p(size + x * x / (1 + x.fma(x, 1).call("sqrt")))
    return (size < _LARGE).choose(usual, log(size) + _LN2).call("copysign", x)


@in_float64
def acosh(x: Reg) -> Reg:
    usual = log1p((x - 1) + ((x - 1) * (x + 1)).call("sqrt"))
    return (x < 1).choose(np.nan, (x < _LARGE).choose(usual, log(x) + _LN2))


COMMON = (exp, exp2, expm1, log, log2, log1p, logistic, tanh)
RARE = (pow, cbrt, sin, cos, tan, atan2, atan, asin, acos, cosh, sinh, atanh, asinh, acosh)
