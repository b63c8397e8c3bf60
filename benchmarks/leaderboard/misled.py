"""Where the new policies are told something false, or too little."""

from collections.abc import Mapping

import xarray as xr

import bwcro_jax as bw
from benchmarks.leaderboard.page import Estimate, Section, board, by_cost, paragraphs, sweep
from bwcro_jax.policies import BayesOptimal, Doubling, VoI, Wald

_TRIALS = 4096
_RIVALS = {"mcch": "mcch", "dmr": "dmr"}


def _defeats(cells: Mapping[str, xr.Dataset], rivals: list[str]) -> str:
    """Name each of ours whose regret is above a rival's by more than the paired interval."""
    lines = []
    for title, cell in cells.items():
        rival = str(cell.regret.sel(policy=rivals).mean("trial").idxmin("policy").item())
        theirs = cell.regret.sel(policy=rival, drop=True)
        excesses = {
            name: Estimate.of(cell.regret.sel(policy=name, drop=True) - theirs)
            for name in cell.policy.values
            if name not in rivals
        }
        if losers := [name for name, excess in excesses.items() if excess.mean > excess.margin]:
            lines.append(f"- Worse than {rival} at {title}: {'; '.join(losers)}.")
    return "\n".join(lines) or f"None is clearly worse than the best of {', '.join(rivals)}."


def _case(
    heading: str,
    setting: str,
    cells: Mapping[str, xr.Dataset],
    rivals: list[str],
    optima: Mapping[str, float] | None = None,
) -> str:
    return paragraphs(f"### {heading}", setting, board(cells, optima), _defeats(cells, rivals))


def _wrong_prior() -> str:
    told = [(1, 1), (20, 20), (1, 30), (30, 1), (2000, 2000)]
    policies = {f"voi told Beta({a}, {b})": VoI(prior_a=a, prior_b=b) for a, b in told}
    cells = {
        f"truth Beta({a}, {a})": sweep(
            bw.envs.BernoulliPrior(a=a, b=a),
            policies | {"wald": "wald"} | _RIVALS,
            horizon=10_000,
            cost=1,
            trials=_TRIALS,
        )
        for a in (1, 20)
    }
    return _case("A wrong prior", "Two arms, T = 10,000, c = 1.", cells, list(_RIVALS))


def _misstated_noise() -> str:
    policies = {
        f"{name} told σ² = {variance:g}": policy(noise_var=variance)
        for name, policy in (("voi", VoI), ("wald", Wald))
        for variance in (1, 0.01, 100)
    }
    env = bw.envs.Gaussian(means=[0, 0.3], noise_var=1)
    results = sweep(env, policies | {"dmr": "dmr"}, horizon=10_000, cost=[1, 10], trials=_TRIALS)
    setting = "Gaussian rewards with means 0 and 0.3 and σ² = 1, T = 10,000."
    return _case("Misstated noise", setting, by_cost(results), ["dmr"])


def _rare_rewards() -> str:
    policies = {
        "voi told Beta(2, 78)": VoI(prior_a=2, prior_b=78),
        "voi told Beta(1, 1)": VoI(prior_a=1, prior_b=1),
        "wald told σ² = 0.025": Wald(noise_var=0.025),
        "wald told σ² = 0.25": Wald(noise_var=0.25),
    }
    rivals = _RIVALS | {"no labels": {"kind": "budget", "base": "ucb", "max_labels": 0}}
    env = bw.envs.Bernoulli(means=[0.02, 0.03])
    results = sweep(env, policies | rivals, horizon=100_000, cost=[0.1, 1], trials=_TRIALS)
    setting = "2% against 3%, T = 100,000. Beta(2, 78) has a mean of 2.5%."
    return _case("Rare rewards", setting, by_cost(results), list(rivals))


def _unknown_horizon() -> str:
    rivals = {f"doubling({name})": {"kind": "doubling", "base": name} for name in _RIVALS}
    ours = {
        "voi told T": VoI(),
        "doubling(voi)": Doubling(base=VoI()),
        "doubling(wald)": Doubling(base=Wald()),
    }
    horizons = [40, 1000, 10_000]
    env = bw.envs.BernoulliPrior()
    results = sweep(env, ours | rivals, horizon=horizons, cost=1, trials=_TRIALS)
    cells = {f"T = {horizon:,}": results.sel(horizon=horizon) for horizon in horizons}
    optima = {
        title: BayesOptimal().expected_regret(horizon=horizon, cost=1)
        for title, horizon in zip(cells, horizons, strict=True)
    }
    setting = "Uniform priors, c = 1. `doubling` starts from a guess of 100. The optimum knows T."
    return _case("An unknown horizon", setting, cells, list(rivals), optima)


def where_ours_lose() -> Section:
    return Section(
        paragraphs(
            "## Where voi and wald can lose",
            f"{_TRIALS:,} trials of each. A loss is listed when the paired interval decides it.",
            *(case() for case in (_wrong_prior, _misstated_noise, _rare_rewards, _unknown_horizon)),
        )
    )
