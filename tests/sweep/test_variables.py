"""What a sweep records on request, and a policy's own metrics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import bwcro_jax as bw
from tests.own_parts import EpsilonGreedy, FixedArm

ENV = bw.envs.Bernoulli(means=[0.2, 0.5, 0.8])
EVERYTHING = ["arm_counts", "metric_curves", "trial_curves"]


class Reporting(EpsilonGreedy):
    name: str = "wins"

    def init(self, problem):
        return super().init(problem) | {"luck": jax.random.uniform(problem.key)}

    def update(self, state, action, reward):
        return state | super().update(state, action, reward)

    def metrics(self, state):
        return {self.name: state["total"].sum(), "tries": state["count"], "luck": state["luck"]}


def swept(policies, **keys):
    keys = {"horizon": 3000, "cost": 0.5, "trials": 3, "curve_points": 40} | keys
    return bw.run(policies=policies, **{"env": ENV} | keys)


def test_counts_curves_and_metrics_are_those_of_each_trace(tmp_path):
    policies = {"mine": Reporting(), "wiw": bw.policies.WiW()}
    results = swept(policies, keep=EVERYTHING, out=tmp_path)
    xr.testing.assert_identical(bw.load(tmp_path), results)
    marks = results.step.values - 1
    for name, policy in policies.items():
        for trial in range(3):
            ours = results.sel(policy=name, trial=trial)
            steps = bw.trace(policy, ENV, horizon=3000, cost=0.5, trial=trial)
            actions, paid = steps.action.values, steps.label.values
            assert ours.final_arm == actions[-1]
            np.testing.assert_array_equal(ours.pulls_by_arm, np.bincount(actions))
            np.testing.assert_array_equal(ours.labels_by_arm, np.bincount(actions[paid]))
            regrets = steps.regret.values.cumsum()[marks]
            np.testing.assert_allclose(ours.regret_trial_curve, regrets, rtol=1e-6)
            if name == "mine":
                wins = np.cumsum(steps.reward.values * paid)
                np.testing.assert_array_equal(ours.wins_trial_curve, wins[marks])
                np.testing.assert_array_equal(ours.tries, ours.labels_by_arm)
                assert ours.wins == wins[-1]
    mine = results.sel(policy="mine")
    np.testing.assert_allclose(mine.wins_curve, mine.wins_trial_curve.mean("trial"))
    assert len(set(mine.luck.values)) == 3
    assert results.wins.sel(policy="wiw").isnull().all()


def test_a_confusion_matrix_has_a_row_for_each_true_class():
    table = {"x": [1.0, 2.0, 3.0, 4.0], "class": ["a", "b", "b", "b"]}
    env = bw.envs.Classification(table=table, order="file")
    results = bw.run(env=env, policies=FixedArm(), horizon=4, cost=1, trials=1, keep="confusion")
    counts = results.confusion.squeeze().transpose("class", "answer").to_pandas()
    assert counts.to_dict("index") == {"a": {"a": 1, "b": 0}, "b": {"a": 3, "b": 0}}


def test_a_sweep_grows_with_its_trial_curves_but_keep_cannot_change(tmp_path):
    keys = {"env": bw.envs.TwoArmed(gap=0.3), "policies": "wiw", "keep": "trial_curves"}
    swept(horizon=[10], out=tmp_path, **keys)
    xr.testing.assert_equal(
        swept(horizon=[10, 90], out=tmp_path, **keys), swept(horizon=[10, 90], **keys)
    )
    with pytest.raises(bw.InputError, match="keep was"):
        swept(horizon=[10, 90], out=tmp_path, **keys | {"keep": ()})


class Flat(Reporting):
    def metrics(self, state):
        return {"tries": jnp.sum(state["count"])}


@pytest.mark.parametrize(
    ("policies", "keys", "message"),
    [
        ("ucb", {"keep": "arm_count"}, "arm_counts"),
        ("ucb", {"keep": "confusion"}, "needs a classification environment"),
        ("ucb", {"keep": "trial_curves", "trials": 10**7, "curve_points": 3000}, "GB of memory"),
        (Reporting(name="regret"), {}, "another use for the name 'regret'"),
        (Reporting(name="epsilon", epsilon=[0.1, 0.2]), {}, "another use for the name 'epsilon'"),
        ([Reporting(), Flat()], {}, "'tries' has 0 dimensions here, and 1"),
    ],
)
def test_what_cannot_be_recorded_is_refused(policies, keys, message):
    with pytest.raises(bw.InputError, match=message):
        swept(policies, **keys)


class _Switch(bw.Env):
    """Arm 0 is 0.5 ahead for 30 steps, and arm 1 by 0.25 from then on."""

    def problem(self):
        return bw.Problem(arms=2)

    def round(self, instance, t, noise):
        return bw.Round(jnp.where(t <= 30, jnp.array([1, 0.5]), jnp.array([0.25, 0.5])))


class _Follower(bw.Policy):
    """Always plays the best arm of `_Switch`, and labels each tenth step up to `until`."""

    until: int = 0

    def init(self, problem):
        return ()

    def step(self, state, key, obs):
        return state, (obs.t > 30).astype(int), (obs.t % 10 == 0) & (obs.t <= self.until)

    def update(self, state, action, reward):
        return state


@pytest.mark.parametrize("engine", ["native", "xla"])
def test_regret_in_hindsight_and_the_last_label(engine):
    keys = {"horizon": 100, "cost": 2, "trials": 2, "curve_points": 5, "engine": engine}
    policy = _Follower(until=[0, 35, 100])
    results = bw.run(env=_Switch(), policies=policy, keep=["hindsight", "stopping"], **keys)
    one = results.squeeze("policy").isel(trial=1)
    assert one.last_label.values.tolist() == [0, 30, 100]
    assert one.stopped.values.tolist() == [True, True, False]
    # Arm 0 is the best fixed arm until it has lost 15, on step 90.
    assert one.hindsight_regret_curve[0].values.tolist() == [0, -2.5, -7.5, -12.5, -15]
    assert one.hindsight_regret.values.tolist() == [-15, 6 - 15, 20 - 15]


def test_with_fixed_means_hindsight_changes_nothing_though_steps_are_skipped():
    keys = {"horizon": 5000, "cost": 1, "keep": ["hindsight", "stopping"]}
    results = bw.run(env="bernoulli_prior", policies="voi", **keys)
    assert (results.hindsight_regret == results.regret).all()
    assert (results.hindsight_regret_curve == results.regret_curve).all()
    assert (results.last_label == results.labels).all() and results.stopped.all()


def test_a_metric_may_have_the_name_of_a_variable_that_is_not_kept():
    class Reporting(_Follower):
        def metrics(self, state):
            return {"stopped": 7}

    keys = {"env": _Switch(), "policies": Reporting(), "horizon": 5, "cost": 1}
    assert (bw.run(**keys).stopped == 7).all()
    with pytest.raises(bw.InputError, match="another use for the name 'stopped'"):
        bw.run(**keys, keep="stopping")
