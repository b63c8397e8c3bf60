"""A small environment for each built-in policy, so that every kind of both is in some case."""

import dataclasses

import numpy as np

import bwcro_jax as bw
from bwcro_jax import envs
from tests.policies.samples import accepts, sample

_random = np.random.default_rng(0)
_X, _ACTIONS = _random.normal(size=(900, 2)), _random.integers(2, size=900)
_FEATURES = {"u": _X[:, 0], "v": _X[:, 1]}
_CLASSES = np.argmax(_X @ [[1, -1, 0], [0, 0, 1]] + _random.normal(size=(900, 3)), axis=1)


class Uneven(bw.Env):
    """Contexts of unequal length. Equal ones tie on step 1, and then rounding picks the arm."""

    def problem(self):
        return bw.Problem(arms=3, dim=2, fixed_arms=False)

    @property
    def draws(self):
        return 6

    def round(self, instance, t, noise):
        contexts = 0.7 * noise.reshape(3, 2)
        return bw.Round(contexts @ np.array([0.9, 0.3]), contexts)


_TABLE = envs.Classification(table=_FEATURES | {"class": _CLASSES}, reveals="class")
_ANY = [envs.Bernoulli(means=[0.3, 0.8, 0.5]), envs.TwoArmed(gap=0.3), Uneven(), _TABLE]
_CHOSEN = {
    "ucb": envs.LowerBound(arms=30),
    "wiw": envs.TwoArmed(gap=0.9),
    "dmr": envs.Gaussian(means=[0, 2, 1], noise_var=0.1),
    "one_armed_wiw": envs.OneArmed(mean=0.1, holdout=0.9),
    "voi": envs.BernoulliPrior(arms=4),
    "thompson": envs.Replay(table={"action": _ACTIONS, "reward": _X[:, 0] < _ACTIONS}),
    "paired_voi": envs.Scores(table={"a": _X[:, 0], "b": _X.sum(axis=1), "c": _X[:, 1] + 0.2}),
    "forgetting_voi": envs.Drifting(arms=3, rate=0.01),
    "lin_thompson": envs.Linear(arms=3, dim=2),
    "skyline": _TABLE,
}


def _case(kind):
    policy = sample(kind)
    fitting = (env for env in _ANY if accepts(policy, env.load().problem()))
    return policy, _CHOSEN.get(kind) or next(fitting)


CASES = {kind: _case(kind) for kind in bw.policies.KINDS} | {
    "fixed_rate": (
        bw.policies.FixedRate(base=bw.policies.LinThompson(), every=3),
        envs.DriftingLinear(arms=3, dim=2, rate=0.01),
    ),
}


LABELS = ("plain", "delayed", "noisy", "lost", "sources", "rounds", "judged")


def with_labels(case, name):
    """The policy, `env` and `labels` of a case under one of `LABELS`; None if it is refused."""
    policy, env = CASES[case]
    problem = env.load().problem()
    discrete = problem.rewards == "binary" or problem.reveals == "class"
    errors = {"flip" if discrete else "noise_var": 0.1}
    sources = {
        "crowd": bw.Source(price=0.3, delay=1, delay_law="uniform", lost=0.1, **errors),
        "expert": bw.Source(delay=3, delay_law="geometric"),
    }
    is_binary = problem.rewards == "binary" and problem.reveals == "reward"
    uneven = {"false_positive": 0.1, "false_negative": 0.3} if is_binary else {}
    judge = bw.Source(price=0.1, delay=1, bias_sd=0.1)
    labels = {
        "plain": None,
        "delayed": bw.Labels(delay=3),
        "noisy": bw.Labels(**errors),
        "lost": bw.Labels(lost=0.2),
        "sources": bw.Labels(sources=sources),
        "rounds": bw.Labels(rounds=3, delay=2),
        "judged": bw.Labels(sources={"people": bw.Source(**uneven), "judge": judge}),
    }[name]
    if name == "judged" and problem.reveals == "class":
        return None
    problem = dataclasses.replace(problem, labels=labels)
    # Most policies take `rounds` only inside a wrapper that ends their order.
    options = policy, bw.policies.Budget(base=policy, max_labels=20, then="base")
    return next(((each, env, labels) for each in options if accepts(each, problem)), None)
