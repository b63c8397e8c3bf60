"""A user's own policy and environment: running them, and being told what is wrong."""

import textwrap
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw


class EpsilonGreedy(bw.Policy):
    epsilon: float = 0.1

    def init(self, problem):
        return {"count": jnp.zeros(problem.arms), "total": jnp.zeros(problem.arms)}

    def step(self, state, key, obs):
        coin, die = jax.random.split(key)
        explore = jax.random.uniform(coin) < self.epsilon
        best = obs.argmax(state["total"] / jnp.maximum(state["count"], 1))
        return (
            state,
            jnp.where(explore, jax.random.randint(die, (), 0, obs.problem.arms), best),
            explore,
        )

    def update(self, state, action, reward):
        return {
            "count": state["count"].at[action].add(1),
            "total": state["total"].at[action].add(reward),
        }


class Switching(bw.Env):
    at: int = 10

    def problem(self):
        return bw.Problem(arms=2)

    def round(self, instance, t, noise):
        return bw.Round(jnp.where(t <= self.at, jnp.array([1.0, 0.0]), jnp.array([0.0, 1.0])))


class Stubborn(EpsilonGreedy):
    arm: int = 0

    def step(self, state, key, obs):
        return state, self.arm, False

    def committed(self, state, obs):
        return True


def variant(**methods):
    return type("Variant", (EpsilonGreedy,), methods)()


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
        bw.InputError, match=r"policies\.Stubborn: it played an arm that does not exist"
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


@pytest.mark.parametrize(
    "policy", [EpsilonGreedy(), bw.policies.Doubling(base=bw.policies.DMR()), "one_armed_wiw"]
)
def test_a_sound_policy_has_no_faults(policy):
    assert bw.check_policy(policy) == []


class WithFunction(EpsilonGreedy):
    schedule: Callable = abs


FAULTY = {
    "must define step": type("Bare", (bw.Policy,), {"init": lambda self, problem: ()})(),
    "three values": variant(step=lambda self, state, key, obs: (0, True)),
    "traced value in an `if`": variant(
        step=lambda self, state, key, obs: (state, 0 if obs.t < 5 else 1, True)
    ),
    "one bool as its label, not float32": variant(
        step=lambda self, state, key, obs: (state, 0, obs.cost)
    ),
    "one integer as its action, not int32[3]": variant(
        step=lambda self, state, key, obs: (state, obs.priority, True)
    ),
    "`update` turns state['count'] from float32[3] into float32[]": variant(
        update=lambda self, state, action, reward: state | {"count": reward}
    ),
    "`update` returns the state None": variant(update=lambda self, state, action, reward: None),
    "`update` raised KeyError": variant(update=lambda self, state, action, reward: state["typo"]),
    "cannot be traced": WithFunction(),
    "step 3 plays arm 3, but the arms are 0 to 2": variant(
        step=lambda self, state, key, obs: (state, obs.t, True)
    ),
    "state['total'] holds NaN after step 1": variant(
        step=lambda self, state, key, obs: (
            state | {"total": state["total"] / state["count"]},
            obs.priority[0],
            True,
        )
    ),
    "not pure": variant(
        step=lambda self, state, key, obs: (state, obs.priority[0], bool(np.random.rand() < 2))
    ),
    "`committed` is true on step": variant(committed=lambda self, state, obs: True),
    "always plays arm 0": variant(
        step=lambda self, state, key, obs: (state, jnp.argmax(state["total"]), True)
    ),
}


@pytest.mark.parametrize("fault", FAULTY)
def test_check_policy_names_the_fault(fault):
    (found,) = bw.check_policy(FAULTY[fault])
    assert fault in found


def test_an_environment_that_contradicts_its_problem_is_refused():
    class Mismatched(Switching):
        def problem(self):
            return bw.Problem(arms=3)

    with pytest.raises(bw.InputError, match=r"means of shape \(2,\).*arms = 3"):
        bw.run(env=Mismatched(), policies="ucb", horizon=5, cost=1)


def test_a_trace_takes_one_cell():
    with pytest.raises(bw.InputError, match="cost is a list"):
        bw.trace("ucb", Switching(), horizon=5, cost=[1, 2])
