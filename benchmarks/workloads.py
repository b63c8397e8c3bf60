"""What is timed, who competes in each workload, and the ratios that the project aims for."""

import dataclasses
import math
from typing import Literal

import numpy as np

DELTA = 0.5
RELEASED = "971a06f"


@dataclasses.dataclass(frozen=True)
class Workload:
    """`trials` says how many each contender runs per cell, so that each takes about a second.

    `targets` is the least that each contender's time may be, as a multiple of bwcro_jax's. One
    `through` `"vmap"` is `jit(bw.vmap(rollout))`, and on `xla`, `jax.vmap`.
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
    through: Literal["sweep", "vmap", "agent"] = "sweep"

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


def _wide_linucb(dim: int, horizon: int, trials: int) -> Workload:
    targets = {"blas": 1 if trials > 1 else 1 / 1.25} | ({"released": 8} if dim == 384 else {})
    counts = dict.fromkeys(["bwcro_jax", "sherman_morrison", *targets], trials)
    return Workload("linucb", 5, horizon, counts, targets, dim=dim)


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
        "max_width", 5, 1000, {"bwcro_jax": 8192, "xla": 1024}, {"xla": 20}, dim=5
    ),
    "`vmap` of UCB, k = 2": Workload(
        "ucb", 2, 2000, {"bwcro_jax": 4096, "xla": 4096}, {"xla": 20}, through="vmap"
    ),
    "`vmap` of `voi`, k = 10": Workload(
        "voi", 10, 2000, {"bwcro_jax": 1024, "xla": 1024}, {"xla": 8}, through="vmap"
    ),
    "`vmap` of LinUCB, d = k = 5": Workload(
        "linucb", 5, 1000, {"bwcro_jax": 256, "xla": 256}, {"xla": 30}, dim=5, through="vmap"
    ),
    **{
        f"wide LinUCB, d = {dim}, {name}": _wide_linucb(dim, steps // trials, trials)
        for dim, steps in ((128, 160_000), (384, 16_000), (768, 6400))
        for name, trials in (("32 trials", 32), ("one trial", 1))
    },
    "wide `logistic_voi`, 3 classes × 300": Workload(
        "logistic_voi", 3, 10**4, {"bwcro_jax": 16, "released": 16}, {"released": 6}, 300, cost=0.5
    ),
    **{
        f"wide agent, `{policy}`, d = 384": Workload(
            policy,
            5,
            2000,
            {"bwcro_jax": 1, "released": 1},
            {"released": 4},
            384,
            cost=0.1,
            through="agent",
        )
        for policy in ("linucb", "linear_voi")
    },
}

FIRST_SWEEP = Workload("ucb", 2, 1000, {"bwcro_jax": 100, "textbook": 100}, {})
