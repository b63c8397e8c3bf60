"""A Gaussian posterior for multiclass logistic regression: see docs/design/classifiers.md."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.policies.classifiers import softmax
from bwcro_jax.policies.classifiers.memory import Labelled, Memory

# Labels that a plane separates would raise the prior variance until float32 lost the covariance.
_LARGEST_PRIOR_VAR = 1e4
_STRIDES = (0.0, 1 / 16, 1 / 4, 1 / 2, 1.0, 3 / 2)  # the line search tries these at once


class Summary(NamedTuple):
    """Labels that have left the memory, as the loss wᵀ·precision·w/2 − pull·w of each class."""

    precision: Array
    pull: Array

    def add(self, label: Labelled, weights: Array) -> "Summary":
        at = (weights @ label.rows, label.sharpness, label.evidence)
        curvature = softmax.curvature(*at)
        pull = jnp.outer(softmax.surprise(*at) + curvature * at[0], label.rows)
        return Summary(
            self.precision + scatter(curvature[None], label.rows[None]), self.pull + pull
        )


class Belief(NamedTuple):
    """About one row x: each class's score and its variance, and `[classes, d]` covariance·x."""

    scores: Array
    variances: Array
    sharpness: Array
    directions: Array

    @property
    def log_chances(self) -> Array:
        return jax.nn.log_softmax(self.sharpness * self.scores)


class Fit(NamedTuple):
    """Each class's `[d]` weights and `[d, d]` covariance, under the prior N(0, prior_var·I)."""

    weights: Array
    covariance: Array
    prior_var: Array
    memory: Memory
    summary: Summary

    @classmethod
    def prior(cls, classes: int, features: int, prior_var: Array, capacity: int) -> "Fit":
        zeros, identity = jnp.zeros((classes, features)), _identities(classes, features)
        memory = Memory.empty(capacity, classes, features)
        return cls(zeros, prior_var * identity, prior_var, memory, Summary(0 * identity, zeros))

    def belief(self, row: Array) -> Belief:
        scores, directions = self.weights @ row, self.covariance @ row
        variances = jnp.maximum(directions @ row, 0)
        return Belief(scores, variances, softmax.sharpness_of(scores, variances), directions)

    def add(self, row: Array, evidence: Array) -> "Fit":
        """Match the moments that one label gives."""
        scores, variances, sharpness, directions = self.belief(row)
        move = sharpness * softmax.surprise(scores, sharpness, evidence)
        moved = scores + move * variances
        curvature = softmax.curvature(moved, sharpness, evidence)
        left = 1 / (1 + curvature * variances)
        shrink = directions * jnp.sqrt(curvature * left)[:, None]
        label = Labelled(row, evidence, softmax.sharpness_of(moved, variances * left))
        summary = lax.cond(
            self.memory.full,
            lambda summary: summary.add(self.memory.oldest(), self.weights),
            lambda summary: summary,
            self.summary,
        )
        return self._replace(
            weights=self.weights + move[:, None] * directions,
            covariance=self.covariance - shrink[:, :, None] * shrink[:, None, :],
            memory=self.memory.add(label),
            summary=summary,
        )

    def descended(self, times: Array | int) -> "Fit":
        """Newton steps on the loss of all labels, with the covariance as the inverse Hessian."""
        weights = lax.fori_loop(0, times, lambda _, weights: self._descent(weights), self.weights)
        return self._replace(weights=weights)

    def _descent(self, weights: Array) -> Array:
        def stiffness(change: Array) -> Array:
            return change / self.prior_var + jnp.matvec(self.summary.precision, change)

        def pull(page: Labelled) -> Array:
            scores = jnp.inner(page.rows, weights)
            return softmax.surprise(scores, page.sharpness, page.evidence).T @ page.rows

        restoring = stiffness(weights) - self.summary.pull
        change = jnp.matvec(self.covariance, self.memory.total(pull, -restoring))
        strides = jnp.array(_STRIDES)

        def losses(page: Labelled) -> Array:
            scores, slopes = jnp.inner(page.rows, weights), jnp.inner(page.rows, change)
            tried = scores[None] + strides[:, None, None] * slopes[None]
            each = softmax.loss(tried, page.sharpness[None], page.evidence[None])
            return jnp.sum(each - each[:1], axis=(1, 2))

        slope, bend = jnp.vdot(restoring, change), jnp.vdot(stiffness(change), change)
        best = jnp.argmin(self.memory.total(losses, strides * (slope + strides * bend / 2)))
        return weights + strides[best] * change

    def with_learned_prior(self, stated: Array) -> "Fit":
        """MacKay's step to the likeliest prior variance. `stated` counts as one known weight."""
        classes, features = self.weights.shape
        left = jnp.sum(self.covariance * _identities(classes, features)) / self.prior_var
        determined = jnp.maximum(classes * features - left, 0) / softmax.coupling(classes)
        prior_var = (jnp.sum(jnp.square(self.weights)) + stated) / (determined + 1)
        return self._replace(prior_var=jnp.minimum(prior_var, _LARGEST_PRIOR_VAR))

    def refitted(self) -> "Fit":
        """Judge every remembered label again, by what is known now."""

        def visit(sums: tuple[Array, Array], page: Labelled, number: Array) -> tuple[Array, Array]:
            scores = jnp.inner(page.rows, self.weights)
            variances = jnp.sum(jnp.inner(page.rows, self.covariance) * page.rows[:, None], axis=2)
            sharpness = softmax.sharpness_of(scores, jnp.maximum(variances, 0))
            curvature = softmax.curvature(scores, sharpness, page.evidence)
            return sums[0] + scatter(curvature, page.rows), sums[1].at[number].set(sharpness)

        pages = self.memory.pages
        start = self.summary.precision + _identities(*self.weights.shape) / self.prior_var
        precision, sharpness = self.memory.fold(visit, (start, pages.sharpness))
        memory = self.memory._replace(pages=pages._replace(sharpness=sharpness))
        return self._replace(covariance=lax.map(inverse, precision), memory=memory)


def _identities(classes: int, features: int) -> Array:
    return jnp.broadcast_to(jnp.eye(features), (classes, features, features))


def scatter(weights: Array, rows: Array) -> Array:
    """`[classes, d, d]` Σ weight·x xᵀ, for `[n, classes]` weights and `[n, d]` rows."""
    return jnp.tensordot(weights[:, :, None] * rows[:, None, :], rows, (0, 0))


def inverse(matrix: Array) -> Array:
    """Of a positive definite matrix, by the sweep operator, which keeps it exactly symmetric."""
    index = jnp.arange(len(matrix))

    def sweep(pivot: Array, swept: Array) -> Array:
        own, scale = index == pivot, lax.rsqrt(swept[pivot, pivot])
        column = jnp.where(own, -1, swept[pivot]) * scale
        return jnp.where(own[:, None] | own[None], 0, swept) - jnp.outer(column, column)

    return -lax.fori_loop(0, len(matrix), sweep, matrix)
