"""What a policy must provide."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core.component import Component, overrides, with_fields
from bwcro_jax.core.labels import Feedback
from bwcro_jax.core.problem import Obs, Problem
from bwcro_jax.errors import InputError

State = TypeVar("State")
# Each call goes once through a data set, in batches of `[n, dim]` contexts and `[n]` rewards.
Examples = Callable[[], Iterator[tuple[np.ndarray, np.ndarray]]]


class Policy(Component, Generic[State]):
    """A rule for one trial. Subclass it, declare parameters as fields, and define three methods.

    `init`, `step` and `update` must be pure JAX functions. Every other member has a default, and
    serves one feature:

        learn: labels that arrive late, or from several sources.
        check, metrics: refusing a problem, and recording more than regret.
        committed, commitment_ends, reopenings: letting a sweep skip steps.
        greedy, greedy_when_unlabelled, steady, regret_constant: being a wrapper's `base`.
        prepare, study: solving or fitting on the host, before the first step.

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

        `key` is fresh on every step, and costs nothing if it is not used. Where labels have
        several sources, the third value may be an integer: 0 for none, or i for the i-th.
        """
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def update(self, state: State, action: Array, reward: Array) -> State:
        """Learn from a reward. It is called once for each label that arrives."""
        raise NotImplementedError(f"{type(self).__name__} must define update or learn")

    # Late labels and sources.

    # `learn` calls `update` on a copy that holds the whole label here. So a built-in `update` has
    # its source, item and context, even when it is reached through a subclass's.
    _feedback: ClassVar[Feedback | None] = None

    def learn(self, state: State, feedback: Feedback) -> State:
        """Define this in place of `update` to be told a label's context, source and age too."""
        # A `step` and an `update` of the user's share a state that only they understand.
        own_state = overrides_below_learn(self, "step") and overrides_below_learn(self, "update")
        if not own_state or type(self).learn is not Policy.learn:
            state = self._restore_context(state, feedback)
        return with_fields(self, _feedback=feedback).update(state, feedback.action, feedback.reward)

    def _restore_context(self, state: State, feedback: Feedback) -> State:
        """Put the label's context where `step` keeps the last one, for `update` to read."""
        return state

    def _feedback_with(self, action: Array, reward: Array) -> Feedback:
        """The label that is being learnt, with the action and reward that `update` was given."""
        if self._feedback is None:
            raise InputError(f"{type(self).__name__} needs a label's context: call its `learn`")
        return self._feedback._replace(action=action, reward=reward)

    # Checks and metrics.

    def check(self, problem: Problem) -> None:
        """Raise `InputError` if the policy does not fit the problem. Runs on the host."""

    def metrics(self, state: State) -> Mapping[str, ArrayLike]:
        """Numbers or arrays, by name, that become per-trial variables of the result."""
        return {}

    # Skipping steps.

    def committed(self, state: State, obs: Obs) -> ArrayLike:
        """Whether, if this step buys no label, its action is repeated up to `commitment_ends`.

        The engine asks only when no label is outstanding.
        """
        return False

    def commitment_ends(self, obs: Obs) -> Array:
        """The last step that a commitment made on this step covers."""
        return obs.horizon

    @property
    def reopenings(self) -> Sequence[int]:
        """The rising steps at which commitments end early. Multiples of 32 lose the least time."""
        return ()

    def __init_subclass__(cls) -> None:
        """`committed` and `steady` describe one `step`, so a class that replaces it loses them."""
        super().__init_subclass__()
        own = [owner for owner in cls.__mro__ if owner not in Policy.__mro__]
        steps = [position for position, owner in enumerate(own) if "step" in vars(owner)]
        for name in ("committed", "steady") if len(steps) > 1 else ():
            if not any(name in vars(owner) for owner in own[: steps[1]]):
                setattr(cls, name, getattr(Policy, name))

    # What a wrapper, such as Fixed-N, may ask of its base.

    def greedy(self, state: State, obs: Obs) -> Array:
        """The arm with the best estimate, for wrappers that stop exploring."""
        raise InputError(f"{type(self).__name__} defines no `greedy` method")

    @property
    def greedy_when_unlabelled(self) -> bool:
        """Whether a wrapper that withholds the label should play `greedy`."""
        return False

    @property
    def steady(self) -> bool:
        """Whether the action changes only when a label arrives or the horizon grows.

        A wrapper that withholds every further label can then commit.
        """
        return False

    def regret_constant(self, obs: Obs, printed: bool) -> Array:
        """K in the bound K√n on the regret of n labelled steps, for Fixed-N."""
        raise InputError(f"{type(self).__name__} supplies no regret constant: set K")

    # Work on the host, before anything compiles.

    def prepare(self, problem: Problem, cost: float, horizon: int) -> "Policy[Any]":
        """Return the policy to simulate, with any table that it solves for.

        A policy that overrides this runs each grid cell as a batch of its own.
        """
        return self

    def study(self, examples: Examples) -> "Policy[Any]":
        """Return the policy to simulate, fitted to the whole data set. For oracles only."""
        return self


def is_solved_per_cell(policy: Policy[Any]) -> bool:
    """Whether it, or a policy inside it, is solved for one cost and one horizon."""
    return overrides(policy, Policy.prepare)


def is_fitted_to_data(policy: Policy[Any]) -> bool:
    return overrides(policy, Policy.study)


def defining_class(policy: Policy[Any], method: str) -> type:
    return next(owner for owner in type(policy).__mro__ if method in vars(owner))


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("bwcro_jax.")


def overrides_below_learn(policy: Policy[Any], method: str) -> bool:
    """Whether a method is a user's, in a subclass of the class that defines `learn`."""
    owner, mro = defining_class(policy, method), type(policy).__mro__
    return not is_built_in(owner) and mro.index(owner) < mro.index(defining_class(policy, "learn"))
