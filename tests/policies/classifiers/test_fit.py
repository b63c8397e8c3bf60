import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy.special import expit, softmax

from bwcro_jax.policies.classifiers.model import Posterior, inverse
from tests.policies.classifiers.tables import softmax_rows


@functools.partial(jax.jit, static_argnames=("count", "memory"))
def fitted(rows, classes, count, prior_var, memory, learn_prior=False):
    """Label by label, with a refit after every 20."""
    evidence = jnp.where(jnp.eye(count)[classes], 0.0, -1e4)

    def batch(fit, labels):
        fit = lax.scan(lambda fit, label: (fit.add(*label), None), fit, labels)[0]
        fit = lax.cond(learn_prior, lambda: fit.with_learned_prior(prior_var), lambda: fit)
        return fit.refitted().after_newton_steps(4), None

    first = Posterior.prior(count, rows.shape[1], jnp.float32(prior_var), memory)
    batches = [jnp.asarray(values).reshape(-1, 20, values.shape[1]) for values in (rows, evidence)]
    return lax.scan(batch, first, batches)[0]


@pytest.mark.parametrize("size", [3, 16, 19])
def test_the_inverse_is_numpys(size):
    rows = np.random.default_rng(0).normal(size=(40, size))
    matrix = rows.T @ rows + np.eye(size) / 100
    np.testing.assert_allclose(inverse(jnp.asarray(matrix)), np.linalg.inv(matrix), atol=1e-6)


def test_two_classes_have_the_posterior_that_quadrature_gives():
    rows, classes = softmax_rows(40, 2, 2, scale=2)
    fit = fitted(rows, classes, 2, prior_var=4.0, memory=40)
    gaps = np.stack(np.meshgrid(*[np.linspace(-12, 12, 201)] * 2), axis=-1).reshape(-1, 2)
    likelihood = expit(gaps @ rows.T * (2 * classes - 1)).prod(axis=1)
    density = likelihood * np.exp(-(gaps**2).sum(axis=1) / (2 * 8))
    mean = np.average(gaps, axis=0, weights=density)
    covariance = np.cov(gaps.T, aweights=density, ddof=0)
    np.testing.assert_allclose(fit.weights[1] - fit.weights[0], mean, atol=0.08)
    np.testing.assert_allclose(fit.covariance.sum(axis=0), covariance, atol=0.1 * covariance.max())


def test_many_labels_give_scikit_learns_probabilities_even_if_few_are_remembered():
    linear_model = pytest.importorskip("sklearn.linear_model")
    rows, classes = softmax_rows(600, 10, 3, scale=2)
    peer = linear_model.LogisticRegression(C=4, fit_intercept=False).fit(rows, classes)
    fit = fitted(rows, classes, 3, prior_var=4.0, memory=128, learn_prior=False)
    probabilities = softmax(rows @ np.asarray(fit.weights).T, axis=1)
    assert np.abs(probabilities - peer.predict_proba(rows)).mean() < 0.01


def test_the_prior_variance_is_learned_from_either_side():
    for scale in (1, 8):
        rows, classes = softmax_rows(600, 10, 3, scale=scale)
        fit = fitted(rows, classes, 3, prior_var=9.0, memory=128, learn_prior=True)
        assert scale / 1.6 < np.sqrt(fit.prior_var) < scale * 1.6
