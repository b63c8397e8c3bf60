"""An unknown horizon: `anytime_voi` and `doubling`, against `voi` told T."""

import xarray as xr

import bwcro_jax as bw
from benchmarks.leaderboard.page import Check, Estimate, Section, paragraphs, ratio, sweep, table
from benchmarks.refit import UNKNOWN_HORIZON

_OURS, _EARLY, _DOUBLING = "anytime_voi", "shortest = 30", "doubling(voi)"
_POLICIES = {
    _OURS: _OURS,
    _EARLY: {"kind": _OURS, "shortest": 30},
    _DOUBLING: {"kind": "doubling", "base": "voi"},
}
_COSTS = [0.1, 0.3, 1.0, 3.0, 10.0]
# The odd ones come just after a stage's burst of labels, where the ratio peaks.
_JUDGED = [1000, 1050, 2100, 4200, 10_000, 16_500, 33_000, 66_000, 100_000]
_SHORT, _LONG = [30, 100, 300], [1_000_000]
_TRIALS = {2: 262_144, 5: 32_768, 20: 8192}
_LABELS = {
    "delay = 30": {"delay": 30},
    "flip = 0.2": {"flip": 0.2},
    "lost = 0.3": {"lost": 0.3},
    "rounds = 3": {"rounds": 3},
}
_BOUND = 1.35


def _regrets(policy: str, arms: int, trials: int, **keys: object) -> xr.Dataset:
    env, policies = bw.envs.BernoulliPrior(arms=arms), {policy: _POLICIES[policy], "voi": "voi"}
    return sweep(env, policies, trials=trials, pairing="arm", **keys)


def _worst(results: xr.Dataset, policy: str) -> list[Estimate]:
    """At each horizon, over the costs."""
    rows = [[results.sel(horizon=t, cost=c) for c in results.cost] for t in results.horizon]
    return [max(ratio(x.sel(policy=policy), x.sel(policy="voi")) for x in row) for row in rows]


def unknown_horizon() -> Section:
    assert not set(_TRIALS) & set(UNKNOWN_HORIZON["env"]["arms"])
    columns, checks = {}, []
    for arms, trials in _TRIALS.items():
        near = _regrets(_OURS, arms, trials, horizon=_SHORT + _JUDGED, cost=_COSTS)
        far = _regrets(_OURS, arms, trials // 8, horizon=_LONG, cost=_COSTS)
        columns[f"{arms} arms"] = found = _worst(near, _OURS) + _worst(far, _OURS)
        worst = max(found[len(_SHORT) : -len(_LONG)], key=sum)
        target = f"anytime_voi has at most {_BOUND} times voi's regret on {arms} arms"
        checks.append(Check(target, str(worst), worst.at_most(_BOUND)))
    horizons = _SHORT + _JUDGED + _LONG
    for other in (_EARLY, _DOUBLING):
        regret = _regrets(other, 5, 2048, horizon=horizons, cost=_COSTS)
        columns[f"5 arms, {other}"] = _worst(regret, other)
    rows = zip((f"{t:,}" for t in horizons), *columns.values(), strict=True)

    spans, conditions = [1000, 10_000, 100_000], []
    for name, labels in _LABELS.items():
        row = [name]
        for policy in (_OURS, _DOUBLING):
            regret = _regrets(policy, 5, 4096, horizon=spans, cost=[1.0], labels=labels)
            row += [f"{one.mean:.2f}" for one in _worst(regret, policy)]
        conditions.append(row)
    headings = [f"{policy}, T = {spans[0]:,}" for policy in (_OURS, _DOUBLING)]
    headings = [x for first in headings for x in (first, *(f"{t:,}" for t in spans[1:]))]
    text = paragraphs(
        "## An unknown horizon",
        "`anytime_voi`'s regret as a multiple of that of `voi` told T, on arms from a uniform "
        f"prior. Each figure is the worst of c = {', '.join(f'{c:g}' for c in _COSTS)}, with its "
        f"paired interval. The columns have {'; '.join(f'{n:,}' for n in _TRIALS.values())} and "
        "2,048 trials, and the last row an eighth of the first three. The constants were chosen on "
        "3 and 16 arms, at other costs. Below its `shortest`, by default 1,000, it buys for steps "
        "that never come.",
        table(["T", *columns], [list(map(str, row)) for row in rows]),
        "Under `[labels]`, with 5 arms, c = 1 and 4,096 trials:",
        table(["labels", *headings], conditions),
    )
    return Section(text, checks)
