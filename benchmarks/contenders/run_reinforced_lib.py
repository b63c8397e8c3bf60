"""reinforced-lib's UCB under scan and vmap, which is far quicker than its own Python loop."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from reinforced_lib.agents.mab import UCB

from benchmarks.contenders import Run
from benchmarks.contenders.run_textbook import compiled_trials
from benchmarks.workloads import Workload


def prepare(workload: Workload, trials: int) -> Run:
    means = jnp.asarray(workload.means[0])

    def step(carry: Any, t: Array) -> tuple[Any, None]:
        key, state = carry
        key, for_ties, for_reward = jax.random.split(key, 3)
        # Its radius is c·√(ln t / n), so this c gives the paper's.
        arm = UCB.sample(
            state, for_ties, workload.unit_radius / jnp.sqrt(jnp.log(jnp.maximum(t, 2)))
        )
        reward = jax.random.bernoulli(for_reward, means[arm]).astype(float)
        return (key, UCB.update(state, key, arm, reward, 1.0)), None

    def trial(key: Array) -> Array:
        (_, state), _ = lax.scan(
            step, (key, UCB.init(key, workload.arms)), jnp.arange(workload.horizon)
        )
        return state.N[:, 0] @ (means.max() - means) + workload.cost * workload.horizon

    return compiled_trials(trial, trials)
