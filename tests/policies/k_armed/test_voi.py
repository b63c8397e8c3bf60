import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from benchmarks.exact_regret import exact_regret, optimum
from benchmarks.leaderboard.optimum import FURTHER_CELLS, REFERENCE
from benchmarks.refit import TWO_ARMS
from bwcro_jax.policies import Budget, Doubling, FixedN, VoI
from tests.marks import slow_except


def first_decision(policy, problem, labelled=(), *, horizon=1000, cost=1.0):
    state = policy.init(problem)
    for arm, reward in labelled:
        state = policy.update(state, jnp.int32(arm), jnp.float32(reward))
    obs = bw.Obs(
        t=jnp.int32(len(labelled) + 1),
        horizon=jnp.int32(horizon),
        cost=jnp.float32(cost),
        contexts=jnp.zeros((problem.arms, 0)),
        priority=jnp.arange(problem.arms),
        problem=problem,
    )
    _, action, label = policy.step(state, jax.random.key(0), obs)
    return int(action), bool(label)


@pytest.mark.parametrize("cell", slow_except([*REFERENCE, *FURTHER_CELLS], *REFERENCE), ids=str)
def test_is_near_the_optimum_in_cells_it_was_not_fitted_to(cell):
    assert cell not in TWO_ARMS
    least = REFERENCE.get(cell) or optimum(cell)
    assert 0.999 * least <= exact_regret(cell) <= 1.15 * least


def test_simulated_regret_agrees_with_the_lattice():
    keys = {"horizon": 1000, "cost": 1, "trials": 20_000}
    regret = bw.run(env="bernoulli_prior", policies="voi", **keys).regret.values
    exact = exact_regret((1000, 1, 1, 1))
    assert abs(regret.mean() - exact) < 4 * regret.std() / np.sqrt(regret.size)


@pytest.mark.slow
def test_beats_mcch_with_five_arms():
    env = bw.envs.BernoulliPrior(arms=5)
    results = bw.run(env=env, policies=["voi", "mcch"], horizon=10_000, cost=[1, 10], trials=4000)
    assert list(bw.stats.paired(results, "voi", "mcch").better) == ["voi", "voi"]


@pytest.mark.slow
def test_works_under_wrappers():
    policies = {
        "budget": Budget(base=VoI(), max_labels=5),
        "fixed": FixedN(base=VoI(), K=2),
        "doubling": Doubling(base=VoI(), first_horizon=10),
    }
    results = bw.run(env="bernoulli_prior", policies=policies, horizon=1000, cost=1, trials=1000)
    assert results.labels.sel(policy="budget").max() == 5
    assert (results.labels.sel(policy="fixed") == 100).all()
    # A guess loses T/6, and each of these picks the better arm far more often.
    assert (results.action_regret.mean("trial") < 1000 / 6 / 3).all()


def test_gaussian_rewards_need_no_scale_or_origin():
    def run(origin, scale):
        env = bw.envs.Gaussian(means=origin + scale * np.array([0, 0.5, -1]), noise_var=scale**2)
        return bw.run(env=env, policies="voi", horizon=2000, cost=scale, trials=500)

    plain, moved = run(0, 1), run(-300, 16)
    assert plain.ended_on_best.mean() > 0.85
    assert (plain.labels == moved.labels).mean() > 0.97


def test_a_flat_prior_tries_every_arm_and_a_stated_one_need_not():
    problem = bw.Problem(arms=3, rewards="real", noise_var=1.0)
    assert first_decision(VoI(), problem, [(2, 50), (0, 9)], cost=1e6) == (1, True)
    stated = VoI(prior_mean=0.0, prior_var=1.0)
    assert first_decision(stated, problem, [(2, 50), (0, 9)]) == (2, False)


def test_a_pilot_counts_as_labels_already_bought():
    problem, labelled = bw.Problem(arms=2), [(0, 1), (0, 1), (0, 0), (1, 0), (1, 1), (1, 0)]
    piloted = VoI(pilot_labels=[3, 3], pilot_rewards=[2, 1])
    seen = set()
    for cost in (0.1, 1, 3, 10, 30):
        decision = first_decision(piloted, problem, horizon=994, cost=cost)
        assert decision == first_decision(VoI(), problem, labelled, cost=cost)
        seen.add(decision[1])
    assert seen == {True, False}


def test_a_known_arm_is_never_labelled():
    problem = bw.Problem(arms=2, holdout=0.6)
    assert first_decision(VoI(), problem) == (0, True)
    assert first_decision(VoI(), problem, [(0, 0)] * 8) == (1, False)


def test_the_last_step_buys_no_label_even_a_free_one():
    assert not first_decision(VoI(), bw.Problem(arms=2), horizon=1, cost=0)[1]


@pytest.mark.parametrize(
    ("rewards", "keys", "message"),
    [
        ("binary", {"prior_var": 1.0}, "prior_var does not apply to binary"),
        ("real", {"prior_a": 1.0}, "prior_a does not apply to real"),
        ("real", {"prior_mean": 1.0}, "together"),
        ("binary", {"pilot_labels": [1, 1]}, "together"),
        ("binary", {"pilot_labels": [1], "pilot_rewards": [1]}, "1 values for 2 arms"),
        ("binary", {"pilot_labels": [5, 5], "pilot_rewards": [1, 6]}, r"pilot_rewards\[1\] = 6"),
        ("real", {"pilot_labels": [0, 5], "pilot_rewards": [1, 6]}, r"pilot_rewards\[0\] = 1"),
    ],
)
def test_refuses_beliefs_that_do_not_fit(rewards, keys, message):
    with pytest.raises(bw.InputError, match=message):
        VoI(**keys).check(bw.Problem(arms=2, rewards=rewards))
