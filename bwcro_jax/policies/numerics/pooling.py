"""One Beta belief about each arm's rate, from labels of differing accuracy."""

import chex
import jax.numpy as jnp
from jax import Array, lax

_HALVINGS = 22


def pooled_rates(
    total: Array, weight: Array, totals: Array, counts: Array, added: Array
) -> tuple[Array, Array]:
    """The `[arms]` means and weights of the Beta beliefs that stand for the posteriors.

    The prior is `weight` exact labels with this `total`, both `[arms]`. `totals` and `counts`
    are `[sources, arms]`, of labels that are unbiased but have `[sources]` `added` variance.
    Each counts as about θ(1 − θ)/(θ(1 − θ) + added) exact labels, and the mean θ is the one that
    this weighting gives back.
    """
    chex.assert_shape([totals, counts], (len(added), len(total)))
    # The mean of θ(1 − θ) is n/(n + 1) of its value at the mean, which favours exact labels.
    most = weight + jnp.sum(counts / (1 + 4 * added[:, None]), axis=0)
    added = added[:, None] * (1 + 1 / most[None])
    exact_weight = weight + jnp.sum(counts, axis=0)
    exact = (total + jnp.sum(totals, axis=0)) / exact_weight, exact_weight
    noisy = jnp.any((added > 0) & (counts > 0), axis=0)

    def halve(_: Array, search: tuple[Array, Array]) -> tuple[Array, Array]:
        mean, reach = search
        noise = (mean * (1 - mean))[None]
        pulls = (totals - counts * mean[None]) * noise / (noise + added)
        rises = total - weight * mean + jnp.sum(pulls, axis=0) > 0
        return mean + jnp.where(rises, reach, -reach), reach / 2

    def solved() -> tuple[Array, Array]:
        start = jnp.full_like(total, 0.5), jnp.asarray(0.25, total.dtype)
        mean = lax.fori_loop(0, _HALVINGS, halve, start)[0][None]
        noise = mean * (1 - mean)
        expected = weight + jnp.sum(counts * noise / (noise + added), axis=0)
        # Labels that point beyond 0 or 1 press the belief against that end, and narrow it.
        pressed = (totals - counts * mean) * (2 * mean - 1) * added / jnp.square(noise + added)
        observed = jnp.maximum(expected + jnp.sum(pressed, axis=0), expected / 2)
        return jnp.where(noisy, mean[0], exact[0]), jnp.where(noisy, observed, exact[1])

    means, weights = lax.cond(noisy.any(), solved, lambda: exact)
    return means, weights
