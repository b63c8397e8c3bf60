"""Each of the paper's policies against its float64 reference, on the same rewards and contexts."""

import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax import policies as p
from tests.marks import slow_except
from tests.policies import reference as ref

THREE = bw.envs.Bernoulli(means=[0.15, 0.8, 0.4])
TWO = bw.envs.TwoArmed(gap=0.3)
LINEAR = bw.envs.Linear(arms=3, dim=3, noise_var=0.1)
WIDE = bw.envs.Linear(arms=2, dim=67)
HORIZON = 1500

CASES = {
    "ucb": (p.UCB(delta=0.1), THREE, 1, lambda: ref.UCB(3, 1, 0.1)),
    "ucb_gaussian": (
        p.UCB(),
        bw.envs.Gaussian(means=[0, 1, -1]),
        1,
        lambda: ref.UCB(3, 1, spread=2),
    ),
    "fixed_n": (p.FixedN(base=p.UCB()), THREE, 2, lambda: ref.FixedN(ref.UCB(3, 2))),
    "fixed_n_greedy": (
        p.FixedN(base=p.UCB(), then="greedy"),
        TWO,
        50,
        lambda: ref.FixedN(ref.UCB(2, 50), "greedy"),
    ),
    "wiw": (p.WiW(), THREE, 0.5, lambda: ref.WiW(3, 0.5)),
    "wiw_gaussian": (
        p.WiW(),
        bw.envs.Gaussian(means=[0, 1], noise_var=9),
        5,
        lambda: ref.WiW(2, 5, spread=6),
    ),
    "wiw_printed_appendix": (
        p.WiW(pair="printed", constants="appendix"),
        TWO,
        1,
        lambda: ref.WiW(2, 1, constants="appendix", pair="printed"),
    ),
    "one_armed_separated": (
        p.OneArmedWiW(),
        bw.envs.OneArmed(mean=0.2),
        0.01,
        lambda: ref.OneArmedWiW(2, 0.01, holdout=0.5),
    ),
    "one_armed_too_close": (
        p.OneArmedWiW(),
        bw.envs.OneArmed(mean=0.52),
        1,
        lambda: ref.OneArmedWiW(2, 1, holdout=0.5),
    ),
    "ucb_until_separated": (
        p.UCBUntilSeparated(constants="appendix"),
        bw.envs.Gaussian(means=[0, 12], noise_var=4),
        1,
        lambda: ref.UCBUntilSeparated(2, 1, constants="appendix", spread=4),
    ),
    "pair_until_separated": (
        p.PairUntilSeparated(),
        THREE,
        1,
        lambda: ref.PairUntilSeparated(3, 1),
    ),
    "dmr": (p.DMR(), THREE, 5, lambda: ref.DMR(3, 5)),
    "dmr_printed": (p.DMR(bound="printed"), THREE, 1, lambda: ref.DMR(3, 1, bound="printed")),
    "mcch": (p.MCCH(), THREE, 0.01, lambda: ref.MCCH(3, 0.01)),
    "mcch_one": (p.MCCH(mind_change="one"), TWO, 0.1, lambda: ref.MCCH(2, 0.1, mind_change="one")),
    "doubling_dmr": (
        p.Doubling(base=p.DMR(), first_horizon=7),
        TWO,
        1,
        lambda: ref.Doubling(ref.DMR(2, 1), 7),
    ),
    "doubling_fixed_n": (
        p.Doubling(base=p.FixedN(base=p.UCB()), first_horizon=64),
        TWO,
        9,
        lambda: ref.Doubling(ref.FixedN(ref.UCB(2, 9)), 64),
    ),
    "linucb": (p.LinUCB(), LINEAR, 1, lambda: ref.LinUCB(3, 1, 0.1)),
    "fixed_n_linucb": (
        p.FixedN(base=p.LinUCB(noise_var=0.3)),
        LINEAR,
        9,
        lambda: ref.FixedN(ref.LinUCB(3, 9, 0.3)),
    ),
    "fixed_n_linucb_printed": (
        p.FixedN(base=p.LinUCB(unlabelled="greedy"), constant="printed"),
        LINEAR,
        200,
        lambda: ref.FixedN(ref.LinUCB(3, 200, 0.1), "greedy", "printed"),
    ),
    "linear_dmr": (p.LinearDMR(), LINEAR, 0.3, lambda: ref.LinearDMR(3, 0.3, 0.1)),
    "linucb_wide": (p.LinUCB(), WIDE, 1, lambda: ref.LinUCB(67, 1, 0.1)),
    "linear_dmr_wide": (p.LinearDMR(), WIDE, 0.3, lambda: ref.LinearDMR(67, 0.3, 0.1)),
    "linear_dmr_in_stages": (
        p.LinearDMR(),
        bw.envs.Linear(arms=2, dim=12),
        0.3,
        lambda: ref.LinearDMR(12, 0.3, 0.1),
    ),
    "linear_dmr_mean_greedy": (
        p.LinearDMR(width="mean", unlabelled="greedy"),
        LINEAR,
        1,
        lambda: ref.LinearDMR(3, 1, 0.1, width="mean", unlabelled="greedy"),
    ),
}


@pytest.mark.parametrize("name", slow_except(CASES, *(x for x in CASES if x != "linear_dmr_wide")))
def test_decisions_match_the_reference(name):
    policy, env, cost, make_reference = CASES[name]
    for trial in range(2):
        steps = bw.trace(policy, env, horizon=HORIZON, cost=cost, trial=trial)
        contexts = steps.contexts.values.astype(float) if "contexts" in steps else [None] * HORIZON
        rows = zip(
            steps.action.values, steps.label.values, steps.reward.values, contexts, strict=True
        )
        reference, decided = make_reference(), 0
        for t, (action, label, reward, seen) in enumerate(rows, start=1):
            options = reference.options(t, HORIZON, seen)
            assert (action, label) in options, f"trial {trial}, step {t}"
            decided += len(options) == 1
            if label:
                reference.learn(action, float(reward), seen)
        assert decided > 0.9 * HORIZON
        # A case tests a stopping rule only if the rule both labels and stops.
        assert steps.label.any()
        assert steps.label.all() == (name in ("ucb", "ucb_gaussian", "linucb", "linucb_wide"))


def test_linear_dmr_as_printed_buys_no_label():
    assert not bw.trace(p.LinearDMR(warm_up=False), LINEAR, horizon=HORIZON, cost=0.01).label.any()


def test_indices_at_counts_of_1_and_100_are_the_hand_worked_ones():
    # L = ln(2·2·1000/0.5) = 8.987197, r(1) = √(2L) = 4.239622, r(100) = 0.4239622.
    problem, policy = bw.Problem(arms=2), p.UCB()
    state = policy.update(policy.init(problem), np.int32(0), 1.0)
    for reward in [1.0] * 30 + [0.0] * 70:
        state = policy.update(state, np.int32(1), reward)
    obs = bw.Obs(
        t=np.int32(102),
        horizon=np.int32(1000),
        cost=1.0,
        contexts=None,
        priority=None,
        problem=problem,
    )
    np.testing.assert_allclose(policy.upper(state, obs), [5.239622, 0.7239622], rtol=1e-6)
    np.testing.assert_allclose(policy.lower(state, obs), [-3.239622, -0.1239622], rtol=2e-6)
