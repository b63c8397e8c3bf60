"""Refit the built-in policies' fitted constants with `bw.tune`, and ablate each on other problems.

It prints Markdown, and changes no default.
"""

import argparse
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import bwcro_jax as bw
from benchmarks.leaderboard.choosing import generated
from benchmarks.leaderboard.page import paragraphs, table
from bwcro_jax.tuning.result import paired_gain

Keys = dict[str, Any]
Rows = Sequence[Sequence[Any]]

# The training problems. The leaderboard judges no policy on any of them.
TWO_ARMS = [  # horizon, cost, and the Beta prior's a and b
    (100, 0.05, 1, 1),
    (200, 2, 1, 1),
    (500, 0.3, 1, 1),
    (3000, 2, 1, 1),
    (20_000, 40, 1, 1),
    (50_000, 20, 1, 1),
    (2000, 3, 0.5, 0.5),
    (2000, 2, 4, 4),
    (2000, 1, 1, 9),
    (2000, 2, 9, 1),
    (5000, 0.7, 2, 60),
]
ORDERS = [  # horizon, cost, delay, rounds, and a of the prior Beta(a, a)
    (5000, 0.7, 0, 1, 1),
    (5000, 0.7, 0, 2, 1),
    (20_000, 5, 0, 3, 2),
    (3000, 2, 0, 6, 1),
    (20_000, 3, 2000, 2, 1),
    (5000, 0.7, 8, None, 1),
    (20_000, 3, 150, None, 2),
    (3000, 0.4, 200, None, 1),
    (4000, 3, 1200, None, 1),
    (500, 0.2, 25, None, 1),
    (6000, 1.5, 60, None, 1),
    (2000, 2, 40, None, 1),
]
UNKNOWN_HORIZON: Keys = {
    "env": {"kind": "bernoulli_prior", "arms": [3, 16]},
    "horizon": [900, 9000, 90_000],
    "cost": [0.15, 1.5, 8],
}


class Constant(NamedTuple):
    """The range to search, and the value that takes the constant's effect away."""

    low: float
    high: float
    off: float


class Fit(NamedTuple):
    """`search_trials` go to each candidate, and 32 times as many to each row of the ablation."""

    kind: str
    constants: Mapping[str, Constant]
    training: Keys
    held_out: Keys
    search_trials: int
    generations: int = 30
    population: int = 16


def _columns(rows: Rows) -> list[bw.Each]:
    return [bw.Each(column, name="problem") for column in zip(*rows, strict=True)]


def _two_arms(rows: Rows) -> Keys:
    horizon, cost, a, b = _columns(rows)
    return {"env": {"kind": "bernoulli_prior", "a": a, "b": b}, "horizon": horizon, "cost": cost}


def _orders(rows: Rows) -> Keys:
    horizon, cost, delay, rounds, a = _columns(rows)
    env, labels = {"kind": "bernoulli_prior", "a": a, "b": a}, {"delay": delay, "rounds": rounds}
    return {"env": env, "labels": labels, "horizon": horizon, "cost": cost}


def _ratings(rows: Rows, horizon: int, cost: list[float]) -> Keys:
    """Each row is the lowest and highest mean, the correlation, and the number of candidates.

    It gives a table of 0/1 ratings, and one of real ratings whose variances differ.
    """
    envs, random = dict[str, bw.Env](), np.random.default_rng(horizon)
    for low, high, correlation, candidates in rows:
        ones = generated(low, high, correlation, candidates, seed=1)
        marks = ones + random.uniform(0, 1, candidates) * random.normal(size=ones.shape)
        envs |= {f"{low} {x}": bw.envs.Scores(table=y) for x, y in enumerate((ones, marks))}
    return {"env": envs, "horizon": horizon, "cost": cost}


def _judged(arms: list[int], horizon: int, bias_sd: list[float]) -> Keys:
    labels = {"sources": {"human": {}, "judge": {"price": 0.02, "bias_sd": bias_sd}}}
    env = {"kind": "bernoulli_prior", "arms": arms}
    return {"env": env, "labels": labels, "horizon": horizon, "cost": 2}


def _classes(rows: Rows, horizon: int, cost: list[float]) -> Keys:
    """Each row is the rows, features and classes of a table, and the classes' separation."""
    envs, random = {}, np.random.default_rng(horizon)
    for row in rows:
        count, features, classes, separation = row
        labels = random.integers(classes, size=count)
        centres = separation * random.normal(size=(classes, features)) / features**0.5
        points = centres[labels] + random.normal(size=(count, features))
        envs[str(row)] = bw.envs.Classification(features=points, labels=labels, reveals="class")
    return {"env": envs, "horizon": horizon, "cost": cost}


_VALUATION = {
    "log_scale": Constant(-1.5, 1.5, off=0),
    "z_decay": Constant(0.2, 1.2, off=0.5),  # the bare normal tail
    "leader_weight": Constant(0.3, 2, off=1),
}
_WEIGHTS = "stated_variance", "pooled_variance", "zero_correlation", "pooled_correlation"

