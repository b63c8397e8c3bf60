"""Every source's terms, as a policy that chooses among them weighs them. All need `[labels]`."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bwcro_jax.core import Obs, Problem
from bwcro_jax.core.labels import Terms

# By how much a step of waiting shortens the mean wait that is left.
_AGEING = {"fixed": 1.0, "uniform": 0.5, "geometric": 0.0}


def terms(problem: Problem) -> Terms:
    assert problem.labels is not None
    return problem.labels.terms(problem.arms)


class Errors(NamedTuple):
    """How each source's labels are off, all `[sources]`.

    A label of the reward r has the mean `offset` + `slope`·r. Solved for r, it has `added` more
    variance than an exact label.
    """

    offset: Array
    slope: Array
    added: Array

    @classmethod
    def of(cls, problem: Problem) -> "Errors":
        offered = terms(problem)
        classes, centre, spread = 2, 0.5, 0.25
        if problem.reveals == "class" and problem.payoffs is not None:
            classes, centre, spread = (
                np.shape(problem.payoffs)[0],
                problem.baseline,
                problem.noise_var,
            )
        # A flip is as if this share of the labels were drawn without looking at the item.
        blind = offered.flip * (classes / (classes - 1))
        slope = 1 - blind
        return cls(blind * centre, slope, spread * (1 / slope**2 - 1) + offered.noise_var)


def lateness(obs: Obs) -> Array:
    """`[sources]`, the mean steps that pass before a label helps. An order takes one to send."""
    return terms(obs.problem).delay + float(obs.orders_left is not None)


def wait(obs: Obs, idle: Array) -> Array:
    """`[sources]`, the mean wait for a label that was bought `idle` steps ago and is not in."""
    assert obs.problem.labels is not None
    rates = [_AGEING[seller.delay_law or "fixed"] for seller in obs.problem.labels.sellers]
    late = lateness(obs)
    return jnp.maximum(late - jnp.array(rates) * idle.astype(float), jnp.minimum(late, 1))


def useful_steps(obs: Obs) -> Array:
    """`[sources]`, the expected number of steps left when a label that is bought now arrives."""
    assert obs.problem.labels is not None
    left = jnp.maximum(obs.remaining - float(obs.orders_left is not None), 0)

    def after(law: str | None, delay: Array) -> Array:
        if law == "uniform":  # on the whole numbers up to twice the mean
            early = left * (left + 1) / (4 * delay + 2)
            return jnp.where(left < 2 * delay, early, left - delay)
        if law == "geometric":
            waited = -delay * jnp.expm1(-left * jnp.log1p(1 / jnp.maximum(delay, 1)))
            return jnp.maximum(left - waited, 0)
        return jnp.maximum(left - delay, 0)

    laws = (seller.delay_law for seller in obs.problem.labels.sellers)
    return jnp.stack([after(*pair) for pair in zip(laws, terms(obs.problem).delay, strict=True)])
