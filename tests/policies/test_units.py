"""The same problem in another unit of reward gets the same decisions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax import policies as p
from tests.marks import slow_except
from tests.policies.samples import GENERAL_KINDS, accepts, sample


class Arms(bw.Env):
    unit: float = 1.0

    def problem(self):
        unit = self.unit
        return bw.Problem(arms=2, rewards="real", noise_var=0.25 * unit**2, holdout=0.6 * unit)

    def round(self, instance, t, noise):
        return bw.Round(self.unit * jnp.array([0.2, 0.6]))

    def reward(self, mean, noise):
        return mean + self.unit * (noise - 0.5)


class Contexts(bw.envs.Linear):
    unit: float = 1.0

    def problem(self):
        told = {"noise_var": 0.1 * self.unit**2, "weight_bound": self.unit}
        return bw.Problem(arms=self.arms, dim=self.dim, rewards="real", fixed_arms=False, **told)

    def init(self, key, cost, horizon):
        return self.unit * super().init(key, cost, horizon)

    def reward(self, mean, noise):
        return mean + self.unit * (noise - 0.5)


ENVS = [Arms, lambda unit: Contexts(arms=3, dim=2, unit=unit)]
POLICIES = {kind: sample(kind) for kind in GENERAL_KINDS if kind != "skyline"} | {
    "fixed_n_linucb_printed": p.FixedN(base=p.LinUCB(), constant="printed"),
    "fixed_n_lin_thompson": p.FixedN(base=p.LinThompson()),
}
CASES = {
    name: (policy, env)
    for name, policy in POLICIES.items()
    for env in ENVS
    if accepts(policy, env(unit=1.0).problem()) and name not in ("budget", "doubling")
}


@pytest.mark.parametrize("name", slow_except(CASES, "wiw", "voi", "linucb"))
def test_decisions_do_not_depend_on_the_unit(name):
    policy, env = CASES[name]
    cost = 40.0 if name.endswith("printed") else 2.0

    def steps(unit):
        key = jax.random.key(1)
        return bw.rollout(policy, env(unit=unit), key, horizon=2000, cost=cost * unit).steps

    found = jax.jit(jax.vmap(steps))(jnp.array([1, 128, 1 / 128]))  # these round alike
    assert found.source[0].any()
    for decisions in (found.action, found.source):
        np.testing.assert_array_equal(decisions[1:], np.broadcast_to(decisions[0], (2, 2000)))


def test_a_gaussian_sweep_in_cents_buys_as_many_labels():
    def labels(unit):
        env = bw.envs.Gaussian(means=[0.4 * unit, 0.6 * unit], noise_var=0.25 * unit**2)
        return float(bw.run(env=env, policies="wiw", horizon=10**4, cost=unit).labels.mean())

    assert labels(100) == pytest.approx(labels(1), rel=0.01)
    assert labels(100) == pytest.approx(1075, rel=0.1)


@pytest.mark.parametrize(
    "env",
    [
        bw.envs.Gaussian(means=[1e8, 1e8 + 1]),
        bw.envs.Gaussian(means=[0, 1e6, 1e6 + 0.1]),
        bw.envs.Bernoulli(means=[0.5, 0.5 + 1e-9]),
        bw.envs.TwoArmed(gap=[0.1, 1e-9]),
        bw.envs.OneArmed(mean=0.5 + 1e-9),
    ],
)
def test_means_that_float32_cannot_tell_apart_name_precision(env):
    with pytest.raises(bw.InputError, match='precision = "float64"'):
        bw.run(env=env, policies="ucb", horizon=10, cost=1)


def test_float64_tells_them_apart_and_float32_keeps_what_it_can():
    env = bw.envs.Gaussian(means=[1e8, 1e8 + 1])
    results = bw.run(env=env, policies="ucb", horizon=2, cost=0, trials=2, precision="float64")
    assert (results.regret == 1).all()
    with pytest.raises(bw.InputError, match="precision"):
        bw.trace("ucb", env, horizon=2, cost=0)
    for means in ([0.3, 0.1 + 0.2], [0.5 - 5e-7, 0.5 + 5e-7], [1e8, 1e8], [1e8, 2e8]):
        bw.envs.Gaussian(means=means).check_float32()