FITS: dict[str, Callable[[], Fit]] = {
    "voi": lambda: Fit(
        "voi",
        _VALUATION,
        _two_arms(TWO_ARMS),
        {
            "env": {"kind": "bernoulli_prior", "arms": [2, 5]},
            "horizon": [1000, 10_000],
            "cost": [0.1, 1, 10],
        },
        search_trials=1024,
    ),
    "voi_orders": lambda: Fit(
        "voi",
        {"delay_weight": Constant(0.5, 32, off=0), "urgency_power": Constant(0.02, 1, off=1)},
        _orders(ORDERS),
        _orders([(10_000, 1, *terms, 1) for terms in ((0, 1), (0, 3), (100, None), (1000, None))]),
        search_trials=128,
    ),
    "anytime_voi": lambda: Fit(
        "anytime_voi",
        {"lookahead": Constant(1, 9, off=1), "growth": Constant(0.5, 1, off=1)}
        | {key: _VALUATION[key] for key in ["leader_weight"]},
        UNKNOWN_HORIZON,
        {
            "env": {"kind": "bernoulli_prior", "arms": [2, 5, 20]},
            "horizon": [1000, 10_000, 100_000],
            "cost": [0.1, 1, 10],
        },
        search_trials=256,
    ),
    "paired_voi": lambda: Fit(
        "paired_voi",
        _VALUATION | {f"{name}_weight": Constant(1, 100, off=0.01) for name in _WEIGHTS},
        _ratings([(0.3, 0.7, 0.6, 5), (0.5, 0.9, 0.9, 12), (0.1, 0.6, 0.2, 30)], 20_000, [1]),
        _ratings([(0.6, 0.8, 0.8, 20), (0.05, 0.95, 0, 20), (0.2, 0.4, 0.5, 8)], 10_000, [0.1, 2]),
        search_trials=64,
    ),
    "paired_voi_judged": lambda: Fit(
        "paired_voi",
        {"bias_weight": Constant(0.25, 8, off=1)},
        _judged([3, 8], 5000, [0.03, 0.15]),
        _judged([5], 20_000, [0.02, 0.1]),
        search_trials=256,
        generations=10,
        population=8,
    ),
    "forgetting_voi": lambda: Fit(
        "forgetting_voi",
        _VALUATION,
        {
            "env": {"kind": "drifting", "rate": [3e-4, 3e-3], "arms": [2, 4]},
            "horizon": 4000,
            "cost": [0.3, 2],
        },
        {
            "env": {
                "kind": "drifting",
                "rate": [1e-4, 1e-3],
                "arms": 3,
                "change": ["gradual", "abrupt"],
            },
            "horizon": 10_000,
            "cost": [0.1, 1],
        },
        search_trials=64,
    ),
    "logistic_voi": lambda: Fit(
        "logistic_voi",
        {"optimism": Constant(0.3, 30, off=1)},
        _classes([(5000, 8, 2, 2), (400, 16, 3, 2), (5000, 12, 5, 3)], 2000, [0.2, 1]),
        _classes([(5000, 20, 2, 1.5), (300, 6, 4, 2.5)], 4000, [0.1, 2]),
        search_trials=16,
        generations=10,
        population=4,
    ),
}


def _change(results: xr.Dataset, row: str, baseline: str = "defaults") -> str:
    gain = paired_gain(results, row, baseline)
    return f"{-float(gain['mean']):+z.1%} ± {float(gain['high'] - gain['mean']):.1%}"


def refit(name: str, fit: Fit) -> str:
    """The refitted constants, and how each change to the defaults changes the held-out regret."""
    start = bw.policies.KINDS[fit.kind]()
    sizes: Keys = {key: getattr(fit, key) for key in ("search_trials", "generations", "population")}
    over = {key: (low, high) for key, (low, high, _) in fit.constants.items()}
    tuned = bw.tune(start, over, **sizes, **fit.training, pairing="arm")
    policies = {"defaults": start, "all": tuned.policy}
    for key, constant in fit.constants.items():
        policies[f"{key} off"] = dataclasses.replace(start, **{key: constant.off})
    keys: Keys = {"trials": 32 * fit.search_trials, "pairing": "arm", "curve_points": 1}
    results = bw.run(policies=policies, **keys, **fit.held_out)
    rows = [
        [
            f"`{key}`",
            f"{getattr(start, key):g}",
            f"{tuned.values[key]:.3g}",
            f"{off:g}",
            _change(results, f"{key} off"),
        ]
        for key, (_, _, off) in fit.constants.items()
    ]
    return paragraphs(
        f"### {name}",
        table(["constant", "default", "refit", "off", "held-out regret with it off"], rows),
        f"The refit changes the regret by {_change(tuned.results, 'tuned', 'start')} on fresh "
        f"trials of the training problems, and by {_change(results, 'all')} on the held-out ones.",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.refit", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(FITS), default=list(FITS))
    for name in parser.parse_args().only:
        print(refit(name, FITS[name]()), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
