"""Inlined random numbers for the Numba loops, several times quicker than `np.random` there."""

import math

import numba
import numpy as np

inlined = numba.njit(inline="always", fastmath=True, error_model="numpy")
_U = np.uint64

# The ziggurat of Marsaglia and Tsang, with 256 layers of equal area.
_TAIL_START, _LAYER_AREA = 3.6541528853610088, 0.00492867323399


def _layer_edges() -> np.ndarray:
    edges = [_LAYER_AREA * math.exp(_TAIL_START**2 / 2), _TAIL_START]
    for _ in range(254):
        edges.append(
            math.sqrt(-2 * math.log(_LAYER_AREA / edges[-1] + math.exp(-(edges[-1] ** 2) / 2)))
        )
    return np.array([*edges, 0.0])


_EDGES = _layer_edges()
_HEIGHTS = np.exp(-(_EDGES**2) / 2)


@inlined
def bits(state: np.uint64) -> tuple[np.uint64, np.uint64]:
    """SplitMix64: the next state and 64 random bits."""
    state += _U(0x9E3779B97F4A7C15)
    mixed = (state ^ (state >> _U(30))) * _U(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> _U(27))) * _U(0x94D049BB133111EB)
    return state, mixed ^ (mixed >> _U(31))


@inlined
def seeded(seed: int, trial: int) -> np.uint64:
    return bits(_U(seed) << _U(32) | _U(trial))[1]


@inlined
def uniform(state: np.uint64) -> tuple[np.uint64, float]:
    state, word = bits(state)
    return state, np.int64(word >> _U(11)) * 2.0**-53


@numba.njit(fastmath=True, error_model="numpy")
def _outside_the_core(state: np.uint64, layer: int, x: float) -> tuple[np.uint64, float, bool]:
    if layer:
        state, u = uniform(state)
        height = _HEIGHTS[layer] + u * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
        return state, x, height < math.exp(-x * x / 2)
    while True:
        state, u = uniform(state)
        state, v = uniform(state)
        beyond = -math.log(1 - u) / _TAIL_START
        if -2 * math.log(1 - v) > beyond * beyond:
            return state, math.copysign(_TAIL_START + beyond, x), True


@numba.njit(fastmath=True, error_model="numpy", forceinline=True)
def normal(state: np.uint64) -> tuple[np.uint64, float]:
    while True:
        state, word = bits(state)
        layer = word & _U(255)
        x = (np.int64(word) >> 11) * 2.0**-52 * _EDGES[layer]
        if abs(x) < _EDGES[layer + _U(1)]:
            return state, x
        state, x, accepted = _outside_the_core(state, np.int64(layer), x)
        if accepted:
            return state, x
