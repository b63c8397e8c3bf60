"""A policy's optional methods, by who calls them. `Policy` has them all, and none is needed."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core.problem import Obs, Problem
from bwcro_jax.errors import InputError

if TYPE_CHECKING:
    from bwcro_jax.core.policy import Policy

State = TypeVar("State")
# Each call goes once through a data set, in batches of `[n, dim]` contexts and `[n]` rewards.
Examples = Callable[[], Iterator[tuple[np.ndarray, np.ndarray]]]


class Preparing:
    """Called on the host, before anything compiles."""

    def check(self, problem: Problem) -> None:
        """Raise `InputError` if the policy does not fit the problem."""

    def prepare(self, problem: Problem, cost: float, horizon: int) -> "Policy[Any]":
        """Return the policy to simulate, with any table that it solves for.

        A policy that overrides this runs each grid cell as a batch of its own.
        """
        return cast("Policy[Any]", self)

    def study(self, examples: Examples) -> "Policy[Any]":
        """Return the policy to simulate, fitted to the whole data set. For yardsticks only."""
        return cast("Policy[Any]", self)


class Committing(Generic[State]):
    """Promises about what `step` will do, which let a sweep finish a trial without stepping it.

    They describe one `step`, so a class that replaces a `step` does not inherit them.
    """

    def committed(self, state: State, obs: Obs) -> ArrayLike:
        """Whether, if this step buys no label, its action is repeated up to `commitment_ends`.

        The engine asks only when no label is outstanding.
        """
        return False

    def commitment_ends(self, obs: Obs) -> Array:
        """The last step that a commitment made on this step covers."""
        return obs.horizon

    @property
    def steady(self) -> bool:
        """Whether the action changes only when a label arrives or the horizon grows.

        A wrapper that withholds every further label can then commit.
        """
        return False


class Wrappable(Generic[State]):
    """What a wrapper, such as Fixed-N, may ask of its base."""

    def greedy(self, state: State, obs: Obs) -> Array:
        """The arm with the best estimate, for wrappers that stop exploring."""
        raise InputError(f"{type(self).__name__} defines no `greedy` method")

    def regret_constant(self, obs: Obs, printed: bool) -> Array:
        """K in the bound K√n on the regret of n labelled steps, for Fixed-N."""
        raise InputError(f"{type(self).__name__} supplies no regret constant: set K")

    @property
    def greedy_when_unlabelled(self) -> bool:
        """Whether a wrapper that withholds the label should play `greedy`."""
        return False
