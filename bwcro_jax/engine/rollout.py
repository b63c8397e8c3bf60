"""One trial as a pure function. `vmap` of this scan is the meaning of every result."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from bwcro_jax.core import Env, Labels, Policy
from bwcro_jax.engine.preparing import traceable_setting
from bwcro_jax.engine.scope import Scope
from bwcro_jax.engine.setting import Pairing
from bwcro_jax.engine.step import Outcome, Trial, begin, step


class Rollout(NamedTuple):
    """One trial's totals, as a sweep names them, its policy's last state, and each of its steps."""

    regret: Array
    labels: Array
    action_regret: Array
    reward: Array
    spent: Array
    state: Any
    steps: Outcome


def rollout(
    policy: Policy[Any],
    env: Env,
    key: Array,
    *,
    horizon: int,
    cost: ArrayLike,
    labels: Labels | None = None,
    pairing: Pairing = "step",
) -> Rollout:
    """Run one trial in plain JAX, so that it works under your own `jit`, `vmap` and `grad`.

    `jax.random.key(i)` gives trial i of a sweep with seed 0. `horizon` must be a Python integer.
    The regret is NaN where a sweep would raise an error, or the true means are not known. So is the
    reward, if a traced number of `labels` is one that a sweep would refuse.

    >>> import jax, bwcro_jax as bw
    >>> def regret(key):
    ...     policy, env = bw.policies.UCB(), bw.envs.TwoArmed(gap=0.2)
    ...     return bw.rollout(policy, env, key, horizon=100, cost=0.1).regret
    >>> jax.jit(jax.vmap(regret))(jax.random.split(jax.random.key(0), 8)).shape
    (8,)
    """

    def whole_trial() -> tuple[Trial, Outcome]:
        first = begin(setting, jax.random.key_data(key))
        times = jnp.arange(1, horizon + 1, dtype=jnp.int32)
        return lax.scan(functools.partial(step, setting), first, times)

    with Scope.of(policy, env).entered(), jax.threefry_partitionable(True):
        setting, valid = traceable_setting(policy, env, cost, horizon, labels, pairing)
        # Outside any `jit`, a new scope would compile each small operation of `begin` again.
        last, steps = jax.jit(whole_trial, inline=True)()

    gap, mean = (jnp.sum(values, where=steps.counted) for values in (steps.gap, steps.mean))
    gap = jnp.where(last.spoilt | (not setting.env.knows_means), jnp.nan, gap)
    gap, mean = (jnp.where(valid, total, jnp.nan) for total in (gap, mean))
    spent, bought = setting.cost * jnp.sum(steps.fee), jnp.sum(steps.source > 0)
    return Rollout(gap + spent, bought, gap, mean - spent, spent, last.state, steps)
