"""voi's regret on two arms, and the optimum's.

Nothing is sampled: a policy's regret is summed over the counts that two arms can reach.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bwcro_jax.policies import BayesOptimal
from bwcro_jax.policies.k_armed.bayes_optimal import TwoArmedProblem
from bwcro_jax.policies.k_armed.bayesian import Beliefs
from bwcro_jax.policies.k_armed.voi import GapStats, LabelValuation, label_value

Cell = tuple[int, float, float, float]  # horizon, cost, and the Beta prior's a and b

_NEGLIGIBLE = 1e-8  # a state this unlikely is taken to stop
_BATCH = 512
_DEFAULT = LabelValuation()


@jax.jit
def _label_values(
    means: Array, weights: Array, remaining: Array, valuation: LabelValuation
) -> Array:
    def one(mean: Array, weight: Array) -> Array:
        leader = jnp.argmax(mean)
        return label_value(
            valuation, GapStats.beta(Beliefs(mean, weight), leader), leader, remaining
        )

    return jax.vmap(one)(means, weights)


def exact_regret(cell: Cell, valuation: LabelValuation = _DEFAULT) -> float:
    """voi's mean regret on two arms drawn from the prior that it is told."""
    horizon, cost, a, b = cell
    counts, probability, reward = np.zeros((1, 2, 2), int), np.ones(1), 0.0  # [state, arm, reward]
    for t in range(1, horizon + 1):
        weights = counts.sum(axis=2) + float(a + b)
        means = (counts[:, :, 1] + a) / weights
        padded = (-(-len(probability) // _BATCH), _BATCH, 2)
        batches = zip(np.resize(means, padded), np.resize(weights, padded), strict=True)
        value = np.concatenate([_label_values(*batch, horizon - t, valuation) for batch in batches])
        value = value[: len(probability)]
        going = (value.max(axis=1) > cost) & (probability > _NEGLIGIBLE)
        reward += (horizon - t + 1) * probability[~going] @ means[~going].max(axis=1)
        if not going.any():
            break
        arm, probability = value[going].argmax(axis=1), probability[going]
        rows = np.arange(len(arm))
        mean = means[going][rows, arm]
        reward += probability @ (mean - cost)
        children = np.stack([counts[going]] * 2)
        children[0, rows, arm, 0] += 1
        children[1, rows, arm, 1] += 1
        children = children.reshape(-1, 2, 2)
        codes = np.ravel_multi_index(tuple(children.reshape(-1, 4).T), (t + 1,) * 4)
        _, first, merged = np.unique(codes, return_index=True, return_inverse=True)
        counts = children[first]
        flows = np.concatenate([probability * (1 - mean), probability * mean])
        probability = np.bincount(merged, flows).astype(float)
    return TwoArmedProblem((a, a), (a + b, a + b), cost, horizon).oracle_reward() - float(reward)


def optimum(cell: Cell) -> float:
    horizon, cost, a, b = cell
    return BayesOptimal(prior_a=a, prior_b=b).expected_regret(horizon=horizon, cost=cost)
