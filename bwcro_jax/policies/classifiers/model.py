"""A Gaussian posterior for multiclass logistic regression: see docs/design/classifiers.md.

Classes lie on the last axis. A label is held as its `evidence`: its log likelihood under each
class. `sharpness` ≤ 1 multiplies scores, and stands for averaging over their uncertainty.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core.component import Tree
from bwcro_jax.policies.numerics.scalars import TINY

_PAGE = 64
_SWEPT_TOGETHER = 8
# Labels that a plane separates would raise the prior variance until float32 lost the covariance.
_LARGEST_PRIOR_VAR = 1e4
_STEP_SIZES = (0.0, 1 / 16, 1 / 4, 1 / 2, 1.0, 3 / 2)  # the line search tries these at once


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

    probabilities = jax.nn.softmax(kappa(jnp.ones_like(scores)) * scores)
    return kappa(probabilities * (1 - probabilities) + TINY)


def loss(scores: Array, sharpness: Array, evidence: Array) -> Array:
    """`[..., 1]`, a label's negative log likelihood, up to a constant."""
    logits = sharpness * scores
    before, after = (jax.nn.logsumexp(z, -1, keepdims=True) for z in (logits, logits + evidence))
    return (before - after) / sharpness


def residual(scores: Array, sharpness: Array, evidence: Array) -> Array:
    """How a label changes the probability of each class, which is minus the gradient of `loss`."""
    logits = sharpness * scores
    return jax.nn.softmax(logits + evidence) - jax.nn.softmax(logits)


def score_precision(scores: Array, sharpness: Array, evidence: Array) -> Array:
    """The precision that a label adds to each score. A negative one counts as 0."""
    logits = sharpness * scores
    before, after = jax.nn.softmax(logits), jax.nn.softmax(logits + evidence)
    diagonal = jnp.maximum(before * (1 - before) - after * (1 - after), 0)
    return coupling(scores.shape[-1]) * sharpness * diagonal


class Observations(NamedTuple):
    """`[..., d]` rows, their `[..., classes]` evidence and `[..., 1]` sharpness."""

    rows: Array
    evidence: Array
    sharpness: Array


