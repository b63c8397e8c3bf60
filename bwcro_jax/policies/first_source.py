"""The terms of the source that `label = True` buys from. Without `[labels]` they cost no work."""

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Obs, Problem


def prices(obs: Obs) -> Array:
    """`[arms]`, what a label of each arm costs."""
    if obs.problem.labels is None:
        return jnp.broadcast_to(obs.cost, obs.problem.arms)
    return obs.cost * obs.problem.labels.terms(obs.problem.arms).prices[0]


def price(obs: Obs, arms: int | None = None) -> Array:
    """c, for a rule that knows one price: the mean over the first `arms`, by default all."""
    if obs.problem.labels is None:
        return obs.cost
    return obs.cost * jnp.mean(obs.problem.labels.terms(obs.problem.arms).prices[0, :arms])


def label_variance(problem: Problem, noise_var: float | None = None) -> float:
    """A reward's variance, the problem's unless it is given, plus what the source adds."""
    own = problem.noise_var if noise_var is None else noise_var
    added = None if problem.labels is None else problem.labels.sellers[0].noise_var
    return own if added is None else own + added


def reported(successes: float, labels: float, problem: Problem) -> float:
    """How many ones the source reports, on average, among `labels` that hold `successes`."""
    inverts = problem.rewards == "binary" and problem.reveals == "reward"
    flip = problem.labels.sellers[0].flip if inverts and problem.labels is not None else None
    return successes if flip is None else successes + flip * (labels - 2 * successes)
