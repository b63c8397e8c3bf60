"""Rules for float32 functions that XLA's native code would compute one lane at a time."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.engine.lanes.registry import Call, rule

# M. Giles, "Approximating the erfinv function" (2010): the approximation that XLA itself uses.
_ERFINV_CENTRE = (
    2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
    -0.00125372503, -0.00417768164, 0.246640727, 1.50140941,
)  # fmt: skip
_ERFINV_TAIL = (
    -0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
    -0.0076224613, 0.00943887047, 1.00167406, 2.83297682,
)  # fmt: skip


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    total = lax.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = lax.add(lax.mul(total, x), np.float32(coefficient))
    return total


@rule("erf_inv")
def _erf_inv(call: Call) -> Any:
    (x,) = call.args
    if x.dtype != jnp.float32:
        return call.bind(x)
    w = -lax.log((1 - x) * (1 + x))
    centre, tail = _polynomial(_ERFINV_CENTRE, w - 2.5), _polynomial(_ERFINV_TAIL, lax.sqrt(w) - 3)
    return x * lax.select(w < 5, centre, lax.select(w == np.inf, w, tail))


@rule("log1p")
def _log1p(call: Call) -> Any:
    (x,) = call.args
    if x.dtype != jnp.float32:
        return call.bind(x)
    # ln(1 + x) = 2·artanh(s). Near 0 its series keeps the digits that 1 + x would round away.
    s = x / (2 + x)
    series = s * _polynomial((2 / 9, 2 / 7, 2 / 5, 2 / 3, 2), s * s)
    return lax.select(lax.abs(x) < 0.3, series, lax.log(1 + x))
