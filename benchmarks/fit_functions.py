"""Prints compiler/codegen/coefficients.py: Chebyshev fits in 60-digit arithmetic (needs mpmath)."""

import textwrap
from collections.abc import Callable
from typing import Any

import mpmath as mp

mp.mp.dps = 60


def _fit(function: Callable[[Any], Any], low: Any, high: Any, terms: int, centre: float = 0) -> str:
    """The coefficients of a polynomial in (x − centre), from the constant term up."""
    fitted = mp.chebyfit(lambda u: function(u + centre), [low - centre, high - centre], terms)
    numbers = ", ".join(repr(float(coefficient)) for coefficient in reversed(fitted))
    return f"(\n{textwrap.indent(textwrap.fill(numbers + ',', 92), ' ' * 4)}\n)"


def _log(f: Any) -> Any:
    return (mp.log1p(f) - f) / f**2


def _erf(square: Any) -> Any:
    return mp.erf(mp.sqrt(square)) / mp.sqrt(square)


def _erfc(t: Any) -> Any:
    x = 3 / t - 3
    return mp.erfc(x) * mp.exp(x * x) / t


def _erf_inv(w: Any) -> Any:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def main() -> None:
    def by_dtype(single: str, double: str) -> str:
        return f'{{"float32": {single}, "float64": {double}}}'

    print('"""Polynomials, from the constant term up. benchmarks.fit_functions writes this."""')
    print("\n# fmt: off\n# (ln(1 + f) − f)/f², in f")
    print("LOG =", _fit(_log, mp.sqrt(0.5) - 1, mp.sqrt(2) - 1, 9))
    print("# erf(x)/x, in x², up to 1")
    print("ERF =", by_dtype(_fit(_erf, 0, 1, 7), _fit(_erf, 0, 1, 13)))
    print("# erfc(x)·exp(x²)/t, in t − 1/2, with t = 3/(3 + x)")
    print("ERFC =", by_dtype(_fit(_erfc, 3 / 13, 1, 10, 0.5), _fit(_erfc, 0.1, 1, 22, 0.5)))
    print("# erfinv(x)/x, in w − 5/2 up to w = 5, with w = −ln(1 − x²); and from there in √w − 4")
    print("ERF_INV_CENTRE =", _fit(_erf_inv, 0, 5, 22, 2.5))
    print("ERF_INV_TAIL =", _fit(lambda root: _erf_inv(root * root), 2.23, 6.02, 36, 4))


if __name__ == "__main__":
    main()
