"""A small instance of every kind, so that a new kind is tested without being listed."""

import numpy as np

import bwcro_jax as bw
from bwcro_jax.policies import KINDS, UCB
from bwcro_jax.policies.linear.skyline import Fitted

_ARGUMENTS = {
    "bamcp": {"simulations": 100, "depth": 2},
    "forgetting_voi": {"rate": 0.01},
    "sliding_window_ucb": {"window": 5},
    "fixed_rate": {"base": UCB(), "every": 3},
    "fixed_n": {"base": UCB(), "then": "greedy"},
    "budget": {"base": UCB(), "max_labels": 5},
    "doubling": {"base": UCB(), "first_horizon": 3},
}
# Classifiers need a table's codes and payoffs, and have tests of their own.
GENERAL_KINDS = [kind for kind, cls in KINDS.items() if ".classifiers." not in cls.__module__]


def sample(kind):
    return KINDS[kind](**_ARGUMENTS.get(kind, {}))


def accepts(policy, problem):
    try:
        policy.check(problem)
    except bw.InputError:
        return False
    return True


def runnable(policy, problem, horizon=12):
    """The policy as a sweep would simulate it."""
    if isinstance(policy, KINDS["skyline"]):
        return Fitted(weights=np.ones(problem.dim, np.float32))
    return policy.prepare(problem, 0.1, horizon)
