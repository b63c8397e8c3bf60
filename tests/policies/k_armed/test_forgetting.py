"""The policies for changing means, against plain NumPy and against each other."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax.envs import Drifting
from bwcro_jax.policies import FixedRate, ForgettingVoI, SlidingWindowUCB, VoI


def decisions(steps):
    return zip(steps.action.values, steps.label.values, steps.reward.values, strict=True)


def test_normal_beliefs_are_the_kalman_filters():
    env = Drifting(rate=0.02, arms=3, noise_var=0.5)
    steps = bw.trace("forgetting_voi", env, horizon=300, cost=0.05)
    assert 10 < steps.label.sum() < 290
    mean, variance = np.zeros(3), np.ones(3)
    for t, (arm, label, reward) in enumerate(decisions(steps), start=1):
        mean, variance = 0.98 * mean, 0.98**2 * variance + 1 - 0.98**2
        if not label:
            assert mean[arm] == mean.max()
            continue
        gain = variance[arm] / (variance[arm] + 0.5)
        mean[arm] += gain * (reward - mean[arm])
        variance[arm] *= 1 - gain
        kept = [steps[name].sel(t=t) for name in ("state.mean", "state.variance")]
        np.testing.assert_allclose(kept, [mean, variance], atol=1e-5)


def test_without_drift_it_decides_as_voi_does(observe):
    obs = observe(bw.Problem(arms=3, prior_a=2.3, prior_b=3.1), cost=0.5)
    draws = np.random.default_rng(0)
    labels = draws.integers(3, size=200, dtype=np.int32), draws.uniform(size=200).astype("f4")

    @jax.jit
    def decide(policy):
        def step(state, label):
            state = policy.update(state, *label)
            return state, policy.step(state, None, obs)[1:]

        return jax.lax.scan(step, policy.init(obs.problem), labels)[1]

    ours, theirs = (np.asarray(decide(policy)) for policy in (ForgettingVoI(rate=0.0), VoI()))
    assert 0 < theirs[1].mean() < 1
    np.testing.assert_array_equal(ours, theirs)


def test_it_checks_as_often_as_drift_and_price_justify_and_beats_a_fixed_rate():
    keys = {"env": Drifting(rate=[1e-4, 3e-3]), "horizon": 4000, "trials": 64}
    ours = bw.run(policies="forgetting_voi", cost=[0.1, 1], **keys).squeeze("policy")
    late = ours.labels_curve.isel(point=-1) - ours.labels_curve.isel(point=49)
    assert (late > 1).all()
    assert (late.diff("rate") > 0).all() and (late.diff("cost") < 0).all()
    rival = FixedRate(base=ForgettingVoI(thrift=0), every=[2, 4, 8, 16, 32, 64, 128], warm_up=10)
    free = bw.run(policies=rival, cost=0, **keys).squeeze("policy", drop=True).drop_vars("cost")
    best = (free.action_regret + ours.cost * free.labels).mean("trial").min("every")
    assert np.log(ours.regret.mean("trial") / best).mean() < np.log(0.95)


def test_labels_on_their_way_make_another_worth_less(observe):
    policy, problem = ForgettingVoI(rate=0.001), bw.Problem(arms=2, labels=bw.Labels(delay=50))
    state, obs = policy.init(problem), observe(problem)
    waiting = [
        bw.Obs(**vars(obs) | {"outstanding_by_source": jnp.array([counts])})
        for counts in ([0, 0], [400, 400])
    ]
    assert [bool(jax.jit(policy.step)(state, None, obs)[2]) for obs in waiting] == [True, False]


def test_extreme_priors_and_rates_leave_no_nan(observe):
    obs = observe(bw.Problem(arms=2), cost=0)

    def trial(rate):
        policy = ForgettingVoI(rate=rate, prior_a=1e-9, prior_b=1e-12)

        def step(state, reward):
            state, action, _ = policy.step(state, None, obs)
            return policy.update(state, action, reward), action

        return jax.lax.scan(step, policy.init(obs.problem), jnp.array([1.0, 1.0, 0.0, 1.0]))

    state, actions = jax.jit(jax.vmap(trial))(jnp.array([0, 0.01, 1]))
    assert np.isin(actions, [0, 1]).all() and np.isfinite([state.mean, state.variance]).all()


@pytest.mark.parametrize(
    ("policy", "env", "message"),
    [
        (ForgettingVoI(), bw.envs.TwoArmed(gap=0.1), "set rate$"),
        (ForgettingVoI(rate=0.1), bw.envs.Gaussian(means=[0, 1]), "set prior_mean, prior_var$"),
        (ForgettingVoI(prior_var=1), Drifting(rate=0.1), "prior_var does not apply"),
        (ForgettingVoI(), bw.envs.DriftingLinear(rate=0.1), "ignores contexts"),
        (SlidingWindowUCB(window=0), Drifting(rate=0.1), "window"),
        (FixedRate(base=VoI(), every=0), Drifting(rate=0.1), "every"),
    ],
)
def test_refusals(policy, env, message):
    with pytest.raises(bw.InputError, match=message):
        bw.run(env=env, policies=policy, horizon=10, cost=1)


def test_a_window_at_a_fixed_rate_step_for_step():
    policy = FixedRate(base=SlidingWindowUCB(window=7, exploration=0.3), every=3, warm_up=5)
    steps, seen = bw.trace(policy, Drifting(rate=0.02, arms=3), horizon=200, cost=1), []
    for t, (arm, label, reward) in enumerate(decisions(steps), start=1):
        assert bool(label) == (t <= 5 or t % 3 == 1)
        by_arm = [[value for who, value in seen[-7:] if who == each] for each in range(3)]
        if label:
            log = np.log(max(len(seen[-7:]), 1))
            scores = [np.mean(x) + np.sqrt(0.3 * log / len(x)) if x else np.inf for x in by_arm]
            seen.append((arm, reward))
        else:
            scores = [(sum(x) + 1) / (len(x) + 2) for x in by_arm]
        assert scores[arm] >= max(scores) - 1e-6


def test_a_fixed_rate_buys_from_the_source_that_its_base_names(observe):
    class Crowd(bw.policies.UCB):
        def step(self, state, key, obs):
            return state, 0, jnp.int32(2)

    policy, problem = FixedRate(base=Crowd(), every=4), bw.Problem(arms=2)
    step, state = jax.jit(policy.step), policy.init(problem)
    assert [step(state, None, observe(problem, t=t))[2] for t in (4, 5)] == [0, 2]
