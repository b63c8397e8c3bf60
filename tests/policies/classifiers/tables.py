"""Small generated tables whose classes follow a softmax."""

import numpy as np

import bwcro_jax as bw


def softmax_rows(count, features, classes, scale, seed=0):
    """Rows of length 1, and their classes under weights of deviation `scale`."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(count, features))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    scores = rows @ rng.normal(scale=scale, size=(features, classes))
    return rows, np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)


def clusters(classes=3, **options):
    """Classes that a linear rule tells apart about 97 times in 100."""
    rng = np.random.default_rng(0)
    labels = np.arange(900) % classes
    features = rng.normal(scale=0.33, size=(900, 5)) + np.eye(5)[labels]
    return bw.envs.Classification(features=features, labels=labels, **options).load()
