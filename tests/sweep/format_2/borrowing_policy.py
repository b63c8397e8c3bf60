"""A user's policy with a helper and libraries' objects. `own/` holds digests of its text."""

import argparse

import jax.numpy as jnp
import optax

import bwcro_jax as bw

ARGS = argparse.Namespace(first=4)
DECAY = optax.linear_schedule(1.0, 0.1, 20)
FLOOR = 1


def rate(total, count):
    return total / jnp.maximum(count, FLOOR)


class Sampler(bw.Policy):
    extra: int = 0

    def init(self, problem):
        return jnp.zeros((2, problem.arms))

    def step(self, state, key, obs):
        sampling = obs.t <= ARGS.first + self.extra * DECAY(obs.t)
        return state, jnp.where(sampling, obs.t % 2, obs.argmax(rate(*state))), sampling

    def update(self, state, action, reward):
        return state.at[:, action].add(jnp.array([reward, 1.0]))
