"""The paper's 35 features of a user and an article (§5.3), on their numerical span.

The 5 user features, the 5 article features and their 25 products are the entries of the outer
product of (1, user) and (1, article), less its constant corner.
"""

from typing import NamedTuple

import numpy as np

from bwcro_jax.data.r6a import R6ALog
from bwcro_jax.data.r6a_lines import FEATURES
from bwcro_jax.data.span import numerical_span, row_batches
from bwcro_jax.errors import InputError

_SIDE = FEATURES + 1


class Bilinear(NamedTuple):
    """Context = Σᵢⱼ (1, user)ᵢ (1, article)ⱼ `basis[i, j]`, of length at most `bound`."""

    basis: np.ndarray
    bound: float


def with_one(vectors: np.ndarray) -> np.ndarray:
    """Put a 1 before each of `[..., n]` vectors."""
    return np.concatenate([np.ones((*vectors.shape[:-1], 1)), vectors], axis=-1)


def fit_bilinear(log: R6ALog) -> Bilinear:
    """Find the span and the longest of all the log's contexts, without building them."""
    articles = with_one(log.articles)
    pool_moments = np.zeros((len(log.pools), _SIDE**2))
    for place in log.pools.T:
        pool_moments += _outer(articles[place])
    longest_article = np.square(articles).sum(axis=1)[log.pools].max(axis=1)
    moment, longest = np.zeros((_SIDE**2, _SIDE**2)), 0.0
    for batch in row_batches(len(log.users), _SIDE**2):
        users, pools = with_one(log.users[batch]), log.pool_ids[batch]
        moment += _outer(users).T @ pool_moments[pools]
        longest = max(longest, np.max(np.square(users).sum(axis=1) * longest_article[pools]))
    # From (user, user, article, article) to (user, article) by (user, article).
    moment = moment.reshape((_SIDE,) * 4).transpose(0, 2, 1, 3).reshape(moment.shape)
    axes = numerical_span(moment[1:, 1:])
    if axes.size == 0:
        raise InputError("every user and article feature in the log is zero")
    basis = np.pad(axes, ((1, 0), (0, 0))).reshape(_SIDE, _SIDE, -1)
    return Bilinear(basis.astype(np.float32), float(np.sqrt(longest - 1)))


def _outer(vectors: np.ndarray) -> np.ndarray:
    return (vectors[:, :, None] * vectors[:, None, :]).reshape(len(vectors), -1)
