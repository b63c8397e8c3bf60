"""A user's policy. Its methods' text is part of the identity of the sweep in `own/`."""

import jax.numpy as jnp

import bwcro_jax as bw


def rate(total, count):
    return total / jnp.maximum(count, 1)


class Sampler(bw.Policy):
    first: int = 4
    bonus: float | None = 1.0

    def init(self, problem):
        return jnp.zeros((2, problem.arms))

    def step(self, state, key, obs):
        sampling = obs.t <= self.first
        return state, jnp.where(sampling, obs.t % 2, obs.argmax(rate(*state))), sampling

    def update(self, state, action, reward):
        return state.at[:, action].add(jnp.array([reward, 1.0]))
