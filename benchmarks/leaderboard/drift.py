"""Means that change: `forgetting_voi` as it comes, against baselines tuned in hindsight."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import bwcro_jax as bw
from benchmarks.leaderboard.page import Check, Estimate, Section, paragraphs, sweep, table

_HORIZON, _TRIALS = 10_000, 64
_WORLDS = [(2, "gradual"), (5, "abrupt")]
_RATES = [0.0001, 0.001, 0.01]
_COSTS = [0.01, 0.1, 1.0, 10.0]
_WINDOWS = [4, 12, 40, 120, 400, 1200, 4000]
_EXPLORATIONS = [0.03, 0.15, 0.6]
_PERIODS = [1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, _HORIZON]
_WARM_UPS_PER_ARM = [0, 6]
_RIVALS = ("sliding_window_ucb", "fixed_rate(sliding_window_ucb)", "fixed_rate(forgetting_voi)")


class Ratio(NamedTuple):
    """The log of a ratio of mean regrets, and each trial's pull on it."""

    log: float
    pull: xr.DataArray

    @classmethod
    def of(cls, ours: xr.DataArray, theirs: xr.DataArray) -> "Ratio":
        pull = ours / ours.mean() - theirs / theirs.mean()
        return cls(float(np.log(ours.mean() / theirs.mean())), pull.reset_coords(drop=True))


def geometric_mean(ratios: list[Ratio]) -> Estimate:
    ratio = float(np.exp(np.mean([each.log for each in ratios])))
    pull = xr.concat([each.pull for each in ratios], "cell").mean("cell")
    return Estimate(ratio, ratio * Estimate.of(pull).margin)


def _settings(env: bw.Env, policy: dict[str, Any], name: str = "") -> xr.Dataset:
    """A baseline's grid as one dimension. It ignores the cost, so one run serves every cost."""
    results = sweep(env, {"baseline": policy}, horizon=_HORIZON, cost=0, trials=_TRIALS)
    totals = results[["action_regret", "labels"]].squeeze("policy").reset_coords(drop=True)
    axes = [str(dim) for dim in totals.dims if dim not in ("rate", "trial")]
    flat = totals.stack(setting=axes)
    names = [
        name + ", ".join(f"{axis} {value:g}" for axis, value in zip(axes, values, strict=True))
        for values in flat.setting.values
    ]
    return flat.reset_index("setting", drop=True).assign_coords(setting=names)


def _baselines(env: bw.Env) -> dict[str, xr.Dataset]:
    warm_ups = [each * env.problem().arms for each in _WARM_UPS_PER_ARM]
    rationed = []
    for window in _WINDOWS:
        base = {"kind": "sliding_window_ucb", "window": window, "exploration": _EXPLORATIONS}
        # Left out: windows of which the next smaller one holds all the labels too.
        periods = [every for every in _PERIODS if window <= 40 or window * every <= 4 * _HORIZON]
        wrapped = {"kind": "fixed_rate", "base": base, "every": periods, "warm_up": warm_ups}
        rationed.append(_settings(env, wrapped, f"window {window}, "))
    believer = {"kind": "forgetting_voi", "thrift": 0}
    timed = {"kind": "fixed_rate", "base": believer, "every": _PERIODS, "warm_up": warm_ups}
    windows = xr.concat(rationed, "setting")
    always = windows.sel(setting=windows.setting.str.contains("every 1,"))  # is the base alone
    return dict(zip(_RIVALS, (always, windows, _settings(env, timed)), strict=True))


def hindsight(settings: xr.Dataset, cost: float) -> xr.DataArray:
    """Each trial's regret under the setting whose mean over these same trials is least."""
    regret = settings.action_regret + cost * settings.labels
    return regret.isel(regret.mean("trial").argmin(...))


def changing_means() -> Section:
    ratios: dict[str, list[Ratio]] = {name: [] for name in _RIVALS}
    parts = []
    for arms, change in _WORLDS:
        env = bw.envs.Drifting(rate=_RATES, arms=arms, change=change)  # type: ignore[arg-type]
        ours = sweep(env, {"ours": "forgetting_voi"}, horizon=_HORIZON, cost=_COSTS, trials=_TRIALS)
        baselines, rows = _baselines(env), []
        for rate, cost in itertools.product(_RATES, _COSTS):
            cell = ours.sel(policy="ours", rate=rate, cost=cost)
            best = {name: hindsight(grid.sel(rate=rate), cost) for name, grid in baselines.items()}
            for name, theirs in best.items():
                ratios[name].append(Ratio.of(cell.regret, theirs))
            regrets = [Estimate.of(regret) for regret in (cell.regret, *best.values())]
            shown = [f"**{each}**" if each == min(regrets) else str(each) for each in regrets]
            labels, setting = f"{float(cell.labels.mean()):,.0f}", best[_RIVALS[1]].setting.item()
            rows.append(
                [f"{rate:g}", f"{cost:g}", shown[0], labels, *shown[1:3], setting, shown[3]]
            )
        header = ["rate", "c", "forgetting_voi", "labels", *_RIVALS[:2], "its setting", _RIVALS[2]]
        parts += [f"### {arms} arms, {change} change", table(header, rows, text_columns=0)]
    overall = {name: geometric_mean(found) for name, found in ratios.items()}
    checks = [
        Check(
            f"forgetting_voi beats the best {name}, in geometric mean",
            f"{share} of its regret",
            share.at_most(1),
        )
        for name, share in overall.items()
    ]
    summary = [
        [
            name,
            str(overall[name]),
            str(geometric_mean([max(found, key=lambda ratio: ratio.log)])),
            f"{sum(ratio.log < 0 for ratio in found)} of {len(found)}",
        ]
        for name, found in ratios.items()
    ]
    header = ["forgetting_voi ÷", "geometric mean", "worst cell", "cells below 1"]
    return Section(paragraphs(*_method(), table(header, summary), *parts), checks)


def _method() -> list[str]:
    def listed(values: list[int] | list[float]) -> str:
        return " / ".join(f"{value:,g}" for value in values)

    return [
        "## Means that change",
        f"Bernoulli arms of `drifting`, T = {_HORIZON:,}, {_TRIALS} trials. "
        "`forgetting_voi` is told the rate, and has its default settings. In each cell, each "
        "baseline has the setting that "
        f"did best on these same trials, of `window` {listed(_WINDOWS)}, `exploration` "
        f"{listed(_EXPLORATIONS)}, `every` {listed(_PERIODS)} and a `warm_up` of "
        f"{listed(_WARM_UPS_PER_ARM)} labels an arm. The last baseline has `forgetting_voi`'s own "
        "beliefs, with `thrift = 0`, so it shows what the timing of the labels is worth.",
    ]
