"""What must hold of every run, whatever the policy and the grid."""

import collections

import jax
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bwcro_jax as bw
from bwcro_jax import policies as p
from bwcro_jax.compiler.cpu import cpu_module
from bwcro_jax.engine.batch import runner
from tests.marks import slow_except

PER_TRIAL = ["regret", "action_regret", "labels", "reward", "ended_on_best"]
POLICIES = {"ucb": p.UCB(), "wiw": p.WiW(), "doubling": p.Doubling(base=p.DMR(), first_horizon=10)}


def two_armed(policies=POLICIES, gap=0.3, **keys):
    keys = {"horizon": 3000, "cost": 1, "trials": 40} | keys
    return bw.run(env=bw.envs.TwoArmed(gap=gap), policies=policies, **keys)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    gap=st.just(0.0) | st.floats(1e-4, 1),  # float32 cannot hold a smaller one, and says so
    cost=st.sampled_from([0, 1e-3, 0.1, 1, 7.5, 1e4]),
    horizon=st.integers(1, 3000),
    trials=st.integers(1, 300),
    seed=st.integers(0, 2**32 - 1),
    curve_points=st.integers(1, 200),
    curve_spacing=st.sampled_from(["linear", "log"]),
)
def test_accounts_add_up(gap, cost, horizon, **keys):
    results = two_armed(gap=gap, cost=cost, horizon=horizon, keep="arm_counts", **keys)
    close, worse = {"rtol": 1e-5, "atol": 1e-6 * horizon}, results.pulls_by_arm.isel(arm=0)
    # From integer counts, which are kept apart from the sums.
    regret = gap * worse + cost * results.labels_by_arm.sum("arm")
    np.testing.assert_allclose(results.regret, regret, **close)
    np.testing.assert_allclose(results.reward + regret, horizon * (1 + gap) / 2, **close)
    assert (results.pulls_by_arm.sum("arm") == horizon).all()
    assert ((results.labels >= 0) & (results.labels <= horizon)).all()
    assert ((results.action_regret >= 0) & (results.action_regret <= horizon * (gap + 1e-6))).all()
    assert results.step[-1] == horizon
    assert (results.step.diff("point") > 0).all()
    for name in ("regret", "action_regret", "labels"):
        curve, totals = results[f"{name}_curve"], results[name].values
        assert (curve.diff("point") >= 0).all()
        np.testing.assert_allclose(curve[:, -1], totals.mean(axis=1), **close)
        if keys["trials"] > 1:
            error = totals.std(axis=1, ddof=1) / np.sqrt(keys["trials"])
            scale = 1e-6 * (1 + totals.max())
            np.testing.assert_allclose(
                results[f"{name}_curve_se"][:, -1], error, rtol=1e-3, atol=scale
            )


@pytest.mark.parametrize("label", POLICIES)
def test_skipping_committed_trials_equals_stepping_them(label):
    results = two_armed({label: POLICIES[label]}, trials=3, curve_points=77).squeeze("policy")
    traces = [
        bw.trace(POLICIES[label], bw.envs.TwoArmed(gap=0.3), horizon=3000, cost=1, trial=i)
        for i in range(3)
    ]
    steps = xr.concat([trace[["regret", "label", "action"]] for trace in traces], "trial")
    np.testing.assert_array_equal(results.labels, steps.label.sum("t"))
    np.testing.assert_array_equal(results.ended_on_best, steps.action[:, -1] == 1)
    np.testing.assert_allclose(results.regret, steps.regret.sum("t"), rtol=1e-6)
    curve = steps.regret.values.cumsum(axis=1).mean(axis=0)[results.step - 1]
    np.testing.assert_allclose(results.regret_curve, curve, rtol=1e-6)


def test_committed_trials_are_not_stepped(monkeypatch):
    stepped, advance = [], runner._Run.advance

    def counting(run, done, goal):
        reached, window = advance(run, done, goal)
        stepped.append((reached - done) * run.active)
        return reached, window

    monkeypatch.setattr(runner._Run, "advance", counting)
    results = two_armed("wiw", gap=0.8, horizon=10**9, trials=64)
    assert sum(stepped) < 1.5 * results.labels.sum()


@pytest.mark.parametrize(
    ("env", "policies"),
    [(bw.envs.TwoArmed(gap=0.3), POLICIES), (bw.envs.Linear(arms=3, dim=3), ["linear_dmr"])],
    ids=["two_armed", "linear"],
)
def test_a_trial_does_not_depend_on_the_batch_or_the_grid(env, policies):
    def totals(**keys):
        results = bw.run(env=env, policies=policies, horizon=700, **{"cost": 0.3} | keys)
        return results[[name for name in PER_TRIAL if name in results]]

    many = totals(trials=1000)
    xr.testing.assert_equal(totals(trials=1), many.isel(trial=[0]))
    xr.testing.assert_equal(totals(trials=7, curve_points=3, workers=1), many.isel(trial=range(7)))
    xr.testing.assert_equal(totals(trials=1000, cost=[5, 0.3], workers=3).sel(cost=0.3), many)


