"""What a policy is told of its label sources: their prices, errors, delays and orders."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from bwcro_jax.core import Obs, Problem
from bwcro_jax.core.delivery import DELAYS, Orders
from bwcro_jax.core.labels import NoiseMoments, Terms


def terms(problem: Problem) -> Terms:
    return problem.label_model.terms(problem.arms)


# The first source, which `label = True` buys from. Without `[labels]` these cost no work.


def prices(obs: Obs) -> Array:
    """`[arms]`, what a label of each arm costs."""
    if obs.problem.labels is None:
        return jnp.broadcast_to(obs.cost, obs.problem.arms)
    return obs.cost * terms(obs.problem).prices[0]


def price(obs: Obs, arms: int | None = None) -> Array:
    """c, for a rule that knows one price: the mean over the first `arms`, by default all."""
    if obs.problem.labels is None:
        return obs.cost
    return obs.cost * jnp.mean(terms(obs.problem).prices[0, :arms])


def label_variance(problem: Problem, noise_var: float | None = None) -> float:
    """A reward's variance, the problem's unless it is given, plus the source's Gaussian noise."""
    own = problem.noise_var if noise_var is None else noise_var
    return own + problem.labels.resolved[0].noise_var if problem.labels else own


def label_total(
    problem: Problem, total: float, count: float = 1, *, of_failures: bool = False
) -> float:
    """The expected total of the labels of `count` rewards that add up to `total`."""
    if problem.labels and problem.rewards == "binary" and problem.reveals == "reward":
        noise = problem.labels.resolved[0].noise
        return (noise.of_failures if of_failures else noise).label_total(total, count)
    return total


# Every source. All arrays are `[sources]`.


def noise_moments(problem: Problem) -> NoiseMoments:
    noise = terms(problem).noise
    if problem.reveals == "class" and problem.payoffs is not None:
        return noise.moments(np.shape(problem.payoffs)[0], problem.baseline, problem.noise_var)
    return noise.moments()


def mean_delay(obs: Obs) -> Array:
    """The mean steps that pass before a label is learnt from. An order takes one step to send."""
    return terms(obs.problem).delay + float(bool(orders(obs)))


def remaining_delay(obs: Obs, waited: Array) -> Array:
    """The mean further wait for a label that was bought `waited` steps ago and is not in."""
    ageing = [DELAYS[source.delay_law].ageing for source in obs.problem.label_model.resolved]
    delay = mean_delay(obs)
    return jnp.maximum(delay - jnp.array(ageing) * waited.astype(float), jnp.minimum(delay, 1))


def useful_steps(obs: Obs) -> Array:
    """The expected number of steps left when a label that is bought now arrives."""
    left = jnp.maximum(obs.remaining - float(bool(orders(obs))), 0)
    pairs = zip(obs.problem.label_model.resolved, terms(obs.problem).delay, strict=True)
    return jnp.stack([DELAYS[source.delay_law].steps_after(delay, left) for source, delay in pairs])


# Orders.


def orders(obs: Obs) -> Orders | None:
    """None unless `rounds` limits them."""
    return None if obs.orders_left is None else Orders(obs.orders_left, obs.order_size)


def can_order(obs: Obs) -> Array | bool:
    """Whether a request for a label would be met."""
    return True if obs.orders_left is None else obs.orders_left > 0
