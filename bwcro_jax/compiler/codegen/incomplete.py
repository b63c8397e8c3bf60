"""The incomplete beta and gamma functions, by the continued fractions of DLMF 8.17 and 8.9."""

from collections.abc import Callable

import numpy as np

from bwcro_jax.compiler.codegen.assembler import Reg
from bwcro_jax.compiler.codegen.elementary import exp, log, log1p
from bwcro_jax.compiler.codegen.memory import Allocator
from bwcro_jax.compiler.codegen.numbers import clipped, in_float64
from bwcro_jax.compiler.codegen.special import lgamma
from bwcro_jax.compiler.ir import BOOL, FLOAT64

_MOST_TERMS = 20_000  # about √a are needed
_TOLERANCE = 1e-15
_TINY = 1e-300


def _nonzero(x: Reg) -> Reg:
    return (abs(x) < _TINY).choose(_TINY, x)


def _fraction(first: Reg, terms: Callable[[Reg], tuple[Reg, Reg]], wanted: Reg) -> Reg:
    """first + a₁/(b₁ + a₂/(b₂ + …)) for `terms(n)` = (aₙ, bₙ), by Lentz's method."""
    asm, memory = first.asm, Allocator(first.asm)
    total, upper, lower = (memory.new((), FLOAT64, wanted.varying) for _ in range(3))
    count, going = memory.new((), FLOAT64, False), memory.new((), BOOL, wanted.varying)
    for cell, start in ((total, first), (upper, first), (lower, 0), (count, 1)):
        cell.store((), first.like(start))
    going.store((), wanted)

    def one_term(active: Reg) -> None:
        a, b = terms(count.load())
        upper.store((), _nonzero(b + a / upper.load()))
        lower.store((), 1 / _nonzero(b + a * lower.load()))
        change = upper.load() * lower.load()
        total.store((), total.load() * change, active)
        going.store((), active & (abs(change - 1) > _TOLERANCE))
        count.store((), count.load() + 1)

    asm.repeat(lambda: going.load() & (count.load() < _MOST_TERMS), one_term)
    return total.load()


def _halved(n: Reg) -> tuple[Reg, Reg]:
    """⌊n/2⌋, and whether n is even."""
    half = (n / 2).call("floor")
    return half, n.eq(2 * half)


@in_float64
def regularized_incomplete_beta(a: Reg, b: Reg, x: Reg) -> Reg:
    direct = x < (a + 1) / (a + b + 2)  # otherwise the fraction for 1 − x is the quick one
    p, q, y = direct.choose(a, b), direct.choose(b, a), direct.choose(x, 1 - x)

    def terms(n: Reg) -> tuple[Reg, Reg]:
        m, even = _halved(n)
        top = even.choose(m * (q - m), -(p + m) * (p + q + m))
        return top * y / ((p + (n - 1)) * (p + n)), y.like(1)

    valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)
    power = exp(a * log(x) + b * log1p(-x) + lgamma(a + b) - lgamma(p + 1) - lgamma(q))
    part = power / _fraction(y.like(1), terms, valid)
    all_at_0 = (a <= _TINY * clipped(b, 0, 1)) | b.eq(np.inf)
    all_at_1 = (b <= _TINY * clipped(a, 0, 1)) | a.eq(np.inf)
    value = clipped(direct.choose(part, 1 - part), 0, 1)
    value = (x.eq(0) | all_at_1).choose(0, value)
    value = (x.eq(1) | (all_at_0 & (x > 0))).choose(1, value)
    return (valid & ~(all_at_0 & all_at_1)).choose(value, np.nan)


def _gamma_tails(a: Reg, x: Reg) -> tuple[Reg, Reg]:
    """The mass of Gamma(a) below x, and above it."""
    # For a tiny shape, the lower tail's fraction underflows as x nears a + 1.
    above = x > (a < 1e-7).choose(0.5, a + 1)

    def terms(n: Reg) -> tuple[Reg, Reg]:
        m, even = _halved(n)
        top = above.choose(n * (a - n), even.choose(m, -(a + m)) * x)
        return top, above.choose(x - a + (2 * n + 1), a + n)

    valid = (a >= 0) & (x >= 0) & ~(a.eq(x) & (x.eq(0) | x.eq(np.inf)))
    part = exp(a * log(x) - x - lgamma(a)) / _fraction(above.choose(x - a + 1, a), terms, valid)
    # This far apart, the smaller tail is 0 in float64, and its terms could overflow.
    none_below = x.eq(0) | (a / 2 > x + 1e5)
    all_below = ((a < _TINY) & (x > 0)) | (x / 2 > a + 1e5)
    part = valid.choose((none_below | all_below).choose(0, clipped(part, 0, 1)), np.nan)
    above = all_below | (above & ~none_below)
    return above.choose(1 - part, part), above.choose(part, 1 - part)


@in_float64
def igamma(a: Reg, x: Reg) -> Reg:
    return _gamma_tails(a, x)[0]


@in_float64
def igammac(a: Reg, x: Reg) -> Reg:
    return _gamma_tails(a, x)[1]


FUNCTIONS = (regularized_incomplete_beta, igamma, igammac)
