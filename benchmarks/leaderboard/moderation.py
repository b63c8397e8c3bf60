"""Moderation: `logistic_voi` against `margin` at its best threshold."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from sklearn import datasets

from benchmarks.leaderboard.page import Check, Estimate, Section, paragraphs, sweep, table
from benchmarks.leaderboard.refitted import refitted_margin, rows_met
from bwcro_jax.envs.classification import Classification, LabelledRows

_HORIZON, _TRIALS, _PEER_TRIALS = 10_000, 32, 8
_COSTS = [0.1, 0.5, 2.0]
_THRESHOLDS = [0.02, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8]
_PEER_PRIORS = (10, 100)
_TOLERANCE = 0.005 * _HORIZON
_BARE = "rewards alone"  # shown, but no target is about it
_HEADER = ["cell", "logistic_voi", "labels", "margin", "labels", "threshold", "difference"]
_VOTES = ["count", "hate_speech", "offensive_language", "neither"]


class Cell(NamedTuple):
    """`[trial]` regrets and labels, with margin's at the threshold that did best in this cell."""

    cost: float
    threshold: float
    voi: xr.Dataset
    margin: xr.Dataset

    @property
    def excess(self) -> xr.DataArray:
        return self.voi.regret - self.margin.regret


def _tables(spambase: Path, tweets: Path) -> Iterator[tuple[str, Classification, tuple[int, int]]]:
    """Each table, with the true class and the answer of its dear mistake."""
    read = functools.partial(Classification, reveals="class")
    yield "Spambase", read(path=str(spambase)), (0, 1)
    yield "Davidson", read(path=str(tweets), label="class", text="tweet", drop=_VOTES), (0, 1)
    pixels, digits = datasets.load_digits(return_X_y=True)
    yield "digits", read(features=pixels, labels=digits), (8, 1)


def _variants(env: Classification, dear: tuple[int, int]) -> dict[str, LabelledRows]:
    plain = env.load()
    payoffs = np.eye(len(plain.codes))
    payoffs[dear] = -4
    return {
        "sampled": plain,
        "shuffled": dataclasses.replace(plain, order="shuffle"),
        "dear": dataclasses.replace(env, payoffs=payoffs).load(),
        _BARE: dataclasses.replace(env, reveals="reward").load(),
    }


def compared(voi: xr.Dataset, margins: xr.Dataset) -> list[Cell]:
    """From logistic_voi at each `cost`, and margin at each `threshold`, which ignores the cost."""
    cells = []
    for cost in voi.cost.values:
        priced = margins.assign(regret=margins.action_regret + cost * margins.labels)
        best = float(priced.regret.mean("trial").idxmin("threshold"))
        own, rival = voi.sel(cost=cost, drop=True), priced.sel(threshold=best, drop=True)
        cells.append(Cell(float(cost), best, own, rival))
    return cells


def measure_cells(env: LabelledRows, horizon: int = _HORIZON, trials: int = _TRIALS) -> list[Cell]:
    def run(kind: str, cost: float | list[float], **options: list[float]) -> xr.Dataset:
        policies = {kind: {"kind": kind, **options}}
        results = sweep(env, policies, horizon=horizon, cost=cost, trials=trials)
        return results[["regret", "action_regret", "labels"]].sel(policy=kind, drop=True)

    return compared(run("logistic_voi", _COSTS), run("margin", 0, threshold=_THRESHOLDS))


def _peer_regrets(env: LabelledRows, cells: list[Cell]) -> Iterator[xr.DataArray]:
    """In each cell, with the best C, and the best of the thresholds that margin used."""
    trials = rows_met(env, _PEER_TRIALS, _HORIZON)
    settings = itertools.product({cell.threshold for cell in cells}, _PEER_PRIORS)
    counts = np.array([[refitted_margin(*trial, *own) for trial in trials] for own in settings])
    for cell in cells:
        regrets = min(counts @ [1, cell.cost], key=np.mean)
        yield xr.DataArray(regrets, {"trial": range(_PEER_TRIALS)})


def _row(title: str, cell: Cell) -> list[str]:
    means = (own[name].mean() for own in (cell.voi, cell.margin) for name in ("regret", "labels"))
    shown = (f"{float(mean):,.0f}" for mean in means)
    return [title, *shown, f"{cell.threshold:g}", str(Estimate.of(cell.excess))]


