"""What a policy is told: about the problem before the first step, and on each step."""

import functools
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.core.component import Component, static
from bwcro_jax.core.labels import Labels, class_of
from bwcro_jax.errors import naming

_MAX_ARMS_IN_ONE_PASS = 8
NO_ARM = -1


class Problem(Component):
    """What an environment discloses about itself before the first step.

    Most environments set only these:

        arms: number of arms, k.
        dim: length d of each arm's context; 0 without contexts.
        rewards: "binary" (0 or 1), "unit" (within [0, 1]) or "real".
        noise_var: variance of a reward about its mean, or a bound on it.

    For the k-armed policies:

        fixed_arms: whether an arm's index means the same thing on every step.
        prior_a, prior_b: the Beta prior of each arm's mean.
        holdout: the known mean of arm 1, in a one-armed problem.
        items: if not 0, every arm's n-th label rates the same one of this many items.
        drift_rate: where means change, the share of its past that one forgets on each step. They
            then vary about `baseline`, real ones with the deviation `weight_bound`.

    For the linear policies:

        context_bound: B, the largest length of a context.
        weight_bound: W, the largest length of the true weights.
        baseline: mean reward of random play, which they subtract.

    For the classifiers:

        reveals: what a label tells: the played arm's "reward", or the "class", and with it every
            arm's reward.
        payoffs: `[classes, arms]`, the reward of each answer.
        codes: `[arms, width]`, where an arm's context is its code ⊗ features that all arms share.

    The engine fills in:

        labels: how labels behave, if not as in the paper.
        key: a random key of the trial's own, for `init` only.

    >>> Problem(arms=3, dim=5, rewards="real", noise_var=0.1).arms
    3
    """

    arms: int = static()
    dim: int = static(0)
    rewards: Literal["binary", "unit", "real"] = "binary"
    fixed_arms: bool = True
    noise_var: float = 0.25
    context_bound: float = 1.0
    weight_bound: float = 1.0
    baseline: float = 0.0
    prior_a: float = 1.0
    prior_b: float = 1.0
    holdout: float | None = None
    drift_rate: float | None = None
    reveals: Literal["reward", "class"] = "reward"
    payoffs: np.ndarray | Array | None = None
    codes: np.ndarray | Array | None = None
    items: int = static(0)
    labels: Labels | None = None
    key: Array | None = None

    @property
    def label_model(self) -> Labels:
        """`labels`, or the paper's where there are none."""
        return self.labels or Labels()

    @property
    def shape_of_item_counts(self) -> tuple[int, ...]:
        """A judge is of use only if it does not use up the items of the other sources."""
        labels = self.label_model
        return (len(labels.resolved), self.arms) if labels.is_biased else (self.arms,)

    def class_of(self, rewards: Array) -> Array:
        """The class whose row of `payoffs` is these `[arms]` rewards."""
        return class_of(jnp.asarray(self.payoffs, float), rewards)


def check_labels(problem: Problem) -> None:
    with naming("labels"):
        problem.label_model.check(problem.arms, problem.rewards, problem.reveals)


class Obs(Component):
    """What a policy sees on one step of one trial.

    Attributes:
        t: the step, from 1 (int32).
        horizon: the last step, as the policy is told it (int32).
        cost: the price of a label.
        contexts: `[arms, dim]`; `[arms, 0]` without contexts.
        priority: `[arms]`, a permutation drawn once per trial that decides ties.
        problem: as passed to `init`.
        outstanding_by_source: `[sources, arms]` labels paid for and not yet due (int32). None
            where `problem.labels` is.
        orders_left: under `rounds`, the orders not yet sent, the open one included (int32).
        order_size: under `rounds`, the labels in the open order (int32).

    >>> obs = Obs(t=jnp.int32(1), horizon=jnp.int32(10), cost=jnp.float32(1),
    ...           contexts=jnp.zeros((3, 0)), priority=jnp.array([0, 2, 1]),
    ...           problem=Problem(arms=3))
    >>> int(obs.argmax(jnp.array([0.7, 0.7, 0.1]))), float(obs.remaining), obs.outstanding.tolist()
    (1, 9.0, [0, 0, 0])
    """

    t: Array
    horizon: Array
    cost: Array
    contexts: Array
    priority: Array
    problem: Problem
    outstanding_by_source: Array | None = None
    orders_left: Array | None = None
    order_size: Array | None = None

    @property
    def remaining(self) -> Array:
        """T − t, the number of steps after this one, as a float."""
        return (self.horizon - self.t).astype(float)

    @property
    def outstanding(self) -> Array:
        """`[arms]`, the labels that are paid for and still on their way (int32)."""
        if self.outstanding_by_source is None:
            return jnp.zeros(self.problem.arms, jnp.int32)
        return jnp.sum(self.outstanding_by_source, axis=0, dtype=jnp.int32)

    def argmax(self, scores: Array) -> Array:
        """The arm with the highest of `[arms]` scores. Ties go to the highest priority.

        If a score is NaN it is −1, which a sweep refuses to play.
        """
        scores = lax.stop_gradient(scores.astype(float))
        priority = self.priority.astype(jnp.int32)
        return jnp.where(jnp.isnan(scores).any(), NO_ARM, _argmax_with_priority(scores, priority))


def _argmax_with_priority(scores: Array, priority: Array) -> Array:
    """Each key packs an arm's priority above its index, so that one comparison settles a tie."""
    bits = (len(scores) - 1).bit_length()
    keys = (priority << bits) | jnp.arange(len(scores), dtype=jnp.int32)
    if len(scores) <= _MAX_ARMS_IN_ONE_PASS:
        _, key = functools.reduce(_better, zip(scores, keys, strict=True))
    else:  # two passes take half the comparisons
        top = lax.reduce(
            scores, jnp.array(-jnp.inf, float), lambda a, b: lax.select(b > a, b, a), (0,)
        )
        key = jnp.max(jnp.where(scores == top, keys, 0))
    return jnp.asarray(key & ((1 << bits) - 1))


def _better(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    wins = (right[0] > left[0]) | ((right[0] == left[0]) & (right[1] > left[1]))
    return lax.select(wins, right[0], left[0]), lax.select(wins, right[1], left[1])
