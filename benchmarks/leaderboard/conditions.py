"""What each key of `[labels]` costs each policy, the paper's rules among them."""

from collections.abc import Mapping

import bwcro_jax as bw
from benchmarks.leaderboard.page import NONE, Estimate, Section, paragraphs, sweep, table

Table = Mapping[str, object]

_COMMON: dict[str, Table] = {
    "instant, exact": {},
    "delay 100": {"delay": 100},
    "delay 1,000": {"delay": 1000},
    "30% lost": {"lost": 0.3},
    "2 rounds": {"rounds": 2},
}
_K_ARMED: dict[str, str | Table] = {name: name for name in ("voi", "wald", "mcch", "dmr", "wiw")}
_K_ARMED["fixed_n(ucb)"] = {"kind": "fixed_n", "base": "ucb"}
_LINEAR: dict[str, str | Table] = {name: name for name in ("linear_voi", "linear_dmr")}
_LINEAR["fixed_n(linucb)"] = {"kind": "fixed_n", "base": "linucb"}


def _costs(
    env: str, policies: Mapping[str, str | Table], noise: Mapping[str, Table], trials: int
) -> str:
    def regret(name: str, labels: Table) -> str:
        try:
            results = sweep(
                env,
                {name: policies[name]},
                horizon=10_000,
                cost=1,
                labels=labels or None,
                trials=trials,
            )
        except bw.InputError as error:
            if "does not work with rounds" not in str(error):
                raise
            return NONE
        return str(Estimate.of(results.regret.sel(policy=name)))

    conditions = _COMMON | noise
    rows = [[name, *(regret(name, labels) for labels in conditions.values())] for name in policies]
    return table(["policy", *conditions], rows)


def what_each_costs() -> Section:
    k_armed, linear = 4096, 128
    return Section(
        paragraphs(
            "## What each condition costs",
            "Regret at T = 10,000 and c = 1, under one key of `[labels]` at a time. The paper's "
            "rules keep their definitions. A dash marks a policy that is refused.",
            f"Two arms from a uniform prior, {k_armed:,} trials:",
            _costs("bernoulli_prior", _K_ARMED, {"flip 0.2": {"flip": 0.2}}, k_armed),
            f"Linear rewards with d = k = 5 and σ² = 0.1, {linear} trials:",
            _costs("linear", _LINEAR, {"noise_var 0.3": {"noise_var": 0.3}}, linear),
        )
    )
