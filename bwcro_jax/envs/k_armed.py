"""Environments whose arms have fixed means."""

from collections.abc import Sequence
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Interval, Len
from jax import Array

from bwcro_jax.core import Env, Finite, InputError, Positive, Probability, Problem, Round, static
from bwcro_jax.envs.noise import standard_normal
from bwcro_jax.limits import MAX_ARMS

Arms = Annotated[int, Interval(ge=2, le=MAX_ARMS)]
_MOST_GAP_ERROR = 0.05


class FixedMeans(Env):
    """An environment whose `init` returns the `[arms]` means of the trial."""

    def round(self, instance: Array, t: Array, noise: Array) -> Round:
        return Round(instance)

    def stated_means(self) -> Sequence[float]:
        """The means as the user gave them, if they are not drawn."""
        return ()

    def check_float32(self) -> None:
        """Raise `InputError` if rounding the means would distort the regret."""
        means = np.sort(np.asarray(self.stated_means(), float))
        rounded = means.astype(np.float32).astype(float)
        gaps, kept = means[-1:] - means, rounded[-1:] - rounded
        meant = gaps > 4 * np.spacing(np.abs(means))  # unlike the gap from 0.3 to 0.1 + 0.2
        for arm in np.flatnonzero(meant & (np.abs(kept - gaps) > _MOST_GAP_ERROR * gaps)):
            raise InputError(
                f"the means {means[arm]} and {means[-1]} are {gaps[arm]:.3g} apart, but "
                f'{kept[arm]:.3g} in float32; set precision = "float64"'
            )


class TwoArmed(FixedMeans):
    """Two Bernoulli arms with means 0.5 − gap/2 and 0.5 + gap/2.

    >>> TwoArmed(gap=0.1).problem().arms
    2
    """

    gap: Probability

    def problem(self) -> Problem:
        return Problem(arms=2, baseline=0.5)

    def stated_means(self) -> Sequence[float]:
        return 0.5 - self.gap / 2, 0.5 + self.gap / 2

    def init(self, key: Array, cost: Array, horizon: Array) -> Array:
        return 0.5 + self.gap * jnp.array([-0.5, 0.5])


class Bernoulli(FixedMeans):
    """Bernoulli arms with the given means.

    >>> Bernoulli(means=[0.2, 0.4, 0.7]).problem().arms
    3
    """

    means: Annotated[Sequence[Probability], Len(2, MAX_ARMS)]

    def problem(self) -> Problem:
        return Problem(arms=len(self.means))

    def stated_means(self) -> Sequence[float]:
        return self.means

    def init(self, key: Array, cost: Array, horizon: Array) -> Array:
        return jnp.asarray(self.means, float)


class Gaussian(FixedMeans):
    """Arms with the given means and Gaussian noise of variance `noise_var`.

    >>> Gaussian(means=[0.0, 0.5], noise_var=2.0).problem().rewards
    'real'
    """

    means: Annotated[Sequence[Finite], Len(2, MAX_ARMS)]
    noise_var: Positive = 1.0

    def problem(self) -> Problem:
        return Problem(arms=len(self.means), rewards="real", noise_var=self.noise_var)

    def stated_means(self) -> Sequence[float]:
        return self.means

    def init(self, key: Array, cost: Array, horizon: Array) -> Array:
        return jnp.asarray(self.means, float)

    def reward(self, mean: Array, noise: Array) -> Array:
        return mean + jnp.sqrt(self.noise_var) * standard_normal(noise)


class BernoulliPrior(FixedMeans):
    """Each trial draws its Bernoulli means from Beta(a, b), which Bayesian policies are told.

    >>> BernoulliPrior(arms=5, a=2.0).problem().prior_a
    2.0
    """

    arms: Arms = static(2)
    a: Positive = 1.0
    b: Positive = 1.0

    def problem(self) -> Problem:
        return Problem(arms=self.arms, prior_a=self.a, prior_b=self.b)

    def init(self, key: Array, cost: Array, horizon: Array) -> Array:
        a, b = jnp.float32(self.a), jnp.float32(self.b)  # so both precisions draw the same means
        return jax.random.beta(key, a, b, (self.arms,), jnp.float32).astype(float)


class OneArmed(FixedMeans):
    """Arm 0 has the unknown `mean`. Arm 1 has the mean `holdout`, which policies are told.

    >>> OneArmed(mean=0.6, holdout=0.5).problem().holdout
    0.5
    """

    mean: Probability
    holdout: Probability = 0.5

    def problem(self) -> Problem:
        return Problem(arms=2, holdout=self.holdout)

    def stated_means(self) -> Sequence[float]:
        return self.mean, self.holdout

    def init(self, key: Array, cost: Array, horizon: Array) -> Array:
        return jnp.array([self.mean, self.holdout], float)


class LowerBound(FixedMeans):
    """Theorem 3's instance: fair coins, and one random coin at (1 + ε)/2, ε = (c/T)^(1/3).

    >>> LowerBound(arms=10).problem().arms
    10
    """

    arms: Arms = static(10)

    def problem(self) -> Problem:
        return Problem(arms=self.arms)

    def check(self, cost: float, horizon: int) -> None:
        if cost > horizon:
            raise InputError(f"cost {cost:g} exceeds horizon {horizon}, which puts a mean above 1")

    def init(self, key: Array, cost: Array, horizon: Array) -> Array:
        biased = jnp.arange(self.arms) == jax.random.randint(key, (), 0, self.arms, jnp.int32)
        return 0.5 + jnp.where(biased, jnp.cbrt(cost / horizon.astype(float)) / 2, 0)
