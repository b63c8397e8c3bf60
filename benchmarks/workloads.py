"""What is timed, who competes in each workload, and the ratios that the project aims for."""

import dataclasses
import math

import numpy as np

DELTA = 0.5


@dataclasses.dataclass(frozen=True)
class Workload:
    """`trials` says how many each contender runs per cell, so that each takes about a second.

    `targets` is the least that each contender's time may be, as a multiple of bwcro_jax's.
    """

    policy: str
    arms: int
    horizon: int
    trials: dict[str, int]
    targets: dict[str, float]
    dim: int = 0
    gaps: tuple[float, ...] = ()
    cost: float = 1.0
    noise_var: float = 0.1

    @property
    def means(self) -> np.ndarray:
        """`[cells, arms]`."""
        if self.gaps:
            return 0.5 + np.outer(self.gaps, [-0.5, 0.5])
        return (
            np.linspace(0.45, 0.55, self.arms)[None]
            if self.arms == 2
            else np.linspace(0.1, 0.9, self.arms)[None]
        )

    @property
    def unit_radius(self) -> float:
        """r(1) = √(2L)."""
        return math.sqrt(2 * math.log(2 * self.arms * self.horizon / DELTA))

    @property
    def betas(self) -> np.ndarray:
        """β(t) for t = 0..T + 1."""
        growth = np.log1p(np.arange(self.horizon + 2) / self.dim)
        return self.noise_var * (2 + 4 * self.dim * growth + 8 * math.log(4 / DELTA))


_GAPS = tuple(np.linspace(0.025, 0.5, 20).tolist())
_PUBLISHED = {"smpybandits": 8, "reinforced_lib": 256}

WORKLOADS = {
    "UCB, k = 2": Workload(
        "ucb",
        2,
        10**4,
        {
            "bwcro_jax": 32768,
            "users_policy": 32768,
            "textbook": 2048,
            "numba": 16384,
            "c": 65536,
            **_PUBLISHED,
        },
        {"numba": 2, "textbook": 15},
    ),
    "UCB, k = 10": Workload(
        "ucb", 10, 10**4, {"bwcro_jax": 8192, "textbook": 1024, "numba": 8192}, {"numba": 1}
    ),
    "UCB, k = 100": Workload(
        "ucb", 100, 10**4, {"bwcro_jax": 2048, "textbook": 256, "numba": 2048}, {"numba": 1}
    ),
    "LinUCB, d = k = 5": Workload(
        "linucb",
        5,
        10**4,
        {"bwcro_jax": 2048, "textbook": 64, "numba": 1024, "coba": 2},
        {"numba": 1.5, "textbook": 8},
        dim=5,
    ),
    "linear DMR, d = k = 5": Workload(
        "linear_dmr",
        5,
        10**4,
        {"bwcro_jax": 1024, "textbook": 32, "numba": 512},
        {"numba": 1, "textbook": 15},
        dim=5,
    ),
    "linear DMR, d = 35, k = 20": Workload(
        "linear_dmr",
        20,
        10**4,
        {"bwcro_jax": 64, "textbook": 8, "numba": 32},
        {"textbook": 10},
        dim=35,
    ),
    "WiW, 20 gaps, T = 10⁶": Workload(
        "wiw", 2, 10**6, {"bwcro_jax": 1000, "numba": 1000}, {"numba": 1}, gaps=_GAPS
    ),
    "DMR, 20 gaps, T = 10⁶": Workload(
        "dmr", 2, 10**6, {"bwcro_jax": 1000, "numba": 1000}, {"numba": 1}, gaps=_GAPS
    ),
}

FIRST_SWEEP = Workload("ucb", 2, 1000, {"bwcro_jax": 100, "textbook": 100}, {})
