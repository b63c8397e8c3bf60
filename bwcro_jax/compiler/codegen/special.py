"""The error function, its inverse, and the logarithm of the gamma function with its derivative."""

import math
from collections.abc import Callable

import numpy as np

from bwcro_jax.compiler.codegen import coefficients
from bwcro_jax.compiler.codegen.assembler import Reg
from bwcro_jax.compiler.codegen.elementary import exp, log, positive_log, sin, tan
from bwcro_jax.compiler.codegen.numbers import clipped, in_float64, polynomial
from bwcro_jax.compiler.ir import FLOAT32

# M. Giles, "Approximating the erfinv function" (2010). XLA uses it too, so normals are JAX's.
_GILES_CENTRE = (
    1.50140941, 0.246640727, -0.00417768164, -0.00125372503, 0.00021858087,
    -4.39150654e-06, -3.5233877e-06, 3.43273939e-07, 2.81022636e-08,
)  # fmt: skip
_GILES_TAIL = (
    2.83297682, 1.00167406, 0.00943887047, -0.0076224613, 0.00573950773,
    -0.00367342844, 0.00134934322, 0.000100950558, -0.000200214257,
)  # fmt: skip
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B₂, B₄, …
_STIRLING_FROM = 10


def _erf_near_zero(x: Reg) -> Reg:
    return x * polynomial(x * x, coefficients.ERF[x.dtype.name])


def _erfc_of_size(x: Reg) -> Reg:
    """erfc |x|, as exp(−x²)·t·Q(t) with t = 3/(3 + |x|)."""
    size = clipped(abs(x), 0, 10 if x.dtype == FLOAT32 else 27)
    t, square = 3 / (3 + size), size * size
    tail = exp(-square) * t * polynomial(t - 0.5, coefficients.ERFC[x.dtype.name])
    return tail.fma((-size).fma(size, square), tail)  # what rounding took off the square


def erf(x: Reg) -> Reg:
    return (abs(x) < 1).choose(_erf_near_zero(x), (1 - _erfc_of_size(x)).call("copysign", x))


def erfc(x: Reg) -> Reg:
    tail = _erfc_of_size(x)
    return x.eq(0).choose(1, (x < 0).choose(2 - tail, tail))


def erf_inv(x: Reg) -> Reg:
    """x times a polynomial in w = −ln(1 − x²), or in √w for the one draw in 300 with w ≥ 5."""
    single, inside = x.dtype == FLOAT32, (1 - x) * (1 + x)
    minus_w = positive_log(inside)

    def tail() -> Reg:
        root = (-minus_w).call("sqrt")
        ratio = (
            polynomial(root - 3, _GILES_TAIL)
            if single
            else polynomial(root - 4, coefficients.ERF_INV_TAIL)
        )
        return (inside > 0).choose(ratio, inside.eq(0).choose(x.like(np.inf), np.nan))

    centre = polynomial(-2.5 - minus_w, _GILES_CENTRE if single else coefficients.ERF_INV_CENTRE)
    return x * x.asm.patched(centre, ~(inside > math.exp(-5)), tail)


def _raised(x: Reg, gather: Callable[[Reg, Reg], Reg], start: float) -> tuple[Reg, Reg]:
    """Step x up to where Stirling's series holds, gathering the values that it passes."""
    gathered = x.like(start)
    for _ in range(_STIRLING_FROM):
        low = x < _STIRLING_FROM
        gathered, x = low.choose(gather(gathered, x), gathered), low.choose(x + 1, x)
    return x, gathered


def _angle(x: Reg) -> Reg:
    """πx, less whole turns of π."""
    return (x - x.call("roundeven")) * math.pi


def _by_parity(x: Reg, value: Reg) -> Reg:
    """`value`, negated if the integer nearest to x is odd."""
    half = x.call("roundeven") / 2
    return half.eq(half.call("floor")).choose(value, -value)


@in_float64
def sinpi(x: Reg) -> Reg:
    value = _by_parity(x, sin(_angle(x)))
    return value.eq(0).choose(value.call("copysign", x), value)


@in_float64
def cospi(x: Reg) -> Reg:
    return _by_parity(x, sin((0.5 - abs(x - x.call("roundeven"))) * math.pi)) + 0


def _is_negative_integer(x: Reg) -> Reg:
    return (x < 0) & x.eq(x.call("floor"))


@in_float64
def lgamma(x: Reg) -> Reg:
    z, product = _raised((x < 0).choose(1 - x, x), Reg.__mul__, 1)
    terms = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(BERNOULLI, 1)]
    series = math.log(2 * math.pi) / 2 + polynomial(1 / (z * z), terms) / z
    value = (z - 0.5) * (log(z) - 1) - 0.5 + series - log(product)
    value = (x < 0).choose(log(math.pi / abs(sin(_angle(x)))) - value, value)
    infinite = x.eq(np.inf) | _is_negative_integer(x)
    return infinite.choose(np.inf, (x.eq(1) | x.eq(2)).choose(0, value))


@in_float64
def digamma(x: Reg) -> Reg:
    z, passed = _raised((x < 0).choose(1 - x, x), lambda total, x: total + 1 / x, 0)
    terms = [b / (2 * n) for n, b in enumerate(BERNOULLI, 1)]
    value = log(z) - 0.5 / z - polynomial(1 / (z * z), terms) / (z * z) - passed
    value = (x < 0).choose(value - math.pi / tan(_angle(x)), value)
    return _is_negative_integer(x).choose(np.nan, value)


FUNCTIONS = (erf, erfc, erf_inv, sinpi, cospi, lgamma, digamma)
