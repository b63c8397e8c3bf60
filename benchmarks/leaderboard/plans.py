"""Following the planner's advice on real tables, from pilots drawn out of them."""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import xarray as xr

import bwcro_jax as bw
from benchmarks.leaderboard.page import NONE, Check, Estimate, Section, paragraphs, sweep, table
from bwcro_jax.planning import Plan, simulation

_HORIZON, _LABEL_COST, _VALUES = 100_000, 0.5, (0.05, 1.0)
_PILOTS, _SIZES = 30, (20, 100)
_PLAN_TRIALS, _RUNS = 512, 64
_SLICE = 8
# The mean promise and gain of the planner of commit fdd40f1, by table and size, for each value. It
# had the same pilots, trials and seeds. It refuses ratings in [0, 1], so AlpacaEval's were less 1.
_BEFORE = {
    ("WMT", 20): ((3740.1, -291.8), (85852.7, 12873.4)),
    ("WMT", 100): ((784.8, -221.2), (29594.4, 6484.0)),
    ("HANNA", 20): ((102.2, 42.1), (3438.2, 3134.2)),
    ("HANNA", 48): ((30.0, 11.7), (1628.2, 4007.2)),
    ("AlpacaEval, top", 20): ((74.7, 27.2), (2723.0, 1846.1)),
    ("AlpacaEval, top", 100): ((5.0, 13.1), (568.3, 454.7)),
    ("AlpacaEval, across", 20): ((0.0, 0.0), (0.0, 0.0)),
    ("AlpacaEval, across", 100): ((0.0, 0.0), (0.0, 0.0)),
}


def real_tables(data: Path) -> dict[str, pd.DataFrame]:
    """Wide tables of machine systems' ratings."""

    def wide(path: str, column: str) -> pd.DataFrame:
        ratings = pd.read_csv(data / path).pivot(index="item", columns="model", values=column)
        return ratings.loc[:, ~ratings.columns.str.startswith("Human")]

    alpaca = pd.read_csv(data / "alpaca_eval" / "scores.csv", index_col="item")
    ranked = alpaca.mean().sort_values(ascending=False).index
    across = np.linspace(0, len(ranked) - 1, _SLICE).round().astype(int)
    return {
        "WMT": wide("wmt_mqm/zh_en.csv", "score"),
        "HANNA": wide("hanna/ratings.csv", "human"),
        "AlpacaEval, top": alpaca[ranked[:_SLICE]],
        "AlpacaEval, across": alpaca[ranked[across]],
    }


