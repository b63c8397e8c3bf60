"""Each built-in policy and environment runs natively, agrees with `xla`, and assembles to PTX."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from benchmarks.registers import assembled, find_ptxas
from bwcro_jax.engine.batch.job import as_batch
from bwcro_jax.engine.batch.program import obstacle_to_native
from bwcro_jax.spec.cell import single_cell
from tests.engine.near_ties import KEEP, differing_trials
from tests.engine.samples import CASES, LABELS, with_labels
from tests.marks import slow_except

pytestmark = pytest.mark.usefixtures("quick_xla")
KEYS = {"horizon": 100, "cost": 0.02}
TRIALS = 48

VARIANTS = [
    f"{case}-{labels}-{precision}"
    for case, labels, precision in itertools.product(CASES, LABELS, ("float32", "float64"))
    if with_labels(case, labels)
]
# Labels double the time to compile, so the simpler policies take them. The dearest kinds are left
# out, and so are two that share their code with `ucb` and `wiw`.
QUICK = """
    ucb-plain-float32 wiw-plain-float64 one_armed_wiw-noisy-float64 dmr-noisy-float32
    mcch-lost-float64 thompson-plain-float32 voi-plain-float64 bayes_optimal-plain-float64
    wald-delayed-float32 paired_voi-plain-float64 successive_halving-plain-float64
    forgetting_voi-plain-float32 sliding_window_ucb-plain-float64 linucb-delayed-float64
    linear_dmr-plain-float32 lin_thompson-plain-float32 linear_voi-plain-float32
    logistic-plain-float64 skyline-plain-float64 fixed_n-sources-float64 fixed_rate-plain-float64
    budget-rounds-float64 doubling-plain-float64
""".split()


def test_the_cases_cover_every_kind():
    used = {type(part) for case in CASES.values() for part in case}
    assert set((bw.policies.KINDS | bw.envs.KINDS).values()) - used == set()


@pytest.mark.parametrize("case", CASES)
def test_the_compiler_has_a_rule_for_all_that_it_does_in_float64(case):
    """Under the labels of its quick comparison, which then reuses the work, or else the richest."""
    quick = [labels for labels in LABELS if f"{case}-{labels}-float64" in QUICK]
    options = (with_labels(case, labels) for labels in (*quick, "sources", "plain"))
    policy, env, labels = next(filter(None, options))
    cell = single_cell(policy, env=env, labels=labels, precision="float64", keep=KEEP, **KEYS)
    stacked = as_batch(cell.setting, "float64")
    assert obstacle_to_native(stacked, "float64", "auto", cell.scope) is None


@pytest.mark.parametrize("variant", slow_except(VARIANTS, *QUICK))
def test_both_engines_give_the_same_trials(variant):
    case, labels, precision = variant.split("-")
    policy, env, labels = with_labels(case, labels)
    keys = KEYS | {"horizon": 20} if case == "bamcp" else KEYS  # each of its steps is a search
    differing = differing_trials(
        [policy] * 2, env, TRIALS, labels=labels, precision=precision, **keys
    )
    # An exact tie is a near-tie too, so a wrong rule for ties shows only in how many differ.
    # A search meets many ties, between equal losses that it has added up in different orders.
    assert len(differing) <= (TRIALS // 2 if case == "bamcp" else TRIALS // 10)


class Threshold(bw.Policy):
    """Plays arm 1 once its rewards, each times `gain`, add up to `bar`."""

    bar: float = 3.0
    gain: float = 1.0

    def init(self, problem):
        return jnp.zeros(())

    def step(self, state, key, obs):
        return state, jnp.int32(state >= self.bar), True

    def update(self, state, action, reward):
        return state + self.gain * reward


def differing_thresholds(*policies):
    keys = {"horizon": 20, "cost": 0.02, "labels": None, "precision": "float32"}
    return differing_trials(policies, bw.envs.TwoArmed(gap=0.2), 4, **keys)


def test_the_comparison_accepts_a_near_tie():
    assert differing_thresholds(Threshold(), Threshold(bar=3 + 2**-22)) == [0, 1, 2, 3]


@pytest.mark.parametrize("wrong", [Threshold(bar=3.001), Threshold(bar=2.999, gain=0.99)])
def test_the_comparison_fails_for_another_decision_or_another_state(wrong):
    with pytest.raises(AssertionError, match="no near-tie on xla"):
        differing_thresholds(Threshold(bar=2.999), wrong)


@pytest.mark.slow
def test_contexts_of_equal_length_are_a_near_tie():
    """Before any label LinUCB ranks arms by that length, so rounding picks the first arm."""
    policies, env = [bw.policies.LinUCB()] * 2, bw.envs.Linear(arms=3, dim=2)
    assert differing_trials(policies, env, 4 * TRIALS, labels=None, precision="float32", **KEYS)


@pytest.mark.slow
def test_both_precisions_draw_the_same_means_from_a_prior():
    def means(wide):
        with jax.enable_x64(wide):
            env = bw.envs.BernoulliPrior(arms=20, a=0.5, b=2)
            return jax.jit(bw.envs.BernoulliPrior.init)(env, jax.random.key(0), 1.0, 10)

    np.testing.assert_allclose(means(True), means(False), 1e-5)


@pytest.mark.skipif(find_ptxas() is None, reason="needs nvidia-cuda-nvcc")
@pytest.mark.parametrize("case", slow_except(CASES, "ucb", "thompson", "linear_dmr"))
def test_it_assembles_for_an_a100_and_an_h100(case):
    policy, env = CASES[case]
    cell = single_cell(policy, env=env, keep=KEEP, **KEYS)
    for usage in assembled(cell.setting, (80, 90), level=0).values():
        assert 0 < usage.registers <= 255
