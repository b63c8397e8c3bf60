"""The softmax likelihood of uncertain scores. Classes lie on the last axis of every array.

A label is held as its `evidence`: for each class, the log chance of the label if that is the true
one. `sharpness` ≤ 1 multiplies scores, and stands for averaging over their uncertainty.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

TINY = 1e-20


def coupling(classes: int) -> float:
    """Scores move against each other, which a covariance for each class on its own leaves out.

    This factor restores it, exactly so for two classes and for any that are all alike.
    """
    return classes / (classes - 1)


def sharpness_of(scores: Array, variances: Array) -> Array:
    """`[..., 1]` κ = 1/√(1 + πv/8), where v is the variance of the gap between likely classes."""

    def kappa(weights: Array) -> Array:
        shares = weights / jnp.sum(weights, axis=-1, keepdims=True)
        return lax.rsqrt(1 + math.pi / 4 * jnp.sum(shares * variances, axis=-1, keepdims=True))

    chances = jax.nn.softmax(kappa(jnp.ones_like(scores)) * scores)
    return kappa(chances * (1 - chances) + TINY)


def loss(scores: Array, sharpness: Array, evidence: Array) -> Array:
    """`[..., 1]`, a label's negative log likelihood, up to a constant."""
    logits = sharpness * scores
    before, after = (jax.nn.logsumexp(z, -1, keepdims=True) for z in (logits, logits + evidence))
    return (before - after) / sharpness


def surprise(scores: Array, sharpness: Array, evidence: Array) -> Array:
    """How a label changes the chance of each class, which is minus the gradient of `loss`."""
    logits = sharpness * scores
    return jax.nn.softmax(logits + evidence) - jax.nn.softmax(logits)


def curvature(scores: Array, sharpness: Array, evidence: Array) -> Array:
    """The precision that a label adds to each score. One that adds doubt counts as adding none."""
    logits = sharpness * scores
    before, after = jax.nn.softmax(logits), jax.nn.softmax(logits + evidence)
    diagonal = jnp.maximum(before * (1 - before) - after * (1 - after), 0)
    return coupling(scores.shape[-1]) * sharpness * diagonal