def split(ratings: pd.DataFrame, size: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A pilot, and the other items."""
    rows = np.random.default_rng([seed, size]).permutation(len(ratings))
    pilot, rest = (ratings.iloc[part].reset_index(drop=True) for part in np.split(rows, [size]))
    return pilot, rest


def by_hand(plan: Plan, pilot: np.ndarray, rest: np.ndarray) -> tuple[np.ndarray, int]:
    """The ratings of each arm that the printed steps buy, and the arm that is kept.

    `rest` has the items in the order in which they are rated. It stops when they run out.
    """
    ratings, left = np.vstack([pilot, rest]), np.ones(pilot.shape[1], bool)
    steps = zip(plan.steps.labels_an_arm, plan.steps.lead, strict=True)
    if plan.way == "batch":
        steps = zip([len(pilot) + plan.order.labels.max()], [0.0], strict=True)
    bought = np.zeros(len(left), int)
    for each, lead in steps:
        bought[left] = len(ratings[:each]) - len(pilot)
        means = np.where(left, np.nanmean(ratings[:each], axis=0), -np.inf)
        left = means >= means.max() - lead
        if left.sum() == 1:
            break
    return bought, int(means.argmax())


def follow(pilot: pd.DataFrame, rest: pd.DataFrame, value: float, seed: int) -> dict[str, float]:
    """What a plan from the pilot promises, and what it does on the rest."""
    job: dict[str, Any] = {"horizon": _HORIZON, "label_cost": _LABEL_COST, "reward_value": value}
    # The plot's curve and the cost of labelling everything are slow, and do not affect the advice.
    with mock.patch.multiple(simulation, _FEWER_THRIFTS=[1.0], _LONGEST_FOLLOWED=100):
        plan = bw.plan(**job, pilot_table=pilot, trials=_PLAN_TRIALS, seed=seed)
    found = {"promise": plan.gain_over_nothing, "too_small": plan.more_items > 0}
    if plan.way == "nothing":
        return found | {"buys": False, "gain": 0.0, "hand_gain": 0.0}
    gaps = rest.mean().max() - rest.mean().to_numpy()
    guess = _HORIZON * gaps[plan.question.believed.moments[0].argmax()]
    keys = {"horizon": _HORIZON, "cost": plan.question.cost, "trials": _RUNS, "seed": seed}
    runs = sweep(bw.envs.Scores(table=rest), {"plan": plan.policy}, progress=False, **keys)
    gains = pd.Series(value * (guess - runs.regret.values.ravel()))
    random = np.random.default_rng(seed)
    hands = [by_hand(plan, pilot.values, random.permutation(rest.values)) for _ in range(_RUNS)]
    regrets = [n @ (gaps + plan.question.cost) + (_HORIZON - n.sum()) * gaps[k] for n, k in hands]
    return found | {
        "buys": True,
        "gain": gains.mean(),
        "gain_held": gains.between(*plan.gain_range).mean(),
        "labels_held": pd.Series(runs.labels.values.ravel()).between(*plan.labels_range).mean(),
        "labels": plan.labels,
        "hand_labels": float(np.mean([bought.sum() for bought, _ in hands])),
        "hand_gain": value * (guess - float(np.mean(regrets))),
    }


def outcomes(data: Path, seeds: range) -> Iterator[dict[str, object]]:
    for name, ratings in real_tables(data).items():
        for size in (min(size, len(ratings) // 2) for size in _SIZES):
            for seed in seeds:
                for value in _VALUES:
                    found = follow(*split(ratings, size, seed), value, seed)
                    yield {"value": value, "table": name, "size": size, "seed": seed, **found}


def _check(target: str, figures: dict[str, float], form: str, least: float) -> Check:
    """Every cell's figure must reach `least`. The lowest is shown."""
    where = min(figures, key=lambda cell: figures[cell])
    verdict = "met" if figures[where] >= least else "**missed**"
    return Check(target, f"{figures[where]:{form}} at worst ({where})", verdict)


def following_plans(data: Path) -> Section:
    frame = pd.DataFrame(outcomes(data, range(_PILOTS)))
    figures: dict[str, dict[str, float]] = collections.defaultdict(dict)
    parts = []
    for position, value in enumerate(_VALUES):
        rows = []
        for (name, size), before in _BEFORE.items():
            cell = frame[(frame.value == value) & (frame.table == name) & (frame["size"] == size)]
            where, buying = f"{name}, {size} items, value {value:g}", cell[cell.buys]
            gain = Estimate.of(xr.DataArray(cell.gain.to_numpy(), dims="trial"))
            promised_before, gained_before = before[position]
            figures["no loss"][where] = gain.mean + gain.margin
            if position:
                figures["lead"][where] = gain.mean - gained_before
            elif name == "WMT":
                excess = (cell.promise.mean() - gain.mean) / (promised_before - gained_before)
                figures["excess removed"][where] = 1 - excess
            row = [name, str(size), f"{cell.too_small.mean():.0%}", str(len(buying))]
            row += [f"{cell.promise.mean():,.0f}", str(gain)]
            row += [f"{promised_before:,.0f}", f"{gained_before:,.0f}"]
            if buying.empty:
                rows.append(row + [NONE] * 4)
                continue
            held = {key: buying[key].mean() for key in ("gain_held", "labels_held")}
            figures["held"] |= {f"{key.removesuffix('_held')}; {where}": held[key] for key in held}
            ratio = buying.hand_labels.sum() / buying.labels.sum()
            figures["by hand"][where] = 1 / ratio
            row += [f"{share:.0%}" for share in held.values()]
            rows.append([*row, f"{ratio:.2f}", f"{cell.hand_gain.mean():z,.0f}"])
        header = ["table", "items", "too small", "plans that buy", "promise", "gain"]
        header += ["promise, `fdd40f1`", "gain, `fdd40f1`", "in `gain_range`", "in `labels_range`"]
        header += ["labels by hand ÷ promised", "gain by hand"]
        parts += [f"### A unit of reward is worth {value:g}", table(header, rows)]
    text = paragraphs(
        "## Following a plan on real ratings",
        f"`--only following_plans` draws {_PILOTS} pilots of each size from each "
        f"table, plans from each with {_PLAN_TRIALS} trials, and runs `plan.policy` {_RUNS} times "
        f"on the other items. T = {_HORIZON:,} and a label costs {_LABEL_COST}. Gains are money "
        "over keeping the pilot's leader, averaged over all pilots, ± a 95% interval. The ranges "
        f"and the labels by hand are those of the plans that buy. By hand is {_RUNS} runs of "
        '`plan.steps`, and "too small" is the share of plans that call their pilot so.',
        "WMT is 8 translation systems on 2,000 segments, rated by translators (Freitag et al. "
        "2021). HANNA is 10 story generators on 96 prompts, rated by crowd workers (Chhun et al. "
        "2024), so its larger pilot is half of it. AlpacaEval is model-labelled (Li et al. 2023): "
        f"its {_SLICE} best models, and {_SLICE} evenly spaced in rank, whose best is obvious. "
        "The planner of commit `fdd40f1`, on the same pilots, takes the spread of a pilot's means "
        "as known and does not pair ratings.",
        *parts,
        "The range for the gain can hold under 80% of outcomes where few plans buy, or where few "
        "items are left. A plan does not know that 48 other items are all there are, and their "
        "means stray from those of the population.",
    )
    targets = {
        "held": ("a plan's ranges hold at least 80% of its outcomes", ".0%", 0.8),
        "excess removed": ("on WMT, 75% of fdd40f1's excess of promise is gone", ".0%", 0.75),
        "no loss": ("the top of the interval for a plan's gain is at least 0", ",.1f", 0),
        "lead": ("at 20 times the value, plans gain at least 0 more than fdd40f1's", ",.0f", 0),
        "by hand": ("the labels promised are at least 2/3 of those bought by hand", ".2f", 2 / 3),
    }
    checks = [_check(say, figures[key], form, low) for key, (say, form, low) in targets.items()]
    return Section(text, checks)