class LabelBuffer(NamedTuple):
    """The latest of the labels `added`, as `[pages, rows]`, so that a pass skips the unused pages.

    An empty place holds no evidence.
    """

    pages: Observations
    added: Array

    @classmethod
    def empty(cls, capacity: int, classes: int, features: int) -> "LabelBuffer":
        size = min(capacity, _PAGE)
        shape = (-(-capacity // size), size)
        rows, evidence = jnp.zeros((*shape, features)), jnp.zeros((*shape, classes))
        return cls(Observations(rows, evidence, jnp.ones((*shape, 1))), jnp.int32(0))

    @property
    def full(self) -> Array:
        return self.added >= self.pages.sharpness.size

    @property
    def _next(self) -> tuple[Array, Array]:
        pages, size, _ = self.pages.rows.shape
        return self.added // size % pages, self.added % size

    def oldest(self) -> Observations:
        """The label that `add` will overwrite."""
        return Observations(*(values[self._next] for values in self.pages))

    def add(self, label: Observations) -> "LabelBuffer":
        pairs = zip(self.pages, label, strict=True)
        return LabelBuffer(
            Observations(*(old.at[self._next].set(new) for old, new in pairs)), self.added + 1
        )

    def fold(self, visit: Callable[[Tree, Observations, Array], Tree], start: Tree) -> Tree:
        """Carry a value through `visit(value, page, page's number)`."""
        pages, size, _ = self.pages.rows.shape

        def visit_page(number: Array, value: Tree) -> Tree:
            def read(value: Tree) -> Tree:
                return visit(
                    value, Observations(*(values[number] for values in self.pages)), number
                )

            return lax.cond(number * size < self.added, read, lambda value: value, value)

        return lax.fori_loop(0, pages, visit_page, start)

    def total(self, term: Callable[[Observations], Array], start: Array) -> Array:
        """`start` plus the term of each page."""
        return self.fold(lambda total, page, _: total + term(page), start)


class Summary(NamedTuple):
    """Labels that have left the buffer, as the loss wᵀ·precision·w/2 − pull·w of each class."""

    precision: Array
    pull: Array

    def add(self, label: Observations, weights: Array) -> "Summary":
        at = (weights @ label.rows, label.sharpness, label.evidence)
        curvature = score_precision(*at)
        pull = jnp.outer(residual(*at) + curvature * at[0], label.rows)
        return Summary(
            self.precision + scatter(curvature[None], label.rows[None]), self.pull + pull
        )


class ScoreBelief(NamedTuple):
    """About one row x: each class's score and its variance, and `[classes, d]` covariance·x."""

    scores: Array
    variances: Array
    sharpness: Array
    directions: Array

    @property
    def log_probabilities(self) -> Array:
        return jax.nn.log_softmax(self.sharpness * self.scores)


class Posterior(NamedTuple):
    """Each class's `[d]` weights and `[d, d]` covariance, under the prior N(0, prior_var·I)."""

    weights: Array
    covariance: Array
    prior_var: Array
    memory: LabelBuffer
    summary: Summary

    @classmethod
    def prior(cls, classes: int, features: int, prior_var: Array, capacity: int) -> "Posterior":
        zeros, identity = jnp.zeros((classes, features)), _identities(classes, features)
        memory = LabelBuffer.empty(capacity, classes, features)
        return cls(zeros, prior_var * identity, prior_var, memory, Summary(0 * identity, zeros))

    def belief(self, row: Array) -> ScoreBelief:
        scores, directions = self.weights @ row, self.covariance @ row
        variances = jnp.maximum(directions @ row, 0)
        return ScoreBelief(scores, variances, sharpness_of(scores, variances), directions)

    def add(self, row: Array, evidence: Array) -> "Posterior":
        """Match the moments that one label gives."""
        scores, variances, sharpness, directions = self.belief(row)
        move = sharpness * residual(scores, sharpness, evidence)
        moved = scores + move * variances
        curvature = score_precision(moved, sharpness, evidence)
        left = 1 / (1 + curvature * variances)
        shrink = directions * jnp.sqrt(curvature * left)[:, None]
        label = Observations(row, evidence, sharpness_of(moved, variances * left))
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

    def after_newton_steps(self, times: Array | int) -> "Posterior":
        """Newton steps on the loss of all labels, with the covariance as the inverse Hessian."""
        weights = lax.fori_loop(
            0, times, lambda _, weights: self._newton_step(weights), self.weights
        )
        return self._replace(weights=weights)

    def _newton_step(self, weights: Array) -> Array:
        def quadratic_hessian(change: Array) -> Array:
            return change / self.prior_var + jnp.matvec(self.summary.precision, change)

        def negative_gradient(page: Observations) -> Array:
            scores = jnp.inner(page.rows, weights)
            return residual(scores, page.sharpness, page.evidence).T @ page.rows

        quadratic_gradient = quadratic_hessian(weights) - self.summary.pull
        change = jnp.matvec(
            self.covariance, self.memory.total(negative_gradient, -quadratic_gradient)
        )
        step_sizes = jnp.array(_STEP_SIZES)

        def losses(page: Observations) -> Array:
            scores, slopes = jnp.inner(page.rows, weights), jnp.inner(page.rows, change)
            tried = scores[None] + step_sizes[:, None, None] * slopes[None]
            each = loss(tried, page.sharpness[None], page.evidence[None])
            return jnp.sum(each - each[:1], axis=(1, 2))

        slope, bend = (
            jnp.vdot(quadratic_gradient, change),
            jnp.vdot(quadratic_hessian(change), change),
        )
        best = jnp.argmin(self.memory.total(losses, step_sizes * (slope + step_sizes * bend / 2)))
        return weights + step_sizes[best] * change

    def with_learned_prior(self, stated: Array) -> "Posterior":
        """MacKay's step to the likeliest prior variance. `stated` counts as one known weight."""
        classes, features = self.weights.shape
        left = jnp.sum(self.covariance * _identities(classes, features)) / self.prior_var
        determined = jnp.maximum(classes * features - left, 0) / coupling(classes)
        prior_var = (jnp.sum(jnp.square(self.weights)) + stated) / (determined + 1)
        return self._replace(prior_var=jnp.minimum(prior_var, _LARGEST_PRIOR_VAR))

    def refitted(self) -> "Posterior":
        """Recompute the covariance from every buffered label, at the current weights."""

        def visit(
            sums: tuple[Array, Array], page: Observations, number: Array
        ) -> tuple[Array, Array]:
            scores = jnp.inner(page.rows, self.weights)
            variances = jnp.sum(jnp.inner(page.rows, self.covariance) * page.rows[:, None], axis=2)
            sharpness = sharpness_of(scores, jnp.maximum(variances, 0))
            curvature = score_precision(scores, sharpness, page.evidence)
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
    """Of a positive definite matrix, by the sweep operator, which keeps it exactly symmetric.

    A sweep clears its pivot's row and column, and subtracts an outer product. Those of a block of
    pivots are subtracted together, in one pass over the matrix.
    """
    size = len(matrix)
    index, block = jnp.arange(size), min(size, _SWEPT_TOGETHER)

    def sweep(pivot: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (swept, columns), own = carry, index == pivot
        row = swept[pivot] - columns[:, pivot] @ columns
        column = jnp.where(own, -1, row) * lax.rsqrt(row[pivot])
        cleared = swept.at[pivot].set(0).at[:, pivot].set(0)
        return cleared, columns.at[:, pivot].set(0).at[pivot % block].set(column)

    def sweep_block(number: Array, swept: Array) -> Array:
        first, start = number * block, (swept, jnp.zeros((block, size)))
        swept, columns = lax.fori_loop(first, jnp.minimum(first + block, size), sweep, start)
        return swept - jnp.tensordot(columns, columns, (0, 0))

    return -lax.fori_loop(0, -(-size // block), sweep_block, matrix)
