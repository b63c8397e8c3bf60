"""A user's own policy and environment: running them, and being told what is wrong."""

import textwrap

import numpy as np
import pytest

import bwcro_jax as bw
from tests.own_parts import EpsilonGreedy, Switching


class Stubborn(EpsilonGreedy):
    arm: int = 0

    def step(self, state, key, obs):
        return state, self.arm, False

    def committed(self, state, obs):
        return True


def test_a_users_policy_sweeps_over_its_own_parameter():
    results = bw.run(
        env=bw.envs.TwoArmed(gap=1.0),
        policies=EpsilonGreedy(epsilon=[0.1, 1.0]),
        horizon=1000,
        cost=1,
        trials=400,
    )
    assert list(results.policy) == ["EpsilonGreedy"]
    np.testing.assert_allclose(results.labels.mean("trial")[0], [100, 1000], rtol=0.02)
    assert results.action_regret.sel(epsilon=1.0).mean() == pytest.approx(500, rel=0.01)


def test_a_commitment_is_not_skipped_where_the_means_move():
    results = bw.run(
        env=Switching(at=[10, 400]), policies=Stubborn(), horizon=1000, cost=1, trials=1
    )
    assert results.regret.values.ravel().tolist() == [990, 600]


def test_an_arm_that_does_not_exist_stops_the_sweep():
    with pytest.raises(
        bw.InputError, match=r"policies\.Stubborn: in trial 0 it played an arm that does not"
    ):
        bw.run(env=Switching(), policies=Stubborn(arm=[1, 2]), horizon=50, cost=1, trials=1)


def test_a_spec_file_names_a_policy_beside_it(tmp_path):
    module = """
        import bwcro_jax as bw
        class Fixed(bw.Policy):
            arm: int = 0
            def init(self, problem): return ()
            def step(self, state, key, obs): return state, self.arm, False
            def update(self, state, action, reward): return state
    """
    (tmp_path / "beside_the_spec.py").write_text(textwrap.dedent(module))
    (tmp_path / "spec.toml").write_text(
        'horizon = 8\ncost = 1\ntrials = 1\nenv = {kind = "two_armed", gap = 0.5}\n'
        '[policies.mine]\nkind = "beside_the_spec:Fixed"\narm = [0, 1]\n'
    )
    assert bw.run(tmp_path / "spec.toml").regret.values.ravel().tolist() == [4, 0]


def test_an_environment_that_contradicts_its_problem_is_refused():
    class Mismatched(Switching):
        def problem(self):
            return bw.Problem(arms=3)

    with pytest.raises(bw.InputError, match=r"means of shape \(2,\).*arms = 3"):
        bw.run(env=Mismatched(), policies="ucb", horizon=5, cost=1)
