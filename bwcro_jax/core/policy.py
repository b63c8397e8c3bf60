"""What a policy is told, and what it must provide."""

from collections.abc import Callable, Iterator
from typing import Generic, Literal, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from bwcro_jax.core.component import Component, static
from bwcro_jax.errors import InputError

State = TypeVar("State")
# Each call goes once through a data set, in batches of `[n, dim]` contexts and `[n]` rewards.
Examples = Callable[[], Iterator[tuple[np.ndarray, np.ndarray]]]

_MOST_ARMS_IN_ONE_PASS = 8
_ARM_BITS = 14  # holds limits.MAX_ARMS


class Problem(Component):
    """What an environment discloses about itself before the first step.

    Attributes:
        arms: number of arms, k.
        dim: length d of each arm's context; 0 without contexts.
        rewards: "binary" (0 or 1), "unit" (within [0, 1]) or "real".
        fixed_arms: whether an arm's index means the same thing on every step.
        noise_var: variance of a reward about its mean, or a bound on it.
        context_bound: B, the largest length of a context.
        weight_bound: W, the largest length of the true weights.
        baseline: mean reward of random play, which linear policies subtract.
        prior_a, prior_b: the Beta prior of each arm's mean.
        holdout: the known mean of arm 1, in a one-armed problem.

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


class Obs(Component):
    """What a policy sees on one step of one trial.

    Attributes:
        t: the step, from 1 (int32).
        horizon: the last step, as the policy is told it (int32).
        cost: the price of a label.
        contexts: `[arms, dim]`; `[arms, 0]` without contexts.
        priority: `[arms]`, a permutation drawn once per trial that decides ties.
        problem: as passed to `init`.

    >>> obs = Obs(t=jnp.int32(1), horizon=jnp.int32(10), cost=jnp.float32(1),
    ...           contexts=jnp.zeros((3, 0)), priority=jnp.array([0, 2, 1]),
    ...           problem=Problem(arms=3))
    >>> int(obs.argmax(jnp.array([0.7, 0.7, 0.1]))), float(obs.remaining)
    (1, 9.0)
    """

    t: Array
    horizon: Array
    cost: Array
    contexts: Array
    priority: Array
    problem: Problem

    @property
    def remaining(self) -> Array:
        """T − t, the number of steps after this one, as a float."""
        return (self.horizon - self.t).astype(float)

    def argmax(self, scores: Array) -> Array:
        """The arm with the highest of `[arms]` scores. Ties go to the highest priority."""
        arms = jnp.arange(scores.shape[0], dtype=jnp.int32)
        tickets = (self.priority.astype(jnp.int32) << _ARM_BITS) | arms
        scores, lowest = scores.astype(float), jnp.array(-jnp.inf, float)
        if len(scores) <= _MOST_ARMS_IN_ONE_PASS:
            _, ticket = lax.reduce((scores, tickets), (lowest, jnp.int32(0)), _better, (0,))
        else:  # two passes take half the comparisons
            top = lax.reduce(scores, lowest, lambda a, b: lax.select(b > a, b, a), (0,))
            ticket = jnp.max(jnp.where(scores == top, tickets, 0))
        return jnp.asarray(ticket & ((1 << _ARM_BITS) - 1))


def _better(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    wins = (right[0] > left[0]) | ((right[0] == left[0]) & (right[1] > left[1]))
    return lax.select(wins, right[0], left[0]), lax.select(wins, right[1], left[1])


class Policy(Component, Generic[State]):
    """A rule for one trial. Subclass it, declare parameters as fields, and define three methods.

    `init`, `step` and `update` must be pure JAX functions. The rest are optional.

    >>> import bwcro_jax as bw
    >>> class AlwaysPlay(bw.Policy):
    ...     arm: int = 0
    ...     def init(self, problem): return ()
    ...     def step(self, state, key, obs): return state, self.arm, False
    ...     def update(self, state, action, reward): return state
    >>> results = bw.run(env=bw.envs.Bernoulli(means=[0.25, 0.75]), policies=AlwaysPlay(),
    ...                  horizon=100, cost=1, trials=2)
    >>> float(results.regret.mean())
    50.0
    """

    def init(self, problem: Problem) -> State:
        """The state before the first step: any pytree of arrays."""
        raise NotImplementedError(f"{type(self).__name__} must define init")

    def step(self, state: State, key: Array, obs: Obs) -> tuple[State, ArrayLike, ArrayLike]:
        """Return the new state, the arm to play and whether to pay for its reward.

        `key` is fresh on every step, and costs nothing if it is not used.
        """
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def update(self, state: State, action: Array, reward: Array) -> State:
        """Learn from a reward. The result is kept only on steps that paid for it."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def check(self, problem: Problem) -> None:
        """Raise `InputError` if the policy does not fit the problem. Runs on the host."""

    def prepare(self, problem: Problem, cost: float, horizon: int) -> "Policy[State]":
        """Return the policy to simulate, with any table that it solves for on the host.

        A policy that overrides this runs each grid cell as a batch of its own.
        """
        return self

    def study(self, examples: Examples) -> "Policy[State]":
        """Return the policy to simulate, fitted to the whole data set. For yardsticks only."""
        return self

    def committed(self, state: State, obs: Obs) -> ArrayLike:
        """Whether, if this step buys no label, its action is repeated up to `commitment_ends`.

        The engine finishes committed trials without stepping them.
        """
        return False

    def commitment_ends(self, obs: Obs) -> Array:
        """The last step that a commitment made on this step covers."""
        return obs.horizon

    def greedy(self, state: State, obs: Obs) -> Array:
        """The arm with the best estimate, for wrappers that stop exploring."""
        raise InputError(f"{type(self).__name__} defines no `greedy` method")

    def regret_constant(self, obs: Obs, printed: bool) -> Array:
        """K in the bound K√n on the regret of n labelled steps, for Fixed-N."""
        raise InputError(f"{type(self).__name__} supplies no regret constant: set K")

    @property
    def steady(self) -> bool:
        """Whether the action changes only when a label arrives or the horizon grows."""
        return False

    @property
    def greedy_when_unlabelled(self) -> bool:
        """Whether a wrapper that withholds the label should play `greedy`."""
        return False
