"""What each key of `[labels]` costs each policy, the paper's rules among them."""

import functools
from collections.abc import Mapping, Sequence

from benchmarks.leaderboard.page import NONE, Estimate, Section, paragraphs, sweep, table

_K_ARMED = {name: {"kind": name} for name in ("voi", "wald", "mcch", "dmr", "wiw")}
_LINEAR = {name: {"kind": name} for name in ("linear_voi", "linear_dmr")}
_ENDS_ORDERS = ("voi", "linear_voi", "fixed_n")


def _costs(
    env: str,
    policies: Mapping[str, Mapping[str, str]],
    noise: Mapping[str, Sequence[float]],
    trials: int,
) -> str:
    run = functools.partial(sweep, env, horizon=10_000, cost=1, trials=trials)
    axes: dict[str, Sequence[float]] = {"delay": [0, 100, 1000], "lost": [0, 0.3], **noise}
    regret = run(policies, labels=axes).regret
    plain = dict.fromkeys(axes, 0.0)
    columns = {"instant, exact": regret.sel(plain)} | {
        f"{key} {value:,}": regret.sel(plain | {key: value})
        for key, values in axes.items()
        for value in values[1:]
    }
    ordering = {name: policy for name, policy in policies.items() if policy["kind"] in _ENDS_ORDERS}
    columns["rounds 2"] = run(ordering, labels={"rounds": 2}).regret
    rows = [
        [name]
        + [
            str(Estimate.of(column.sel(policy=name))) if name in column.policy else NONE
            for column in columns.values()
        ]
        for name in policies
    ]
    return table(["policy", *columns], rows)


def what_each_costs() -> Section:
    k_armed = _K_ARMED | {"fixed_n(ucb)": {"kind": "fixed_n", "base": "ucb"}}
    linear = _LINEAR | {"fixed_n(linucb)": {"kind": "fixed_n", "base": "linucb"}}
    many, few = 2048, 64
    return Section(
        paragraphs(
            "## What each condition costs",
            "Regret at T = 10,000 and c = 1, under one key of `[labels]` at a time. The paper's "
            "rules keep their definitions. A dash marks a policy that is refused.",
            f"Two arms from a uniform prior, {many:,} trials:",
            _costs("bernoulli_prior", k_armed, {"flip": [0, 0.2]}, many),
            f"Linear rewards with d = k = 5 and σ² = 0.1, {few} trials:",
            _costs("linear", linear, {"noise_var": [0, 0.3]}, few),
        )
    )
