"""Runs each way of labelling on arms drawn from the user's belief, and under other terms."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bwcro_jax.core import Labels, Policy
from bwcro_jax.core.component import with_fields
from bwcro_jax.core.labels import ResolvedSource
from bwcro_jax.limits import MAX_HORIZON, MAX_MAGNITUDE
from bwcro_jax.planning.batch import Either
from bwcro_jax.planning.question import Question
from bwcro_jax.stats.intervals import mean_interval
from bwcro_jax.sweep.run import run

Row = dict[str, str | float]

# Telling voi other prices traces what fewer or more labels would earn.
_THRIFTS = [64.0, 16.0, 4.0, 2.0, 1.0, 1 / 2, 1 / 4, 1 / 16]
_FEWER_THRIFTS = [16.0, 4.0, 1.0, 1 / 4]  # where a step is far more work: `[labels]`, or pairs
_BATCH_SIZES = 12
_WORK = 4e7  # trials times arms times the longest run of labels
_TRIALS = (256, 20_000)
# Labelling everything never stops, so it is followed for this many steps times arms.
_LONGEST_FOLLOWED = 200_000
_ALMOST_ZERO = 1e-9  # stands for none: at exactly 0 the key would drop out of the program
# Each key that can be improved, and what is said of a share of it.
_IMPROVEMENTS = {
    "flip": {"half the errors": 0.5, "no errors": _ALMOST_ZERO},
    "false_positive": {"half the false positives": 0.5},
    "false_negative": {"half the false negatives": 0.5},
    "bias_sd": {"half the bias": 0.5},
    "noise_var": {"half the noise variance": 0.5, "no noise": _ALMOST_ZERO},
    "lost": {"none lost": _ALMOST_ZERO},
}
Changed = Iterator[tuple[str, xr.Dataset]]


def affordable_trials(work: float) -> int:
    """As many as run in a few seconds, when each takes up to `work` steps times arms."""
    return int(np.clip(_WORK / work // 128 * 128, *_TRIALS))


def _run(question: Question, pairs: bool = False, **keys: object) -> xr.Dataset:
    """`keys` are those of `Either`, and a list is an axis. With `pairs`, it may be `paired_voi`."""
    policy: Policy[Any] = with_fields(Either(), **question.belief, **keys)
    if pairs and question.paired:
        policy = with_fields(question.adaptive, thrift=keys.get("thrift", 1.0))
    return run(
        env=question.believed.env,
        policies=policy,
        horizon=question.horizon,
        cost=question.cost,
        labels=question.labels,
        trials=question.trials,
        seed=question.seed,
        # A late label shifts the steps on which the next ones are bought, but not their draws.
        pairing="step" if question.labels is None else "arm",
        curve_points=1,
        progress=False,
    ).isel(policy=0, drop=True)


def _money(question: Question, name: str, rewards: xr.DataArray) -> dict[str, float]:
    """The mean over trials, and half of its 95% interval."""
    found = mean_interval(question.reward_value * rewards, 0.95)
    return {name: float(found["mean"]), f"{name}_margin": float(found["high"] - found["mean"])}


class SimulatedWays(NamedTuple):
    """`Plan.table`, and the trials of buying nothing and of `voi` at the true price."""

    table: pd.DataFrame
    unlabelled: xr.Dataset
    adaptive: xr.Dataset


def _batch_sizes(question: Question, most_labels: int) -> list[int]:
    most = most_labels // question.arms
    sizes = np.geomspace(max(most / 300, 1), max(most, 4), _BATCH_SIZES).round().astype(int)
    return [0, *np.unique(sizes[sizes * question.arms <= question.horizon]).tolist()]


def _loss_of_everything(question: Question) -> dict[str, float]:
    """voi at its best with free labels, charged for one on every step.

    Mistakes after the steps that are followed are left out, which can only flatter it. Under
    `[labels]` none are followed, and each label is the cheapest on offer.
    """
    if question.labels is not None:
        return {"loss": question.horizon * question.prices.min(), "loss_margin": 0.0}
    followed = min(question.horizon, _LONGEST_FOLLOWED // question.arms)
    trials = min(question.trials, affordable_trials(question.arms * followed / 4))
    shorter = dataclasses.replace(question, horizon=followed, trials=trials)
    free = _run(shorter, adapts=1, thrift=0.0)
    bill = question.horizon * question.cost
    return _money(question, "loss", free.action_regret.astype(float) + bill)


def simulate(question: Question) -> SimulatedWays:
    batches = {
        name: _run(
            question, seller=position, each=_batch_sizes(question, question.most_labels(source))
        )
        for position, (name, source) in enumerate(question.sources.items(), 1)
    }
    thrifts = _FEWER_THRIFTS if question.labels or question.paired else _THRIFTS
    adaptive = _run(question, pairs=True, adapts=1, thrift=thrifts)
    unlabelled = next(iter(batches.values())).sel(each=0, drop=True)

    def row(way: str, setting: float, outcome: xr.Dataset, source: str = "") -> Row:
        low, high = np.quantile(outcome.labels, [0.05, 0.95], method="nearest")
        gain = unlabelled.regret - outcome.regret
        least, most = question.reward_value * np.quantile(gain, [0.05, 0.95])
        spent = outcome.labels * question.cost if question.labels is None else outcome.spent
        return {
            "way": way,
            "setting": setting,
            "labels": float(outcome.labels.mean()),
            "labels_low": low,
            "labels_high": high,
            **_money(question, "gain", gain),
            **_money(question, "loss", outcome.regret),
            "spent": question.reward_value * float(spent.mean()),
            "source": source,
            "gain_low": least,
            "gain_high": most,
        }

    rows = [row("nothing", 0, unlabelled)]
    for name, found in batches.items():
        rows += [row("batch", n, found.sel(each=n), name) for n in found.each.values[1:].tolist()]
    rows += [row("voi", thrift, adaptive.sel(thrift=thrift)) for thrift in thrifts]
    # Its trials are fewer, so it is compared by its mean and not trial by trial.
    loss, guess = _loss_of_everything(question), _money(question, "loss", unlabelled.regret)
    rows.append(
        {
            "way": "everything",
            "setting": 0,
            **dict.fromkeys(("labels", "labels_low", "labels_high"), question.horizon),
            "gain": guess["loss"] - loss["loss"],
            "gain_margin": math.hypot(guess["loss_margin"], loss["loss_margin"]),
            **loss,
            "spent": question.horizon * question.prices.min(),
            "source": "",
        }
    )
    return SimulatedWays(pd.DataFrame(rows), unlabelled, adaptive.sel(thrift=1, drop=True))


# What faster or better labels would be worth, and what each source alone would lose. Each change
# keeps the keys and the longest delay that the plan's program was compiled for.


def _voi_under(question: Question, labels: Labels) -> xr.Dataset:
    return _run(dataclasses.replace(question, labels=labels), pairs=True, adapts=1)


def _with_terms(labels: Labels, name: str, **keys: object) -> Labels:
    if labels.sources is None:
        return with_fields(labels, **keys)
    changed = {name: with_fields(labels.sources[name], **keys)}
    return with_fields(labels, sources={**labels.sources, **changed})


def _improved(question: Question, labels: Labels, name: str, source: ResolvedSource) -> Changed:
    if delay := source.delay:
        sooner = {"half the delay": delay // 2} if delay > 1 else {}
        sooner["no delay"] = 0
        found = _voi_under(question, _with_terms(labels, name, delay=[delay, *sooner.values()]))
        (axis,) = set(found.regret.dims) - {"trial"}
        yield from ((words, found.sel({axis: steps})) for words, steps in sooner.items())
    for key, shares in _IMPROVEMENTS.items():
        for words, share in shares.items() if (now := getattr(source, key)) else ():
            yield words, _voi_under(question, _with_terms(labels, name, **{key: now * share}))


def _alone(question: Question, labels: Labels, name: str) -> xr.Dataset:
    """The other sources are priced beyond all that a run could earn."""
    reach = question.horizon * (1 + question.believed.moments[1].max())
    for other, source in question.sources.items():
        if other != name:
            prices = None if source.prices is None else [1.0] * question.arms
            price = min(100 * reach / question.cost, MAX_MAGNITUDE)
            labels = _with_terms(labels, other, price=price, prices=prices)
    return _voi_under(question, labels)


def _changes(question: Question) -> Iterator[tuple[str, str, xr.Dataset]]:
    """The source that each change concerns, the change in words, and voi's trials after it."""
    labels, sources = question.labels, question.sources
    if labels is None:
        return
    for name, source in sources.items():
        yield from ((name, *change) for change in _improved(question, labels, name, source))
    for name in sources if len(sources) > 1 and not question.judges else ():
        yield name, "no other source", _alone(question, labels, name)
    if labels.rounds is not None and labels.rounds < MAX_HORIZON:
        more = with_fields(labels, rounds=labels.rounds + 1)
        yield "", "one more round", _voi_under(question, more)


def worth(question: Question, before: SimulatedWays, after: xr.Dataset) -> dict[str, float]:
    """What other terms add to voi, or to buying nothing where that is better."""

    def or_nothing(outcome: xr.Dataset) -> xr.DataArray:
        return min(outcome.regret, before.unlabelled.regret, key=lambda r: float(r.mean()))

    return _money(question, "worth", or_nothing(before.adaptive) - or_nothing(after))


def what_if(question: Question, simulated: SimulatedWays) -> pd.DataFrame:
    """See `Plan.what_if`."""
    rows = [
        {"source": source, "change": change, **worth(question, simulated, then)}
        for source, change, then in _changes(question)
    ]
    return pd.DataFrame(rows, columns=["source", "change", "worth", "worth_margin"])
