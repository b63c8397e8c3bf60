"""The policies for changing means, against plain NumPy and against each other."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax.envs import Drifting
from bwcro_jax.policies import FixedRate, ForgettingVoI, SlidingWindowUCB, VoI


def rolled(policy, env, horizon, cost=0.05, **keys):
    def trial(key):
        return bw.rollout(policy, env, key, horizon=horizon, cost=cost, **keys)

    return jax.device_get(jax.jit(jax.vmap(trial))(jax.random.split(jax.random.key(0), 16)))


def test_normal_beliefs_are_the_kalman_filters():
    found = rolled(ForgettingVoI(), Drifting(rate=0.02, arms=3, noise_var=0.5), 300)
    steps, mean, variance = found.steps, np.zeros(3), np.ones(3)
    assert 10 < found.labels[0] < 290
    for arm, label, reward in zip(steps.action[0], steps.source[0], steps.reward[0], strict=True):
        mean, variance = 0.98 * mean, 0.98**2 * variance + 1 - 0.98**2
        if label:
            gain = variance[arm] / (variance[arm] + 0.5)
            mean[arm] += gain * (reward - mean[arm])
            variance[arm] *= 1 - gain
        else:
            assert mean[arm] == mean.max()
    now = jax.tree.map(lambda leaf: leaf[0], found.state).now()
    np.testing.assert_allclose([now.mean, now.variance], [mean, variance], atol=1e-5)


def test_without_drift_it_is_voi():
    env = bw.envs.BernoulliPrior(arms=3, a=2.0, b=3.0)
    ours, theirs = (rolled(policy, env, 200) for policy in (ForgettingVoI(rate=0.0), VoI()))
    assert theirs.labels.min() > 3
    # Rounding can turn a tie, after which two trials part.
    assert (ours.steps.action == theirs.steps.action).all(axis=1).mean() >= 0.5
    assert ours.labels.mean() == pytest.approx(theirs.labels.mean(), rel=0.1)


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
        for counts in ([0, 0], [40, 40])
    ]
    assert [bool(policy.step(state, None, obs)[2]) for obs in waiting] == [True, False]


@pytest.mark.parametrize("rate", [0.0, 0.01, 1.0])
def test_extreme_priors_and_rates_leave_no_nan(rate, observe):
    policy, problem = ForgettingVoI(rate=rate, prior_a=1e-9, prior_b=1e-12), bw.Problem(arms=2)
    state = policy.init(problem)
    for reward in (1.0, 1.0, 0.0):
        state, action, _ = policy.step(state, None, observe(problem, cost=0))
        assert action in (0, 1)
        state = policy.update(state, action, jnp.asarray(reward))
    assert np.isfinite([state.mean, state.variance]).all()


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
    steps, seen = rolled(policy, Drifting(rate=0.02, arms=3), 200).steps, []
    for t, (arm, label, reward) in enumerate(
        zip(steps.action[0], steps.source[0], steps.reward[0], strict=True), start=1
    ):
        assert bool(label) == (t <= 5 or t % 3 == 1)
        by_arm = [[value for who, value in seen[-7:] if who == each] for each in range(3)]
        if label:
            log = np.log(max(len(seen[-7:]), 1))
            scores = [np.mean(x) + np.sqrt(0.3 * log / len(x)) if x else np.inf for x in by_arm]
            seen.append((arm, reward))
        else:
            scores = [(sum(x) + 1) / (len(x) + 2) for x in by_arm]
        assert scores[arm] >= max(scores) - 1e-6


def test_a_fixed_rate_credits_the_played_context_and_the_named_source():
    class Crowd(bw.policies.LinUCB):
        def step(self, state, key, obs):
            return *super().step(state, key, obs)[:2], jnp.int32(2)

    env = bw.envs.DriftingLinear(rate=0.0, arms=3, dim=2, noise_var=1e-6)
    labels = bw.Labels(sources={"expert": {}, "crowd": {"delay": 2}})
    found = rolled(FixedRate(base=Crowd(), every=4), env, 40, labels=labels)
    assert (found.steps.source == np.tile([2, 0, 0, 0], 10)).all()
    assert found.steps.gap[:, 21:24].max() < 0.02
