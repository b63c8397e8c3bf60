"""Environments whose means change while the policy plays."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Env, Positive, Probability, Problem, Round, static
from bwcro_jax.core.component import with_fields
from bwcro_jax.envs.k_armed import Arms
from bwcro_jax.envs.linear import Linear, on_sphere
from bwcro_jax.envs.noise import normal_share, standard_normal
from bwcro_jax.limits import MAX_HORIZON


def _normals(key: Array, size: int) -> Array:
    # Drawn in float32 at either precision, so that both simulate the same trial.
    return jax.random.normal(key, (size,), jnp.float32).astype(float)


class Changing(Env):
    """An environment whose instance is a vector of standard normals, at every step.

    Under a gradual or an abrupt change, values s steps apart have the correlation (1 − `rate`)^s.
    """

    rate: Probability
    change: Literal["gradual", "abrupt", "periodic"] = "gradual"

    def changed(self, normals: Array, key: Array, t: Array, coins: int) -> Array:
        """The normals after step `t`. An abrupt change tosses one coin for all, or one for each."""
        if self.change == "gradual":
            fresh = _normals(key, len(normals))
            return normals + (jnp.sqrt(self.rate * (2 - self.rate)) * fresh - self.rate * normals)
        coin_key, draw_key = jax.random.split(key)
        if self.change == "abrupt":
            # 32 bits, as a float32 uniform would round every small rate up to 2⁻²³.
            tosses = jax.random.bits(coin_key, (coins,), jnp.uint32).astype(float)
            redrawn = (tosses < self.rate * 2.0**32) | (self.rate == 1)
        else:
            period = jnp.round(jnp.minimum(jnp.reciprocal(self.rate), 2 * MAX_HORIZON))
            redrawn = t % period.astype(jnp.int32) == 0
        return lax.cond(
            redrawn.any(),
            lambda: jnp.where(redrawn, _normals(draw_key, len(normals)), normals),
            lambda: normals,
        )


class Drifting(Changing):
    """k arms whose means change at `rate`, each independently of the others.

    `change = "gradual"` moves every mean a little on every step. `"abrupt"` draws a mean anew with
    the chance `rate` on each step, and `"periodic"` draws all anew every 1/`rate` steps. The arms
    are Bernoulli, with means that are uniform at any step. With `noise_var` they are Gaussian, with
    standard normal means.

    >>> Drifting(rate=0.001, arms=3, change="abrupt").problem().drift_rate
    0.001
    """

    arms: Arms = static(2)
    noise_var: Positive | None = None

    def problem(self) -> Problem:
        if self.noise_var is None:
            return Problem(arms=self.arms, baseline=0.5, drift_rate=self.rate)
        return Problem(
            arms=self.arms, rewards="real", noise_var=self.noise_var, drift_rate=self.rate
        )

    def init(self, key: Array, cost: Array, horizon: Array) -> Array:
        return _normals(key, self.arms)

    def round(self, instance: Array, t: Array, noise: Array) -> Round:
        return Round(normal_share(instance) if self.noise_var is None else instance)

    def reward(self, mean: Array, noise: Array) -> Array:
        if self.noise_var is None:
            return super().reward(mean, noise)
        return mean + jnp.sqrt(self.noise_var) * standard_normal(noise)

    def move(self, instance: Array, key: Array, t: Array, action: Array) -> Array:
        return self.changed(instance, key, t, coins=self.arms)


class DriftingLinear(Changing, Linear):
    """`Linear`, with weights that move over the unit sphere at `rate`.

    `change` is as for `Drifting`, but an abrupt change draws all the weights anew at once.

    >>> DriftingLinear(rate=0.001, dim=3, change="periodic").problem().dim
    3
    """

    def problem(self) -> Problem:
        return with_fields(super().problem(), drift_rate=self.rate)

    def init(self, key: Array, cost: Array, horizon: Array) -> Array:
        return _normals(key, self.dim)

    def round(self, instance: Array, t: Array, noise: Array) -> Round:
        return super().round(on_sphere(instance), t, noise)

    def move(self, instance: Array, key: Array, t: Array, action: Array) -> Array:
        return self.changed(instance, key, t, coins=1)
