"""Choosing a model from a table of ratings."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from scipy.special import ndtri

import bwcro_jax as bw
from benchmarks.leaderboard.page import Check, Estimate, Section, paragraphs, ratio, sweep, table
from bwcro_jax.policies.k_armed.base import ArmPolicy, ArmStats

_COSTS, _HORIZONS = [0.1, 0.5, 2.0], [10_000, 100_000]
_MANY, _FEW = 1024, 256
_BUDGETS = [0, *(round(28 * 2 ** (step / 2)) for step in range(19))]
_UCB_E_BUDGETS, _UCB_E_WIDTHS = _BUDGETS[5:15], [0.25, 0.5, 1.0, 2.0]
_OURS, _HALVING, _UCB_E = "paired_voi", "successive_halving, tuned", "UCB-E, tuned"
_ITEMS, _CANDIDATES = 1000, 20
# Each generated table's lowest and highest mean, and the correlation behind its 0/1 ratings.
_GENERATED = {
    "alike": (0.6, 0.8, 0.8),
    "independent": (0.05, 0.95, 0.0),
    "nearly tied": (0.69, 0.72, 0.5),
    "rare successes": (0.01, 0.06, 0.5),
}


class UCBE(ArmPolicy):
    """banditeval's first rule: label the highest mean + √(a/n), and no item twice."""

    a: float = 1.0

    def step(self, state: ArmStats, key: Array, obs: bw.Obs) -> tuple[ArmStats, Array, Array]:
        is_open = state.count < obs.problem.items
        bounds = jnp.where(is_open, state.mean + jnp.sqrt(self.a) * state.unit_radius, -jnp.inf)
        return state, obs.argmax(bounds), is_open.any()


def generated(
    low: float, high: float, correlation: float, candidates: int = _CANDIDATES, seed: int = 0
) -> np.ndarray:
    """`[items, candidates]` 0/1 ratings whose means are evenly spaced, up to rounding."""
    random = np.random.default_rng(seed)
    hardness, luck = random.normal(size=(_ITEMS, 1)), random.normal(size=(_ITEMS, candidates))
    ease = correlation**0.5 * hardness + (1 - correlation) ** 0.5 * luck
    return (ease < ndtri(np.linspace(low, high, candidates))).astype(float)


def _in_hindsight(results: xr.Dataset, policy: str, *axes: str) -> xr.Dataset:
    """A fixed budget ignores the cost, so one run with free labels serves every cost."""
    own = results.sel(policy=policy, drop=True).drop_vars("cost")
    own = own[["action_regret", "labels", "ended_on_best"]]
    own["regret"] = own.action_regret + xr.DataArray(_COSTS, {"cost": _COSTS}) * own.labels
    best = own.regret.mean("trial").argmin(list(axes))
    assert isinstance(best, dict)
    return own.isel(best)


def _contenders(env: object, horizons: Sequence[int], trials: int) -> dict[str, xr.Dataset]:
    keys = {"horizon": list(horizons), "trials": trials}
    names = [_OURS, "voi", "successive_halving"]
    untuned = sweep(env, dict(zip(names, names, strict=True)), cost=_COSTS, **keys)
    halving = {"kind": "successive_halving", "budget": _BUDGETS}
    base = UCBE(a=_UCB_E_WIDTHS)  # type: ignore[arg-type]
    ucb_e = {"kind": "budget", "base": base, "max_labels": _UCB_E_BUDGETS}
    return {name: untuned.sel(policy=name, drop=True) for name in names} | {
        _HALVING: _in_hindsight(sweep(env, {"x": halving}, cost=0, **keys), "x", "budget"),
        _UCB_E: _in_hindsight(sweep(env, {"x": ucb_e}, cost=0, **keys), "x", "a", "max_labels"),
    }


def _board(contenders: Mapping[str, xr.Dataset], **at: object) -> str:
    header, rows = ["policy"], [[name] for name in contenders]
    for cost in _COSTS:
        header += [f"regret, c = {cost:g}", "labels", "on best"]
        cells = [results.sel(at | {"cost": cost}) for results in contenders.values()]
        regrets = [Estimate.of(cell.regret) for cell in cells]
        for row, cell, regret in zip(rows, cells, regrets, strict=True):
            row.append(f"**{regret}**" if regret == min(regrets) else str(regret))
            row += [f"{cell.labels.mean():,.0f}", f"{cell.ended_on_best.mean():.0%}"]
    return table(header, rows)


def alpaca_eval(path: Path) -> Section:
    found = _contenders(bw.envs.Scores(path=str(path)), _HORIZONS, _MANY)
    ratios = {name: ratio(found[_OURS], found[name]) for name in found if name != _OURS}
    text = paragraphs(
        "## Choosing a model: AlpacaEval",
        "56 language models on 805 instructions (Li et al. 2023), rated by a GPT-4 judge and not "
        f'by people. {_MANY:,} trials; "on best" is the share that ended on the best model.',
        f"A tuned row has the best settings for each cell in hindsight: of {len(_BUDGETS)} budgets "
        f"up to {_BUDGETS[-1]:,}, or for UCB-E, of {len(_UCB_E_BUDGETS)} budgets and "
        f"{len(_UCB_E_WIDTHS)} widths. UCB-E is the first rule of banditeval (Zhou et al. 2024), "
        "rewritten here with two advantages: it decides after every rating, and meets the items in "
        "the shared order. Its low-rank rule is not run. By default that first rates 5% of the "
        "table at random, and the fees alone for those 2,254 ratings are 225, 1,127 and 4,508.",
        table(
            ["against", "paired_voi's share of its regret, in geometric mean"],
            [[name, str(ratio)] for name, ratio in ratios.items()],
        ),
        *(part for t in _HORIZONS for part in (f"### T = {t:,}", _board(found, horizon=t))),
    )
    checks = [
        Check(
            f"on AlpacaEval, paired_voi has {claim}", str(ratios[name]), ratios[name].at_most(bound)
        )
        for name, bound, claim in (
            (_HALVING, 0.7, "at most 0.7 of tuned successive halving's regret"),
            ("voi", 1, "less regret than voi"),
        )
    ]
    return Section(text, checks)


def generated_tables() -> Section:
    envs = {name: bw.envs.Scores(table=generated(*shape)) for name, shape in _GENERATED.items()}
    found, horizon = _contenders(envs, _HORIZONS[:1], _FEW), _HORIZONS[0]
    parts = []
    for name, (low, high, correlation) in _GENERATED.items():
        parts.append(
            f"### {name.capitalize()}: means from {low} to {high}, correlation {correlation:g}"
        )
        parts.append(_board(found, env=name, horizon=horizon))
    text = paragraphs(
        "## Choosing a model: where paired_voi can lose",
        f"Generated tables of 0/1 ratings: {_CANDIDATES} candidates, {_ITEMS:,} items, "
        f"T = {horizon:,}, {_FEW} trials. A rating is a normal draw cut at a threshold, and the "
        "correlation is that of the draws. The tuned rows know in hindsight what paired_voi pays "
        "to learn, such as that no label is worth buying.",
        *parts,
    )
    return Section(text)
