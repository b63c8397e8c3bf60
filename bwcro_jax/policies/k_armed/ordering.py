"""`voi`'s decision under `[labels]`: which arm to label, from whom, and when to wait instead."""

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Obs
from bwcro_jax.policies.k_armed import order_value
from bwcro_jax.policies.k_armed.bayesian import Beliefs
from bwcro_jax.policies.k_armed.label_value import Contest, beta_contest, normal_contest
from bwcro_jax.policies.k_armed.order_value import Buyer, Market
from bwcro_jax.policies.k_armed.standing import Standing


def _stand(beliefs: Beliefs, leader: Array, obs: Obs, noise_var: float) -> tuple[Contest, Standing]:
    if obs.problem.rewards == "real":
        contest, variance = normal_contest(beliefs, leader, noise_var), 1 / beliefs.weight
        noise = jnp.full_like(variance, noise_var)
    else:
        contest, variance = beta_contest(beliefs, leader), 1 / (beliefs.weight + 1)
        noise = jnp.maximum(beliefs.mean * (1 - beliefs.mean), 0)
    is_leader = jnp.arange(obs.problem.arms, dtype=leader.dtype) == leader
    closest = obs.argmax(jnp.where(is_leader, -jnp.inf, -contest.z)).astype(leader.dtype)
    opponent = jnp.where(is_leader, closest, leader)
    behind = contest.z * jnp.sqrt(variance + variance[leader])
    return contest, Standing(behind, variance, beliefs.weight, noise[opponent], opponent)


def _may_order(obs: Obs) -> Array:
    """Whether it may pay under `rounds`. An order is too precious to open before the last is in."""
    assert obs.orders_left is not None and obs.order_size is not None
    return (obs.orders_left > 0) & (obs.order_size == jnp.sum(obs.outstanding, dtype=jnp.int32))


def next_order(
    beliefs: Beliefs, leader: Array, obs: Obs, noise_var: float, buyer: Buyer
) -> tuple[Array, Array]:
    """The arm to play, and the label: 0 or a source if there are several, else whether to buy."""
    # Under a flat prior, an arm with no label yet stands in the contest as a tie on one label.
    unseen = beliefs.weight == 0
    tie = jnp.where(unseen[leader], 0, beliefs.mean[leader])
    beliefs = Beliefs(jnp.where(unseen, tie, beliefs.mean), jnp.where(unseen, 1, beliefs.weight))
    contest, standing = _stand(beliefs, leader, obs, noise_var)
    market = Market.of(obs, standing, buyer)

    in_orders, holding_up = obs.orders_left is not None, jnp.zeros((1, 1))
    if in_orders:  # the open order leaves one step later, and arrives with its slowest label
        in_order = jnp.any(market.outstanding > 0, axis=1, keepdims=True)
        slowest = jnp.min(jnp.where(in_order, market.useful, obs.remaining))
        market = market._replace(useful=jnp.minimum(market.useful, slowest))
        holding_up = standing.gain(market.coming()) * (1 + slowest - market.useful)
        holding_up = jnp.where(in_order.any(), holding_up, 0)
    profits = order_value.profits(contest, leader, standing, market, buyer.haste) - holding_up
    wanted = (profits > 0) & (obs.problem.arms > 1)
    if obs.problem.rewards == "real":
        coming = market.coming(stretched=True)[None]
        short = (coming == 0) | (coming < order_value.first_labels(standing, market))
        first = unseen[None] & short & (market.useful > 0)
        wanted = jnp.where(first.any(), first, wanted & ~unseen[None])
        profits = jnp.where(first.any(), -coming, profits)

    profits = jnp.where(wanted, profits, -jnp.inf)
    label = wanted.any() & (_may_order(obs) if in_orders else True)
    if len(profits) == 1:
        return jnp.where(label, obs.argmax(profits[0]), leader.astype(jnp.int32)), label
    appeal = order_value.appeal(contest.gap, standing, market, in_orders)
    source = jnp.argmax(jnp.where(wanted, appeal, -jnp.inf), axis=0).astype(jnp.int32)
    arm = obs.argmax(jnp.max(profits, axis=0))
    return jnp.where(label, arm, leader.astype(jnp.int32)), jnp.where(label, source[arm] + 1, 0)
