"""Two arms: the exact optimum, voi's distance from it, and wald's worst case."""

import numpy as np

import bwcro_jax as bw
from benchmarks.exact_regret import Cell, exact_regret, optimum
from benchmarks.leaderboard.page import NONE, Check, Estimate, Section, paragraphs, sweep, table
from benchmarks.refit import TWO_ARMS

# Uniform priors, from a separate float64 implementation with a cap of 400 labels.
REFERENCE: dict[Cell, float] = {
    (40, 0.5, 1, 1): 3.569,
    (1000, 0.1, 1, 1): 9.131,
    (1000, 1, 1, 1): 25.602,
    (10_000, 1, 1, 1): 69.581,
    (10_000, 10, 1, 1): 244.456,
    (10_000, 100, 1, 1): 752.498,
}
FURTHER_CELLS: list[Cell] = [
    (150, 0, 1, 1),
    (300, 20, 1, 1),
    (1_000_000, 300, 1, 1),
    (5000, 2, 0.3, 0.3),
    (5000, 1.5, 20, 20),
    (5000, 3, 2, 6),
    (5000, 3, 6, 2),
    (10_000, 0.5, 2, 78),
]
_TRIALS = 50_000
_WALD_TRIALS = 20_000
_SCALED_GAPS = np.array([0.4, 0.7, 0.9, 1.1, 1.3, 1.5, 1.8, 2.2, 3, 5, 10])


def against_the_optimum() -> Section:
    cells = [*REFERENCE, *FURTHER_CELLS]
    assert not set(cells) & set(TWO_ARMS)
    rows, errors, z_scores, ratios = [], [], [], []
    for cell in cells:
        horizon, cost, a, b = cell
        env, policies = bw.envs.BernoulliPrior(a=a, b=b), {"optimal": "bayes_optimal", "voi": "voi"}
        regret = sweep(env, policies, horizon=horizon, cost=cost, trials=_TRIALS).regret
        optimal, voi = (Estimate.of(regret.sel(policy=name)) for name in policies)
        least, exact = optimum(cell), exact_regret(cell)
        if cell in REFERENCE:
            errors.append(abs(least / REFERENCE[cell] - 1))
        z_scores.append(1.96 * abs(optimal.mean - least) / optimal.margin)
        ratios.append(exact / least)
        figures = (f"{REFERENCE.get(cell, NONE)}", f"{least:,.3f}", optimal, f"{exact:,.3f}", voi)
        setting = (f"Beta({a:g}, {b:g})", f"{horizon:,}", f"{cost:g}")
        rows.append([*setting, *map(str, figures), f"{ratios[-1]:.3f}"])
    header = ["prior", "T", "c", "reference", "optimum", "simulated", "voi", "simulated", "ratio"]
    text = paragraphs(
        "## Against the exact optimum",
        "Two arms drawn from the prior. The optimum is `bayes_optimal`'s computed regret, and the "
        "reference is a separate implementation's. voi's regret is summed over every count that it "
        f"can reach. Each is then simulated for {_TRIALS:,} trials. None of these cells was used "
        "to fit voi.",
        table(header, rows),
    )
    error, z_score, ratio = max(errors), max(z_scores), max(ratios)
    return Section(
        text,
        [
            Check(
                "bayes_optimal is within 0.1% of the reference",
                f"at most {error:.3%} off",
                Estimate(error, 0).at_most(0.001),
            ),
            Check(
                "Its simulated regret is within 4 standard errors of the computed one",
                f"at most {z_score:.1f}",
                Estimate(z_score, 0).at_most(4),
            ),
            Check(
                "voi is within 1.15 times the optimum",
                f"{min(ratios):.3f} to {ratio:.3f} in {len(cells)} cells",
                Estimate(ratio, 0).at_most(1.15),
            ),
        ],
    )


def worst_case() -> Section:
    policies, rows, checks = {"wald": "wald", "voi": "voi"}, [], []
    for horizon in (10_000, 100_000):
        gaps = (_SCALED_GAPS * horizon ** (-1 / 3)).tolist()
        env = {"kind": "two_armed", "gap": gaps}
        results = sweep(env, policies, horizon=horizon, cost=1, trials=_WALD_TRIALS)
        for policy in policies:
            scaled = results.regret.sel(policy=policy) / horizon ** (2 / 3)
            gap = float(scaled.mean("trial").idxmax("gap"))
            worst = Estimate.of(scaled.sel(gap=gap))
            rows.append([policy, f"{horizon:,}", f"{gap:.3f}", str(worst)])
            if policy == "wald":
                target = f"wald's worst case is at most 0.52·c^(1/3)·T^(2/3) at T = {horizon:,}"
                checks.append(Check(target, str(worst), worst.at_most(0.52)))
    text = paragraphs(
        "## The worst gap",
        f"Means 0.5 ± Δ/2 at c = 1, for {len(_SCALED_GAPS)} gaps from {_SCALED_GAPS[0]:g} to "
        f"{_SCALED_GAPS[-1]:g} times (c/T)^(1/3), and {_WALD_TRIALS:,} trials of each.",
        table(["policy", "T", "worst Δ", "regret ÷ c^(1/3)·T^(2/3)"], rows),
    )
    return Section(text, checks)
