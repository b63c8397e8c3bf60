"""Every k-armed policy, on arms drawn from a uniform prior."""

import functools

import xarray as xr

import bwcro_jax as bw
from benchmarks.leaderboard.page import (
    Check,
    Estimate,
    Section,
    board,
    by_cost,
    joined,
    paragraphs,
    sweep,
)
from bwcro_jax.policies import BayesOptimal

_PAPER = {name: name for name in ("dmr", "wiw", "pair_until_separated", "ucb_until_separated")} | {
    "fixed_n(ucb)": {"kind": "fixed_n", "base": "ucb"},
    "ucb": "ucb",
}
_THOMPSON = {
    "budget(thompson, 100)": {"kind": "budget", "base": "thompson", "max_labels": 100},
    "fixed_n(thompson)": {"kind": "fixed_n", "base": "thompson", "then": "greedy"},
    "thompson": "thompson",
}
_HORIZON = 10_000
_COSTS = [0.1, 1.0, 10.0]
_SOLVABLE = [1.0, 10.0]
# By arms: trials of the close contenders, and of the rest, which are slow and far behind.
_TRIALS = {2: (16_384, 256), 5: (6144, 128), 20: (4096, 1024)}


def _closest_rival(cell: xr.Dataset) -> tuple[Estimate, str]:
    """voi's regret as a share of the paper's best policy's, and that policy."""
    rival = str(cell.regret.sel(policy=["mcch", *_PAPER]).mean("trial").idxmin("policy").item())
    ours, theirs = (cell.regret.sel(policy=name, drop=True) for name in ("voi", rival))
    return Estimate.of(1 + (ours - theirs) / theirs.mean()), rival


def uniform_priors() -> Section:
    parts, checks = [f"## Uniform priors, T = {_HORIZON:,}"], []
    for arms, (many, few) in _TRIALS.items():
        run = functools.partial(sweep, bw.envs.BernoulliPrior(arms=arms), horizon=_HORIZON)
        close = ["voi", "wald", "mcch"] if arms == 2 else ["voi", "mcch"]
        runs = [
            run({name: name for name in close}, cost=_COSTS, trials=many),
            run(_THOMPSON | _PAPER, cost=_COSTS, trials=few),
        ]
        note, optima = f"{many:,} trials down to mcch, and the first {few:,} of them below it.", {}
        if arms == 2:
            note += " A dash marks a cell too large for `bayes_optimal`."
            runs.insert(0, run({"bayes_optimal": "bayes_optimal"}, cost=_SOLVABLE, trials=many))
            optima = {
                f"c = {cost:g}": BayesOptimal().expected_regret(horizon=_HORIZON, cost=cost)
                for cost in _SOLVABLE
            }
        cells = by_cost(joined(runs))
        parts += [f"### {arms} arms", note, board(cells, optima)]
        for title, cell in cells.items():
            share, rival = _closest_rival(cell)
            target = f"voi beats every policy of the paper at k = {arms}, {title}"
            checks.append(Check(target, f"{share} of {rival}'s regret", share.at_most(1)))
    return Section(paragraphs(*parts), checks)


def special_cases() -> Section:
    trials, horizon, cost = 4096, 40, 0.5
    names = ("bayes_optimal", "voi", "bamcp", "wald", "mcch", "dmr", "wiw")
    short = sweep(
        bw.envs.BernoulliPrior(), {n: n for n in names}, horizon=horizon, cost=cost, trials=trials
    )
    title = f"T = {horizon}"
    least = BayesOptimal().expected_regret(horizon=horizon, cost=cost)
    known = sweep(
        {"kind": "one_armed", "mean": [0.4, 0.55, 0.7], "holdout": 0.5},
        {name: name for name in ("voi", "one_armed_wiw")},
        horizon=_HORIZON,
        cost=1,
        trials=trials,
    )
    by_mean = {f"mean {mean:g}": known.sel(mean=mean, drop=True) for mean in known["mean"].values}
    return Section(
        paragraphs(
            "## A short horizon",
            f"Two arms from a uniform prior, c = {cost:g}, {trials:,} trials.",
            board({title: short}, {title: least}),
            "## One unknown arm",
            f"The other arm's mean is known to be 0.5. T = {_HORIZON:,}, c = 1, {trials:,} trials.",
            board(by_mean),
        )
    )
