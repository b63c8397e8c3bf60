import numpy as np
import pytest

import bwcro_jax as bw


def walk(gap, horizon, lead):
    """The regret at c = 1 and the labels of stopping once one arm is `lead` successes ahead."""
    up, down = (0.5 + gap / 2) ** 2, (0.5 - gap / 2) ** 2
    wrong = 1 / (1 + (up / down) ** lead)
    labels = 2 * lead * (1 - 2 * wrong) / (up - down)
    return labels * (1 + gap / 2) + (horizon - labels) * gap * wrong, labels


# 2·lead ≥ 0.536·(T/2)^(1/3), which is 9.2 and 19.7.
@pytest.mark.parametrize(("horizon", "lead"), [(10_000, 5), (100_000, 10)])
def test_wald_is_a_gamblers_ruin_with_a_small_worst_case(horizon, lead):
    gaps = np.array([0.6, 1.0, 1.3, 1.6, 2.5]) * horizon ** (-1 / 3)
    env = bw.envs.TwoArmed(gap=gaps)
    results = bw.run(env=env, policies="wald", horizon=horizon, cost=1, trials=10_000)
    found = bw.stats.summary(results)
    for name, exact in zip(("regret", "labels"), walk(gaps, horizon, lead), strict=True):
        assert (abs(found[name] - exact) < 4 * found[f"{name}_se"]).all()
    assert found.regret_high.max() < 0.52 * horizon ** (2 / 3)


def test_wald_takes_two_arms():
    with pytest.raises(bw.InputError, match="two arms, not 3"):
        bw.policies.Wald().check(bw.Problem(arms=3))


@pytest.mark.parametrize("policy", ["bayes_optimal", "voi", "wald"])
def test_mirrored_means_give_the_same_regret(policy):
    # At the higher costs the Bayesian policies buy one label, and none.
    keys = {"policies": policy, "horizon": 100, "cost": [0.2, 5, 50], "trials": 4000}
    left, right = (
        bw.stats.summary(bw.run(env=bw.envs.Bernoulli(means=means), **keys))
        for means in ([0.4, 0.6], [0.6, 0.4])
    )
    assert (abs(left.regret - right.regret) < 4 * (left.regret_se + right.regret_se)).all()


@pytest.mark.parametrize("cost", [0, 1e-9])
def test_wald_stops_though_labels_are_free(cost):
    # The threshold is 0.536·(T^1.5/1.15)^(1/3) = 51.2, which a gap of 0.9 reaches in 57 labels.
    results = bw.run(env=bw.envs.TwoArmed(gap=0.9), policies="wald", horizon=10**4, cost=cost)
    assert float(results.labels.mean()) == pytest.approx(57, abs=3)
