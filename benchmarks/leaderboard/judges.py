"""A cheap, biased judge beside people: on HANNA's real judges, and on drawn offsets."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import bwcro_jax as bw
from benchmarks.leaderboard.page import Check, Estimate, Section, paragraphs, ratio, sweep, table
from bwcro_jax.envs.scores import score_table
from bwcro_jax.planning.judges import measured_bias

_KEYS = {"horizon": [10_000, 100_000], "cost": [0.1, 0.5, 2.0, 10.0]}
_TRIALS = {"paired_voi": 8192, "voi": 256}  # voi is slower, and varies less
_POLICIES = {name: name for name in _TRIALS}
_SYNTHETIC = [f"synthetic {number}" for number in range(1, 6)]


def _offer(bias_sd: object) -> dict[str, object]:
    return {"sources": {"human": {}, "judge": {"price": 0.01, "bias_sd": bias_sd}}}


def _worst(ours: xr.Dataset, alone: xr.Dataset) -> Estimate:
    cells = [{"horizon": t, "cost": c} for t in ours.horizon.values for c in ours.cost.values]
    return max(ratio(ours.sel(cell), alone.sel(cell)) for cell in cells)


def _runs(env: bw.Env, labels: object = None) -> list[xr.Dataset]:
    return [sweep(env, {x: x}, labels=labels, trials=n, **_KEYS) for x, n in _TRIALS.items()]


def _geometric_mean(ratios: list[Estimate]) -> Estimate:
    """With the widest margin, since they share their trials."""
    means, margins = np.array(ratios).T
    return Estimate(float(np.exp(np.log(means).mean())), float(margins.max()))


def biased_judge(data: Path) -> Section:
    ratings = pd.read_csv(data / "hanna/ratings.csv").query("model != 'Human'")
    judges, random = list(ratings.columns[3:]), np.random.default_rng(0)
    for name in _SYNTHETIC:
        offsets = {model: random.normal(0, 0.01) for model in ratings.model.unique()}
        errors = ratings.model.map(offsets) + random.normal(0, 0.15, len(ratings))
        ratings[name] = ratings.human + errors
    alone, rows, found = _runs(bw.envs.Scores(table=ratings, score_column="human")), [], {}
    for judge in [*judges, *_SYNTHETIC]:
        env = bw.envs.Scores(table=ratings, score_column={"human": "human", "judge": judge})
        bias_sd = measured_bias(*score_table(env).by_source.values())
        pairs = zip(_runs(env, _offer(bias_sd)), alone, strict=True)
        found[judge] = [figure(*pair) for pair in pairs for figure in (ratio, _worst)]
        rows.append([judge, f"{bias_sd:.3f}", *map(str, found[judge])])

    drawn = {"env": bw.envs.BernoulliPrior(arms=5), "horizon": 10_000, "cost": 1, "trials": 4096}
    people = sweep(policies=_POLICIES, **drawn)  # type: ignore[arg-type]
    biases = [0.0, 0.02, 0.1, 0.3]
    helped = sweep(policies=_POLICIES, labels=_offer(biases), **drawn)  # type: ignore[arg-type]
    by_bias = [
        [name]
        + [
            str(ratio(helped.sel(policy=name, judge_bias_sd=b), people.sel(policy=name)))
            for b in biases
        ]
        for name in _POLICIES
    ]
    text = paragraphs(
        "## A biased judge",
        "HANNA (Chhun, Suchanek and Clavel 2024): 10 systems on 96 prompts, rated by people and by "
        "five language models. A judge's rating costs 1% of a person's, and its `bias_sd` is as "
        "the planner measures it on the whole table. Each figure is the regret with both sources "
        "over that with people alone, in geometric mean and in the worst cell, of T = 10,000 and "
        f"100,000 and c = 0.1, 0.5, 2 and 10. `paired_voi` has {_TRIALS['paired_voi']:,} trials, "
        f"and `voi` {_TRIALS['voi']}. A synthetic judge is the people's rating, plus noise of "
        "deviation 0.15 and an offset of deviation 0.01. The best two systems are 0.011 apart.",
        table(["judge", "bias_sd", *(x for p in _POLICIES for x in (p, "worst cell"))], rows),
        "The same ratio where the offsets are drawn: 5 uniform-prior arms, T = 10,000, c = 1.",
        table(["policy", *(f"bias_sd = {b:g}" for b in biases)], by_bias),
    )
    real, made = (_geometric_mean([found[x][0] for x in each]) for each in (judges, _SYNTHETIC))
    worst = max(found[judge][1] for judge in judges)
    bounds = {
        "with any real judge, paired_voi has at most 1.25 times its regret": (worst, 1.25),
        "and at most 1.05 times in geometric mean": (real, 1.05),
        "with nearly unbiased judges it has at most half": (made, 0.5),
    }
    return Section(text, [Check(name, str(x), x.at_most(at)) for name, (x, at) in bounds.items()])
