"""The paper's synthetic linear problem (§5.2)."""

from typing import Annotated

import jax
import jax.numpy as jnp
from annotated_types import Interval
from jax import Array, lax

from bwcro_jax.core import Env, Positive, Problem, Round, static
from bwcro_jax.envs.k_armed import Arms
from bwcro_jax.envs.noise import standard_normal
from bwcro_jax.limits import MAX_DIM


def on_sphere(normals: Array) -> Array:
    return normals * lax.rsqrt(jnp.sum(normals * normals, axis=-1, keepdims=True))


class Linear(Env):
    """Weights and contexts uniform on the unit sphere, with unclipped Gaussian noise.

    >>> Linear(arms=5, dim=10, noise_var=0.1).problem().dim
    10
    """

    arms: Arms = static(5)
    dim: Annotated[int, Interval(ge=1, le=MAX_DIM)] = static(5)
    noise_var: Positive = 0.1

    def problem(self) -> Problem:
        return Problem(
            arms=self.arms, dim=self.dim, rewards="real", fixed_arms=False, noise_var=self.noise_var
        )

    @property
    def draws(self) -> int:
        return self.arms * self.dim

    def init(self, key: Array, cost: Array, horizon: Array) -> Array:
        # Drawn in float32 at either precision, so that both simulate the same trial.
        return on_sphere(jax.random.normal(key, (self.dim,), jnp.float32).astype(float))

    def round(self, instance: Array, t: Array, noise: Array) -> Round:
        contexts = on_sphere(standard_normal(noise).reshape(self.arms, self.dim))
        return Round(contexts @ instance, contexts)

    def reward(self, mean: Array, noise: Array) -> Array:
        return mean + jnp.sqrt(self.noise_var) * standard_normal(noise)
