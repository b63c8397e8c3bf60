"""What one more label of each arm is worth, when labelling may go on afterwards.

Let the leader be Δ ahead of a rival, which is z standard deviations, and let a label move one of
their means with variance v. With R steps left, the label is worth

    R · v / (4Δ + stride) · exp(level − curvature·z²).

R·v/4Δ is the price at which it just pays to watch a Brownian motion that is Δ from changing the
decision. The stride makes that exact for a single label at Δ = 0. The last factor allows for v
shrinking as labels arrive.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.policies.k_armed.bayesian import Beliefs


class Correction(NamedTuple):
    """The constants of the last factor, and a weight on the worth of the leader's own label."""

    level: float
    curvature: float
    leader: float


# From `python -m benchmarks.fit_voi`.
FITTED = Correction(level=-0.12, curvature=0.51, leader=0.89)


class Contest(NamedTuple):
    """Each arm against the leader, all `[arms]`: Δ, z, v for a label of either, and its stride."""

    gap: Array
    z: Array
    own_variance: Array
    leader_variance: Array
    stride: Array


def beta_contest(beliefs: Beliefs, leader: Array) -> Contest:
    mean = jnp.clip(beliefs.mean, 0, 1)
    step = 1 / (beliefs.weight + 1)
    # A Beta belief near 0 or 1 is skewed, but the angle arcsin √θ is nearly normal everywhere.
    up, down = jnp.sqrt(mean), jnp.sqrt(1 - mean)
    sine = up[leader] * down - down[leader] * up
    z = 2 * sine * (1 + sine * sine / 6) * lax.rsqrt(step + step[leader])
    # An arm changes the decision where it meets the other's mean, so the noise there counts.
    noise = mean * (1 - mean)
    return Contest(mean[leader] - mean, z, noise[leader] * step**2, noise * step[leader] ** 2, step)


def normal_contest(beliefs: Beliefs, leader: Array, noise_var: float) -> Contest:
    uncertainty = noise_var / beliefs.weight
    variance = uncertainty / (beliefs.weight + 1)
    gap = beliefs.mean[leader] - beliefs.mean
    z = gap * lax.rsqrt(uncertainty + uncertainty[leader])
    return Contest(gap, z, variance, variance[leader], jnp.sqrt(2 * math.pi * variance))


def label_gain(
    contest: Contest, leader: Array, remaining: Array, correction: Correction = FITTED
) -> Array:
    """What each arm's next label is expected to add to the `remaining` steps' reward."""
    gap, z, own_variance, leader_variance, stride = contest
    is_leader = jnp.arange(len(gap), dtype=leader.dtype) == leader
    stakes = remaining * jnp.exp(correction.level - correction.curvature * z * z)
    challenge = stakes * own_variance / (4 * gap + stride)
    # The leader's label is valued against the rival that makes it worth most.
    defence = jnp.where(is_leader, 0, stakes * leader_variance / (4 * gap + stride[leader]))
    return jnp.where(is_leader, correction.leader * jnp.max(defence), challenge)


def label_worth(
    contest: Contest, leader: Array, remaining: Array, correction: Correction = FITTED
) -> Array:
    """What each arm's next label is worth, less the reward given up by playing that arm."""
    return label_gain(contest, leader, remaining, correction) - contest.gap
