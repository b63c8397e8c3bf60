import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax.policies.k_armed.bamcp import SearchState
from bwcro_jax.policies.numerics.beta import Beta

SMALL = bw.policies.BAMCP(simulations=600, depth=4)


def run(horizon, cost, trials):
    env = bw.envs.BernoulliPrior()
    return bw.run(
        env=env, policies=SMALL, horizon=horizon, cost=cost, trials=trials, progress=False
    )


def choices(counts, steps, cost):
    """By exact recursion, the worth of labelling each of two arms, and of stopping."""

    @functools.cache
    def worths(counts, left):
        means = [counts[arm] / (counts[arm] + counts[arm + 1]) for arm in (0, 2)]

        def after(position):
            grown = tuple(count + (i == position) for i, count in enumerate(counts))
            return max(worths(grown, left - 1)) if left > 1 else 0

        labelled = [
            p - cost + p * after(2 * arm) + (1 - p) * after(2 * arm + 1)
            for arm, p in enumerate(means)
        ]
        return [*labelled, left * max(means)]

    return worths(counts, steps)


def test_in_two_steps_it_buys_a_label_only_if_it_is_worth_its_cost():
    # One label lifts the second step's expected reward from 1/2 to 7/12, and a second is useless.
    labels = run(2, [0.05, 0.12], 32).labels.squeeze()
    assert (labels.sel(cost=0.05) == 1).all() and (labels.sel(cost=0.12) == 0).all()


def test_its_regret_is_that_of_the_exact_optimum():
    regret = run(20, 0.05, 768).regret
    error, optimum = (
        float(regret.std()) / 768**0.5,
        20 * 2 / 3 - max(choices((1, 1, 1, 1), 20, 0.05)),
    )
    one_label = 1 / 6 + 0.05 + 19 / 12
    assert one_label - optimum > 6 * error  # so a search that bought one label would fail
    assert float(regret.mean()) == pytest.approx(optimum, abs=3 * error)


@jax.jit
def steps(policy, counts, horizon, stopped_for):
    """One step from two Beta beliefs at a cost of 0.01, under each of 10 keys."""
    obs = bw.Obs(
        t=jnp.int32(1),
        horizon=horizon,
        cost=jnp.float32(0.01),
        contexts=jnp.zeros((2, 0)),
        priority=jnp.arange(2),
        problem=bw.Problem(arms=2),
    )
    state = SearchState(Beta(counts[::2], counts[1::2]), jnp.int32(stopped_for))
    return jax.vmap(lambda key: policy.step(state, key, obs))(
        jax.random.split(jax.random.key(0), 10)
    )


@pytest.mark.slow
def test_it_looks_past_a_label_that_alone_could_not_change_its_mind():
    # Arm 0 needs two successes to pass arm 1's 0.68.
    counts, policy = (1, 1, 680, 320), bw.policies.BAMCP(simulations=10_000)
    assert np.argmax(choices(counts, 24, 0.01)) == 0 and np.argmax(choices(counts, 3, 0.01)) == 2
    state, arm, label = steps(policy, np.array(counts, "f"), 1000, 500)
    assert label.all() and (arm == 0).mean() >= 0.8
    # That reopened a decision to stop, made for another horizon. One for this horizon stands.
    state, arm, label = steps(policy, np.array(counts, "f"), 1000, 1000)
    assert not label.any() and (arm == 1).all() and (state.stopped_for == 1000).all()


def test_its_prior_is_the_environments_unless_set():
    belief = bw.policies.BAMCP(prior_b=3.0).init(bw.Problem(arms=2, prior_a=0.5)).belief
    assert (belief.a.tolist(), belief.b.tolist()) == ([0.5, 0.5], [3, 3])


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (bw.envs.Gaussian(means=[0.0, 1.0]), "0 or 1"),
        (bw.envs.Linear(), "contexts"),
        (bw.envs.BernoulliPrior(arms=33), "limit of 32"),
    ],
)
def test_it_refuses_what_it_cannot_model(env, cause):
    with pytest.raises(bw.InputError, match=cause):
        bw.run(env=env, policies="bamcp", horizon=5, cost=1)