def moderation(spambase: Path, davidson: Path) -> Section:
    rows, peer_rows, excesses, peer_excesses = [], [], {}, []
    for name, env, dear in _tables(spambase, davidson):
        for variant, loaded in _variants(env, dear).items():
            cells = measure_cells(loaded)
            for cell in cells:
                title = f"{name}, {variant}, c = {cell.cost:g}"
                excesses[title] = cell.excess
                rows.append(_row(title, cell))
            peers = zip(cells, _peer_regrets(loaded, cells), strict=True)
            for cell, peer in peers if variant == "sampled" else ():
                peer_excesses.append(Estimate.of(cell.margin.regret - peer))
                title = f"{name}, c = {cell.cost:g}"
                peer_rows.append([title, f"{float(peer.mean()):,.0f}", str(peer_excesses[-1])])
    each = {title: Estimate.of(excess) for title, excess in excesses.items()}
    judged = [excess for title, excess in excesses.items() if _BARE not in title]
    overall = Estimate.of(xr.concat(judged, "cell").mean("cell"))
    worst, peer_worst = max(map(Estimate.of, judged), key=sum), max(peer_excesses, key=sum)
    losses = [title for title, excess in each.items() if excess.mean > excess.margin]
    text = paragraphs(
        "## Moderation",
        _METHOD,
        table(_HEADER, rows),
        f"Where labels tell the class, the mean difference is {overall}. "
        f"Worse than `margin`, as the paired interval decides: {'; '.join(losses) or 'no cell'}.",
        "### The margin rule with scikit-learn",
        _PEER_METHOD,
        table(["cell", "scikit-learn's regret", "margin's, minus that"], peer_rows),
    )
    bounds = {
        "logistic_voi has less regret than the best margin, on average": (overall, 0.0),
        "In no cell has it 0.005·T more": (worst, _TOLERANCE),
        "margin has at most 0.005·T more regret than with scikit-learn": (peer_worst, _TOLERANCE),
    }
    checks = [Check(name, str(found), found.at_most(at)) for name, (found, at) in bounds.items()]
    return Section(text, checks)


def awkward_tables() -> Section:
    tables = {
        "rings": datasets.make_circles(5000, noise=0.1, factor=0.5, random_state=0),
        "moons": datasets.make_moons(5000, noise=0.3, random_state=0),
        "noise": datasets.make_classification(5000, flip_y=1, random_state=0),
        "iris": datasets.load_iris(return_X_y=True),
    }
    rows = [
        _row(f"{name}, c = {cell.cost:g}", cell)
        for name, (x, y) in tables.items()
        for cell in measure_cells(Classification(features=x, labels=y, reveals="class").load())
    ]
    text = paragraphs(
        "## Moderation: where logistic_voi can lose",
        "As above, on tables that do not suit its model. No plane separates scikit-learn's two "
        "*rings*, and a plane only roughly separates its *moons*. In *noise* the classes are drawn "
        "at random. Fisher's *iris* has 150 rows, so each comes about 67 times.",
        table(_HEADER, rows),
    )
    return Section(text)


_METHOD = (
    f'`reveals = "class"`, T = {_HORIZON:,}, {_TRIALS} trials. The figures are regrets: the net '
    "reward a step is 1 − regret/T. In each cell `margin` has the threshold that did best on these "
    f"same trials, of {', '.join(map(str, _THRESHOLDS))}. Rows are *sampled* with replacement, or "
    "*shuffled*. In a *dear* cell they are sampled, and one mistake costs 5: good mail taken for "
    "spam, hate speech for merely offensive, and an 8 for a 1. With *rewards alone* they "
    "are sampled, and a label tells only whether the answer was right. The tweets are read from "
    "their text, and the [data reference](data.md#classification) credits them and Spambase. "
    "The digits (Alpaydin and Kaynak) come with scikit-learn, and keep all their features. "
    "[No constant was chosen](../design/classifiers.md#what-was-chosen-on-data) on these tables. "
    "But the digits are not a blind test: `logistic_voi` lost on them without its term for "
    "returning rows, which is what prompted that term."
)
_PEER_METHOD = (
    "`LogisticRegression` is refitted after each label, on the sampled rows of the first "
    f"{_PEER_TRIALS} trials. It has the same features. In each cell it gets the better of "
    f"C = {' and '.join(map(str, _PEER_PRIORS))}, and the best of the thresholds that `margin` "
    "used on that table."
)
