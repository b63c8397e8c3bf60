"""Mean regret and labels against an independent float64 implementation's."""

import numpy as np
import pandas as pd
import pytest

import bwcro_jax as bw


def assert_agrees(row, env, trials):
    kind = row.policy
    base = "linucb" if isinstance(env, bw.envs.Linear) else "ucb"
    policy = {"kind": kind, "base": base} if kind == "fixed_n" else kind
    results = bw.run(env=env, policies=[policy], horizon=row.horizon, cost=row.cost, trials=trials)
    for name in ("regret", "labels"):
        ours = results[name].values.ravel()
        error = np.hypot(ours.std(ddof=1) / np.sqrt(trials), getattr(row, f"{name}_se"))
        rounding = 0.005  # the file keeps two decimals
        assert abs(ours.mean() - getattr(row, name)) <= 4 * error + rounding, (
            name,
            ours.mean(),
            row,
        )


@pytest.mark.parametrize(
    "kind", ["ucb", "fixed_n", "wiw", "dmr", "mcch", "ucb_until_separated", "pair_until_separated"]
)
def test_k_armed_rows(shared, kind):
    table = pd.read_csv(shared / "expected" / "karmed.csv")
    assert table.policy.nunique() == 7
    assert kind in set(table.policy)
    for row in table[table.policy == kind].itertuples():
        assert_agrees(row, bw.envs.Bernoulli(means=list(map(float, row.means.split()))), 2000)


@pytest.mark.parametrize("kind", ["linucb", "fixed_n", "linear_dmr"])
def test_linear_rows(shared, kind):
    table = pd.read_csv(shared / "expected" / "linear.csv")
    assert table.policy.nunique() == 3
    assert kind in set(table.policy)
    for row in table[table.policy == kind].itertuples():
        assert_agrees(row, bw.envs.Linear(arms=row.arms, dim=row.dim, noise_var=row.noise_var), 256)


@pytest.mark.parametrize("cost", [1, 1e6], ids=["with labels", "with next to none"])
def test_no_policy_favours_the_first_arm(cost):
    kinds = ["ucb", "wiw", "dmr", "mcch", "ucb_until_separated", "pair_until_separated"]
    policies = [*kinds, {"kind": "fixed_n", "base": "ucb"}, {"kind": "doubling", "base": "dmr"}]
    first, second = (
        bw.run(
            env=bw.envs.Bernoulli(means=means),
            policies=policies,
            horizon=60,
            cost=cost,
            trials=4000,
        ).action_regret
        for means in ([0.6, 0.4], [0.4, 0.6])
    )
    difference = first - second
    allowed = 4 * difference.std("trial") / np.sqrt(4000) + 1e-5  # some do not vary, but round
    assert (abs(difference.mean("trial")) < allowed).all()
