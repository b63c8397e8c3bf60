"""What a seller does to one label: the errors that it adds, and when it delivers."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Feedback, Labels, Problem
from bwcro_jax.core.labels import Terms
from bwcro_jax.engine import streams
from bwcro_jax.engine.streams import Stream
from bwcro_jax.limits import MAX_HORIZON

# Where a label's draws lie in a stream: (t, 0), or (the arm's earlier labels, 1 + the arm).
Place = tuple[Array, Array | int]


def terms_of(labels: Labels, arms: int, source: Array) -> Terms:
    """The row of one source, counted from 1."""
    return jax.tree.map(lambda rows: rows[(source - 1).astype(jnp.uint32)], labels.terms(arms))


def reported(
    truth: Feedback, problem: Problem, terms: Terms, used: frozenset[str], key: Array, place: Place
) -> Feedback:
    """A label with its seller's errors."""
    draw, other = streams.two_uniforms(key, Stream.LABEL_ERROR, *place)
    if "noise_var" in used:
        error = jnp.sqrt(2 * terms.noise_var) * lax.erf_inv(2 * draw - 1)
        return truth._replace(reward=truth.reward + error)
    if "flip" not in used:
        return truth
    if truth.rewards is None:
        return truth._replace(reward=jnp.where(draw < terms.flip, 1 - truth.reward, truth.reward))
    payoffs = jnp.asarray(problem.payoffs, float)
    shift = 1 + (other * (len(payoffs) - 1)).astype(jnp.int32)
    mistaken = payoffs[(problem.class_of(truth.rewards) + shift) % len(payoffs)]
    rewards = jnp.where(draw < terms.flip, mistaken, truth.rewards)
    return truth._replace(reward=rewards[truth.action], rewards=rewards)


def is_lost(terms: Terms, key: Array, place: Place) -> Array:
    return streams.two_uniforms(key, Stream.DELIVERY, *place)[0] < terms.lost


def delay_of(labels: Labels, source: Array, key: Array, place: Place) -> Array:
    """How many steps one delivery takes (int32)."""
    draw = streams.two_uniforms(key, Stream.DELIVERY, *place)[1]

    def drawn(law: str | None, mean: Array) -> Array:
        if law == "fixed":
            return mean
        real = mean.astype(float)
        # Whole numbers from 0 to twice the mean, or the failures before a first success.
        steps = draw * (2 * real + 1) if law == "uniform" else -jnp.log(draw) / jnp.log1p(1 / real)
        longest = 2 * real if law == "uniform" else math.inf
        return jnp.minimum(jnp.minimum(steps, longest), MAX_HORIZON).astype(jnp.int32)

    delays = [drawn(s.delay_law, jnp.asarray(s.delay, jnp.int32)) for s in labels.sellers]
    return jnp.stack(delays)[(source - 1).astype(jnp.uint32)]
