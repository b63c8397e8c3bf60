import numpy as np
import pytest
from scipy import optimize, special

import bwcro_jax as bw

WEIGHTS = np.array([1.5, -1.0, 0.02])


def data():
    """Rare clicks, on contexts that are off centre and of unlike scales."""
    rng = np.random.default_rng(0)
    contexts = (rng.normal(1, 1, (5000, 3)) * [1, 0.1, 30]).astype(np.float32)
    clicks = rng.random(5000) < special.expit(contexts @ WEIGHTS - 6)
    return contexts, clicks.astype(np.float32)


def fitted(model, contexts, rewards):
    def examples():
        return zip(np.array_split(contexts, 7), np.array_split(rewards, 7), strict=True)

    return bw.policies.Skyline(model=model).study(examples).weights


def test_least_squares_equals_a_direct_fit_with_an_intercept():
    contexts, clicks = data()
    expected = np.linalg.lstsq(np.c_[contexts, np.ones(5000)], clicks.astype(float))[0][:3]
    assert fitted("least_squares", contexts, clicks) == pytest.approx(expected, rel=1e-3)


def test_logistic_reaches_the_zero_of_the_likelihoods_slope():
    contexts, clicks = data()
    rows = np.c_[contexts, np.ones(5000)]
    expected = optimize.root(
        lambda w: (special.expit(rows @ w) - clicks) @ rows + w / 1000, [0] * 4
    )
    assert expected.success
    assert fitted("logistic", contexts, clicks) == pytest.approx(expected.x[:3], rel=5e-3)


@pytest.mark.parametrize("model", ["least_squares", "logistic"])
def test_degenerate_data_gives_finite_weights(model):
    contexts, _ = data()
    repeated = np.c_[contexts, contexts[:, 0], np.ones(5000), np.zeros(5000)]
    separable = (contexts[:, 0] > 1).astype(np.float32)
    scores = repeated @ fitted(model, repeated, separable)
    assert np.corrcoef(scores, contexts[:, 0])[0, 1] > 0.99
    assert np.isfinite(fitted(model, repeated, 0 * separable)).all()


def test_in_a_sweep_it_names_separable_classes_and_buys_nothing():
    rng = np.random.default_rng(0)
    classes = np.arange(90) % 3
    env = bw.envs.Classification(
        features=np.eye(3)[classes] + rng.normal(0, 0.05, (90, 3)), labels=classes
    )
    policy = {"kind": "skyline", "model": ["least_squares", "logistic"]}
    results = bw.run(env=env, policies=[policy], horizon=100, cost=1, trials=4, progress=False)
    assert (results.reward == 100).all() and (results.labels == 0).all()


@pytest.mark.parametrize(
    ("env", "model", "cause"),
    [
        (bw.envs.TwoArmed(gap=0.1), "least_squares", "needs contexts"),
        (bw.envs.Linear(), "least_squares", "data set"),
        (bw.envs.Linear(), "logistic", r"within \[0, 1\]"),
    ],
)
def test_it_refuses_what_it_cannot_fit(env, model, cause):
    with pytest.raises(bw.InputError, match=cause):
        bw.run(env=env, policies=bw.policies.Skyline(model=model), horizon=5, cost=1)
