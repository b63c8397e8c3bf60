import functools

import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax.policies import BayesOptimal
from bwcro_jax.policies.numerics.game import Game
from bwcro_jax.policies.numerics.induction import STOP, induct, reachable


@pytest.mark.parametrize(
    ("horizon", "cost", "regret"),
    [
        (40, 0.5, 3.569),
        (1000, 0.1, 9.131),
        (1000, 1, 25.602),
        (10_000, 1, 69.581),
        (10_000, 10, 244.456),
        (10_000, 100, 752.498),
    ],
)
def test_value_matches_a_separate_implementation(horizon, cost, regret):
    found = BayesOptimal().expected_regret(horizon=horizon, cost=cost)
    assert found == pytest.approx(regret, rel=1e-3)


def searched_reward(game):
    """Every action on every step, without assuming that labels come first."""

    @functools.cache
    def value(left, arms):
        options = [0.0] if left == 0 else []
        for arm, (total, weight) in enumerate(arms if left else ()):
            mean = total / weight
            won, lost = (
                value(left - 1, (*arms[:arm], (total + r, weight + 1), *arms[arm + 1 :]))
                for r in (1, 0)
            )
            options.append(mean + value(left - 1, arms))
            options.append(mean - game.cost + mean * won + (1 - mean) * lost)
        return max(options)

    return value(game.horizon, tuple(zip(game.totals, game.weights, strict=True)))


def walked_reward(game, arms, successors):
    def value(node, left, totals, weights):
        means, arm = totals / weights, arms[node]
        if arm == STOP:
            return left * means.max()
        one = np.eye(2)[arm]
        lost, won = (
            value(successors[node, r], left - 1, totals + r * one, weights + one) for r in (0, 1)
        )
        return means[arm] - game.cost + means[arm] * won + (1 - means[arm]) * lost

    return value(0, game.horizon, np.array(game.totals), np.array(game.weights))


@pytest.mark.parametrize(("totals", "weights"), [((1, 1), (2, 2)), ((0.5, 3), (1.5, 7))])
@pytest.mark.parametrize("cost", [0, 0.02, 0.1])
def test_value_and_graph_match_an_exhaustive_search(totals, weights, cost):
    game = Game(totals, weights, cost, 11)
    reward, levels = induct(game, game.horizon)
    assert reward == pytest.approx(searched_reward(game), abs=1e-12)
    assert walked_reward(game, *reachable(game, levels)) == pytest.approx(reward, abs=1e-12)


def test_labels_too_dear_to_buy_leave_the_regret_of_a_guess():
    # E[max] of two uniforms is 2/3, and of Beta(2, 1) and Beta(1, 2) it is 7/10.
    assert BayesOptimal().expected_regret(horizon=60, cost=99) == pytest.approx(60 / 6)
    piloted = BayesOptimal(pilot_labels=[1, 1], pilot_rewards=[1, 0])
    assert piloted.expected_regret(horizon=60, cost=99) == pytest.approx(60 / 30)


def test_simulated_regret_agrees_with_the_computed_one():
    results = bw.run(
        env=bw.envs.BernoulliPrior(a=[1, 4]),
        policies="bayes_optimal",
        horizon=1000,
        cost=1,
        trials=20_000,
    )
    for a in (1, 4):
        regret = results.regret.sel(a=a).values
        exact = BayesOptimal(prior_a=a).expected_regret(horizon=1000, cost=1)
        assert abs(regret.mean() - exact) < 4 * regret.std() / np.sqrt(regret.size)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"horizon": 10**6}, "more than the 400 labels"),
        ({"cost": 0}, "more than the 400 labels"),
        ({"env": bw.envs.BernoulliPrior(arms=3)}, "two arms with binary rewards"),
        ({"env": bw.envs.Gaussian(means=[0, 1])}, "two arms with binary rewards"),
        ({"policies": [{"kind": "doubling", "base": "bayes_optimal"}]}, "cannot double"),
    ],
)
def test_refuses_what_it_cannot_solve(keys, message):
    usual = {"env": "bernoulli_prior", "policies": "bayes_optimal", "horizon": 1000, "cost": 1}
    with pytest.raises(bw.InputError, match=message):
        bw.run(**usual | keys)


def test_refuses_to_simulate_a_graph_past_the_limit(monkeypatch):
    monkeypatch.setattr("bwcro_jax.policies.numerics.induction.MAX_NODES", 50)
    with pytest.raises(bw.InputError, match="too many to simulate"):
        BayesOptimal().prepare(bw.Problem(arms=2), cost=0.0123, horizon=23)
