"""Built-in policies under `[labels]`: each works, or is refused by name."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax import policies as p
from bwcro_jax.core import Feedback, Labels
from tests.marks import slow_except
from tests.policies.samples import GENERAL_KINDS, accepts, sample

TWO = bw.envs.TwoArmed(gap=0.3)
LINEAR = bw.envs.Linear(arms=3, dim=2)
KEYS = {
    "delay": Labels(delay=3),
    "flip": Labels(flip=0.1),
    "false_negative": Labels(false_negative=0.4),
    "bias_sd": Labels(bias_sd=0.1),
    "noise_var": Labels(noise_var=0.1),
    "lost": Labels(lost=0.1),
    "rounds": Labels(rounds=2),
    "prices": Labels(prices=[1.0, 2.0]),
    "sources": Labels(sources={"crowd": {}, "expert": {}}),
}
REFUSED = {
    "bayes_optimal": set(KEYS) - {"flip", "false_negative", "noise_var"},
    "bamcp": {"delay", "flip", "false_negative", "bias_sd", "rounds", "prices"},
    "paired_voi": {"rounds"},
    **dict.fromkeys(["fixed_n", "budget", "successive_halving", "linear_voi"], ("bias_sd",)),
    **dict.fromkeys(["voi", "anytime_voi", "skyline"], ()),
}


def roll(policy, env, labels, horizon=300, cost=0.1, trials=4):
    def trial(key):
        return bw.rollout(policy, env, key, horizon=horizon, cost=cost, labels=labels)

    found = jax.device_get(jax.jit(jax.vmap(trial))(jax.random.split(jax.random.key(0), trials)))
    assert np.isfinite(found.regret).all()
    return found


@pytest.mark.parametrize("kind", GENERAL_KINDS)
def test_a_key_is_accepted_or_refused_by_name(kind):
    policy, plain = sample(kind), bw.Problem(arms=2, dim=2, holdout=0.5)
    for key, labels in KEYS.items():
        problem = dataclasses.replace(plain, labels=labels)
        if key in REFUSED.get(kind, {"rounds", "bias_sd"}):
            with pytest.raises(bw.InputError, match=f"does not work with {key} in"):
                policy.check(problem)
        else:
            policy.check(problem)


def test_a_wrapper_that_ends_the_order_lifts_only_that_refusal():
    class Refusing(bw.Policy):
        def check(self, problem):
            if problem.labels.rounds:
                raise bw.InputError("no rounds")

    problem = bw.Problem(arms=3, labels=KEYS["rounds"])
    assert accepts(p.Budget(base=p.Doubling(base=p.DMR()), max_labels=5), problem)
    for base in (Refusing(), p.Wald(), p.BAMCP()):
        assert not accepts(p.Budget(base=base, max_labels=5), problem)


def test_bayes_optimal_is_refused_in_a_rollout_too():
    with pytest.raises(bw.InputError, match="delay"):
        bw.rollout(
            p.BayesOptimal(), TWO, jax.random.key(0), horizon=9, cost=1, labels=KEYS["delay"]
        )


def ridge_of(state):
    state = getattr(state, "base", state)
    return getattr(state, "ridge", state)


# Each with the weight of its prior.
RIDGE_POLICIES = {
    "doubling": (p.Doubling(base=p.LinearDMR(width="mean")), 0.1),
    "fixed_n": (p.FixedN(base=p.LinearDMR(unlabelled="greedy")), 0.1),
    "budget": (p.Budget(base=p.LinThompson(), max_labels=100), 0.2),
    "linear_voi": (p.LinearVoI(), 0.2),
}


@pytest.mark.parametrize("kind", slow_except(RIDGE_POLICIES, "budget", "linear_voi"))
def test_a_late_label_is_credited_to_the_context_that_was_played(kind):
    policy, prior_weight = RIDGE_POLICIES[kind]
    found = roll(policy, LINEAR, Labels(delay=5), trials=1)
    steps = jax.tree.map(lambda rows: rows[0, :-5], found.steps)
    paid = np.flatnonzero(steps.source)
    x, y = steps.contexts[paid, steps.action[paid]].astype(float), steps.reward[paid]
    exact = np.linalg.solve(prior_weight * np.eye(2) + x.T @ x, x.T @ y)
    assert len(paid) > 5
    np.testing.assert_allclose(ridge_of(found.state).weights[0], exact, atol=1e-4)


def test_update_credits_the_greedy_context_that_fixed_n_labels(observe):
    problem = bw.Problem(arms=2, dim=1, rewards="real")
    policy = p.FixedN(base=p.LinearDMR(unlabelled="greedy"), K=1e9)
    state = policy.init(problem)
    ridge = state.base.ridge._replace(weights=jnp.array([0.1]))
    state = state._replace(base=state.base._replace(ridge=ridge))
    obs = observe(problem, [[0.1], [-1.0]], cost=1e6)
    state, action, label = policy.step(state, jax.random.key(0), obs)
    assert (action, label, state.base.ridge.played[0]) == (0, True, np.float32(0.1))


def test_logistic_learns_from_the_label_s_context_in_units_of_the_bound():
    policy, one = p.Logistic(), jnp.int32(1)
    state = policy.init(bw.Problem(arms=2, dim=2, context_bound=10.0))
    state = policy.learn(state, Feedback(one, jnp.ones(()), jnp.array([6.0, -8.0]), one, one))
    gradient = -0.5 * np.array([0.6, -0.8, 1])
    np.testing.assert_allclose(state.weights, -gradient / np.sqrt(0.1 + gradient**2), rtol=1e-5)


class Picky(p.UCB):
    """Buys from the second source, and on odd steps only."""

    def step(self, state, key, obs):
        return state, super().step(state, key, obs)[1], 2 * (obs.t % 2)

    def metrics(self, state):
        return {"seen": state.count}


@pytest.mark.slow
def test_budget_caps_what_is_paid_for_and_fixed_n_what_is_expected():
    labels = Labels(delay=20, lost=0.3, sources={"crowd": {}, "expert": {}})
    capped = roll(p.Budget(base=Picky(), max_labels=30), TWO, labels)
    assert (capped.labels == 30).all() and (capped.state.labels < 30).all()
    assert set(capped.steps.source.ravel()) == {0, 2}
    # n = (300 · 0.1 / 0.2)^(2/3) = 28.2, and a lost label is bought again once it is overdue.
    fixed = roll(p.FixedN(base=Picky(), K=0.1), TWO, labels)
    assert (fixed.state.labels == 29).all() and (fixed.labels > 29).all()
    assert (fixed.steps.source[:, :4] == [2, 1, 2, 1]).all()


def test_wrappers_pass_on_the_metrics_of_their_base():
    policy = p.Doubling(base=p.Budget(base=p.FixedN(base=Picky()), max_labels=3))
    state = policy.update(policy.init(TWO.problem()), jnp.int32(1), 1.0)
    assert policy.metrics(state)["seen"].tolist() == [0, 1]


@pytest.mark.slow
def test_a_budget_turns_greedy_when_its_rounds_are_used_up():
    found = roll(
        p.Budget(base=Picky(), max_labels=30), TWO, dataclasses.replace(KEYS["sources"], rounds=1)
    )
    assert (found.labels == 1).all() and (found.state.paid == 1).all()
    # UCB itself would turn to the arm that has no label.
    assert (found.steps.action[:, 2:] == found.steps.action[:, :1]).all()


@pytest.mark.slow
def test_wald_alternates_while_labels_are_on_their_way():
    found = roll(p.Wald(), TWO, Labels(delay=15, delay_law="geometric"), horizon=2000, cost=1.0)
    for actions, source in zip(found.steps.action, found.steps.source, strict=True):
        lead = np.cumsum(2 * actions[source > 0] - 1)
        assert np.abs(lead).max() == 1 and lead[-1] == 0 and len(lead) < 300


@pytest.mark.parametrize(
    ("policy", "env"),
    [
        (p.DMR(), TWO),
        (p.FixedN(base=p.UCB(), K=1.0), TWO),
        (p.LinearDMR(), bw.envs.Linear(arms=2, dim=2)),
    ],
    ids=["dmr", "fixed_n", "linear_dmr"],
)
@pytest.mark.slow
def test_a_rule_with_one_price_takes_the_mean(policy, env):
    def bought(prices, cost):
        labels, key = Labels(prices=prices), jax.random.key(0)
        return bw.rollout(policy, env, key, horizon=500, cost=cost, labels=labels).labels

    prices = jnp.array([[1.0, 7.0], [1.0, 1.0], [1.0, 1.0]])
    dear, same, cheap = jax.jit(jax.vmap(bought))(prices, jnp.array([0.5, 2.0, 0.5]))
    assert dear == same < cheap


@pytest.mark.parametrize("policy", [p.VoI(), p.LinearVoI()], ids=type)
@pytest.mark.slow
def test_a_rule_that_values_labels_avoids_the_dear_arm(policy):
    env = bw.envs.Linear(arms=2, dim=2) if isinstance(policy, p.LinearVoI) else TWO
    steps = roll(policy, env, Labels(prices=[1e4, 1.0]), horizon=40, cost=0.05).steps
    assert set(steps.action[steps.source > 0]) == {1}


@pytest.mark.parametrize("policy", [p.OneArmedWiW(), p.VoI()], ids=type)
@pytest.mark.slow
def test_a_known_mean_is_compared_on_the_scale_of_flipped_labels(policy):
    # Arm 0's labels have the mean 0.3, above the holdout's 0.25 but below its flipped 0.4.
    env = bw.envs.OneArmed(mean=0.0, holdout=0.25)
    found = roll(policy, env, Labels(flip=0.3), horizon=20_000, cost=0.001)
    assert (found.steps.action[:, -1] == 1).all()


def test_a_posterior_allows_for_the_noise_of_its_source(observe):
    def constants(**told):
        obs = observe(bw.Problem(arms=2, dim=2, rewards="real", **told))
        return [float(kind().regret_constant(obs, False)) for kind in (p.Thompson, p.LinThompson)]

    noisy = constants(noise_var=1.0, labels=Labels(noise_var=3.0))
    assert noisy == constants(noise_var=4.0) != constants(noise_var=1.0)