@pytest.mark.parametrize("engine", slow_except(["native", "xla"], "native"))
def test_curves_are_the_trials_own_to_the_bit_however_they_are_batched(engine):
    keys = {"gap": [0.2, 0.5], "trials": 1111, "horizon": 700, "engine": engine}
    whole = two_armed(POLICIES["doubling"], workers=1, **keys)
    xr.testing.assert_identical(two_armed(POLICIES["doubling"], workers=7, **keys), whole)
    kept = two_armed(POLICIES["doubling"], keep="trial_curves", **keys)
    xr.testing.assert_equal(kept[list(whole)], whole)
    trials = kept.reward_trial_curve
    np.testing.assert_allclose(whole.reward_curve, trials.mean("trial"), rtol=1e-13)
    error = trials.std("trial", ddof=1) / np.sqrt(1111)
    np.testing.assert_allclose(whole.reward_curve_se, error, rtol=1e-9, atol=1e-15)


def test_the_seed_decides_everything_and_trials_are_distinct():
    def run(seed):
        return bw.run(
            env=bw.envs.Linear(arms=3, dim=3),
            policies="linear_dmr",
            horizon=50,
            cost=1,
            trials=500,
            seed=seed,
        )

    xr.testing.assert_identical(run(1), run(1))
    assert len(np.unique([run(1).reward, run(2).reward, run(3).reward])) > 1495


def test_policies_face_the_same_draws():
    env = bw.envs.TwoArmed(gap=0.0)
    rewards = [
        bw.trace(POLICIES[label], env, horizon=3000, cost=1).reward for label in ("ucb", "wiw")
    ]
    xr.testing.assert_equal(*rewards)


def test_equal_arms_always_labelled_cost_exactly_ct():
    assert (two_armed("ucb", gap=0.0, cost=0.1).regret == 0.1 * 3000).all()


def test_free_labels_make_fixed_n_label_every_step():
    assert (two_armed(p.FixedN(base=p.UCB()), cost=0).labels == 3000).all()


class Alternating(bw.Policy):
    def init(self, problem):
        return ()

    def step(self, state, key, obs):
        return state, obs.t & 1, True

    def update(self, state, action, reward):
        return state


def test_sums_do_not_stall_in_float32():
    horizon = 3 * 10**7
    results = two_armed(Alternating(), gap=0.1, horizon=horizon, trials=1)
    assert results.labels.item() == horizon
    assert results.action_regret.item() == pytest.approx(0.1 * horizon / 2, rel=1e-6)


def test_float64_on_request_leaves_jax_as_it_was():
    single, double = (
        two_armed(Alternating(), gap=0.1, precision=width) for width in ("float32", "float64")
    )
    assert double.action_regret[0, 0] == pytest.approx(150, rel=1e-14)
    assert single.action_regret[0, 0] != pytest.approx(150, rel=1e-9)
    assert not jax.config.jax_enable_x64


def test_float32_makes_the_decisions_of_float64_with_k_arms():
    single, double = (
        two_armed(POLICIES["doubling"], trials=200, precision=width)
        for width in ("float32", "float64")
    )
    assert (single.labels == double.labels).mean() > 0.98


@pytest.mark.slow
def test_float32_makes_the_decisions_of_float64_with_contexts():
    def decisions(trial, precision):
        env = bw.envs.Linear(arms=3, dim=3)
        steps = bw.trace(
            "linear_dmr", env, horizon=1500, cost=0.3, trial=trial, precision=precision
        )
        return np.stack([steps.action, steps.label], axis=1)

    pairs = [(decisions(trial, "float32"), decisions(trial, "float64")) for trial in range(40)]
    # On step 1 all unit contexts tie exactly, so rounding picks the arm.
    agreed = [(single == double).all() for single, double in pairs if single[0, 0] == double[0, 0]]
    assert len(agreed) >= 10
    assert np.mean(agreed) >= 0.9


def test_a_grid_traces_a_policy_once_and_the_next_sweep_compiles_no_steps(monkeypatch):
    calls, compiles = collections.Counter(), []

    class Counting(p.WiW):
        def init(self, problem):
            calls["init"] += 1
            return super().init(problem)

        def step(self, state, key, obs):
            calls["step"] += 1
            return super().step(state, key, obs)

        def update(self, state, action, reward):
            calls["update"] += 1
            return super().update(state, action, reward)

    def noting(program, *arguments):
        compiles.extend(["steps"] if program.signature.donated else [])
        return cpu_module(program, *arguments)

    first = two_armed(
        Counting(), gap=np.linspace(0, 1, 20), cost=np.geomspace(0.1, 9, 20), trials=3
    )
    assert first.regret.shape == (1, 20, 20, 3)
    assert calls == {"init": 1, "step": 1, "update": 1}
    monkeypatch.setattr("bwcro_jax.compiler.cpu.cpu_module", noting)
    two_armed(Counting(delta=0.1), gap=np.linspace(0, 0.5, 20), cost=range(20), horizon=[50, 99])
    two_armed(Counting(), cost=1.0, trials=500)
    assert not compiles
    two_armed(Alternating(), precision="float64", keep="arm_counts")
    assert compiles == ["steps"]
    assert calls == {"init": 3, "step": 3, "update": 3}
