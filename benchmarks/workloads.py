"""What is timed, who competes in each workload, and the ratios that the project aims for."""

import dataclasses
import math

import numpy as np

DELTA = 0.5


@dataclasses.dataclass(frozen=True)
class Workload:
    """`trials` says how many each contender runs per cell, so that each takes about a second.

    `targets` is the least that each contender's time may be, as a multiple of bwcro_jax's. One
    that is `mapped` is `jit(bw.vmap(rollout))` in place of a sweep, and on `xla`, `jax.vmap`.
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
    mapped: bool = False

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
_USERS = {"xla": 4.0}

WORKLOADS = {
    "UCB, k = 2": Workload(
        "ucb",
        2,
        10**4,
        {"bwcro_jax": 65536, "users_policy": 65536, "xla": 8192, "textbook": 2048}
        | {"numba": 16384, "c": 65536, **_PUBLISHED},
        {"numba": 5, "c": round(1 / 1.15, 2), "textbook": 15},
    ),
    "UCB, k = 10": Workload(
        "ucb",
        10,
        10**4,
        {"bwcro_jax": 32768, "xla": 2048, "textbook": 1024, "numba": 8192},
        {"numba": 3.2},
    ),
    "UCB, k = 100": Workload(
        "ucb",
        100,
        10**4,
        {"bwcro_jax": 4096, "xla": 512, "textbook": 256, "numba": 2048},
        {"numba": 2},
    ),
    "LinUCB, d = k = 5": Workload(
        "linucb",
        5,
        10**4,
        {"bwcro_jax": 4096, "xla": 512, "textbook": 64, "numba": 1024, "coba": 2},
        {"numba": 2.3, "textbook": 8},
        dim=5,
    ),
    "linear DMR, d = k = 5": Workload(
        "linear_dmr",
        5,
        10**4,
        {"bwcro_jax": 2048, "textbook": 32, "numba": 512},
        {"numba": 3.3, "textbook": 15},
        dim=5,
    ),
    "linear DMR, d = 35, k = 20": Workload(
        "linear_dmr",
        20,
        10**4,
        {"bwcro_jax": 64, "textbook": 8, "numba": 32},
        {"numba": 2.8, "textbook": 10},
        dim=35,
    ),
    "WiW, 20 gaps, T = 10⁶": Workload(
        "wiw", 2, 10**6, {"bwcro_jax": 1000, "numba": 1000}, {"numba": 2.5}, gaps=_GAPS
    ),
    "DMR, 20 gaps, T = 10⁶": Workload(
        "dmr", 2, 10**6, {"bwcro_jax": 1000, "numba": 1000}, {"numba": 2.5}, gaps=_GAPS
    ),
    "a user's `random.beta`, k = 10": Workload(
        "plain_thompson", 10, 1000, {"bwcro_jax": 1024, "xla": 1024}, _USERS
    ),
    "a user's `argsort`, k = 10": Workload(
        "top_two", 10, 1000, {"bwcro_jax": 32768, "xla": 4096}, _USERS
    ),
    "a user's `while_loop`, k = 10": Workload(
        "kl_ucb", 10, 1000, {"bwcro_jax": 4096, "xla": 2048}, _USERS
    ),
    "a user's `eigvalsh`, d = k = 5": Workload(
        "max_width", 5, 1000, {"bwcro_jax": 2048, "xla": 128}, {"xla": 20}, dim=5
    ),
    "`vmap` of UCB, k = 2": Workload(
        "ucb", 2, 2000, {"bwcro_jax": 4096, "xla": 4096}, {"xla": 20}, mapped=True
    ),
    "`vmap` of `voi`, k = 10": Workload(
        "voi", 10, 2000, {"bwcro_jax": 1024, "xla": 1024}, {"xla": 8}, mapped=True
    ),
    "`vmap` of LinUCB, d = k = 5": Workload(
        "linucb", 5, 1000, {"bwcro_jax": 256, "xla": 256}, {"xla": 30}, dim=5, mapped=True
    ),
}

FIRST_SWEEP = Workload("ucb", 2, 1000, {"bwcro_jax": 100, "textbook": 100}, {})
