import jax
import jax.numpy as jnp
import pytest

import bwcro_jax as bw


@pytest.fixture
def observe():
    """Makes the `Obs` of one step, for calling a policy's methods directly."""

    def make(problem, contexts=None, *, t=1, horizon=1000, cost=1.0, priority=None):
        shape = (problem.arms, problem.dim)
        return bw.Obs(
            t=jnp.int32(t),
            horizon=jnp.int32(horizon),
            cost=jnp.asarray(cost, float),
            contexts=jnp.zeros(shape) if contexts is None else jnp.asarray(contexts, float),
            priority=jnp.arange(problem.arms) if priority is None else jnp.asarray(priority),
            problem=problem,
        )

    return make


@pytest.fixture
def action_shares():
    """How often a policy plays each arm from one state, over 20,000 keys."""

    def shares(policy, state, obs):
        keys = jax.random.split(jax.random.key(0), 20_000)
        actions = jax.jit(jax.vmap(lambda key: policy.step(state, key, obs)[1]))(keys)
        return [float((actions == arm).mean()) for arm in range(obs.problem.arms)]

    return shares
