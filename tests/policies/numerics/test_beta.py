"""The loop-free Beta sampler, against SciPy's distribution."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from bwcro_jax.policies.numerics.beta import beta_log_odds

DRAWS = 400_000
draw = jax.jit(lambda key, a, b: beta_log_odds(key, jnp.full(DRAWS, a), jnp.full(DRAWS, b)))


@pytest.mark.parametrize(
    ("a", "b"), [(1, 1), (0.5, 0.5), (0.05, 2), (2, 7), (1, 300), (30, 970), (6e5, 4e5)]
)
def test_draws_follow_the_beta_distribution(a, b):
    log_odds = np.asarray(draw(jax.random.key(0), float(a), float(b)), float)
    levels = stats.beta.cdf(special.expit(log_odds), a, b)
    assert stats.kstest(levels, "uniform").pvalue > 1e-3
    # The tails decide how often a losing arm is tried again.
    for rare in (levels < 1e-3, levels > 1 - 1e-3):
        assert stats.binomtest(int(rare.sum()), DRAWS, 1e-3).pvalue > 1e-4


def test_extreme_parameters_give_finite_untied_draws():
    log_odds = np.asarray(draw(jax.random.key(1), 1e-12, 1e-12))
    assert np.isfinite(log_odds).all()
    assert np.mean(log_odds > 0) == pytest.approx(0.5, abs=0.005)
    assert len(np.unique(log_odds)) > 0.98 * DRAWS
