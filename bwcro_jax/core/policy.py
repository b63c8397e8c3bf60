"""What a policy must provide."""

from collections.abc import Mapping
from typing import ClassVar, Generic

from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core.component import Component, with_fields
from bwcro_jax.core.hooks import Committing, Preparing, State, Wrappable
from bwcro_jax.core.labels import Feedback
from bwcro_jax.core.problem import Obs, Problem
from bwcro_jax.errors import InputError

__all__ = ["Obs", "Policy", "Problem", "State"]


class Policy(Component, Preparing, Committing[State], Wrappable[State], Generic[State]):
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

    # `learn` calls `update` on a copy that holds the whole label here. So a built-in `update` has
    # its source, item and context, even when it is reached through a subclass's.
    _held_feedback: ClassVar[Feedback | None] = None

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

    def learn(self, state: State, feedback: Feedback) -> State:
        """Define this in place of `update` to be told a label's context, source and age too."""
        # A `step` and an `update` of the user's share a state that only they understand.
        own_state = is_newer(self, "step") and is_newer(self, "update")
        if not own_state or type(self).learn is not Policy.learn:
            state = self._as_if_just_paid(state, feedback)
        told = with_fields(self, _held_feedback=feedback)
        return told.update(state, feedback.action, feedback.reward)

    def _as_if_just_paid(self, state: State, feedback: Feedback) -> State:
        """The state as if the label were the last step's, for an `update` that reads it so."""
        return state

    def _feedback_with(self, action: Array, reward: Array) -> Feedback:
        """The label that is being learnt, as a subclass's `update` has passed it on."""
        if self._held_feedback is None:
            raise InputError(f"{type(self).__name__} needs a label's context: call its `learn`")
        return self._held_feedback._replace(action=action, reward=reward)

    def metrics(self, state: State) -> Mapping[str, ArrayLike]:
        """Numbers or arrays, by name, that become per-trial variables of the result."""
        return {}

    def __init_subclass__(cls) -> None:
        """Withdraw the promises that were made about another `step`."""
        super().__init_subclass__()
        own = [owner for owner in cls.__mro__ if owner not in Policy.__mro__]
        steps = [position for position, owner in enumerate(own) if "step" in vars(owner)]
        for name in ("committed", "steady") if len(steps) > 1 else ():
            if not any(name in vars(owner) for owner in own[: steps[1]]):
                setattr(cls, name, getattr(Policy, name))


def definers(policy: Policy[State], method: str) -> list[type]:
    """The classes that define a method, from the one whose version is used."""
    return [owner for owner in type(policy).__mro__ if method in vars(owner)]


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("bwcro_jax.")


def is_newer(policy: Policy[State], method: str) -> bool:
    """Whether a method is a user's, from a class that inherits its `learn`."""
    owner, order = definers(policy, method)[0], type(policy).__mro__
    return not is_built_in(owner) and order.index(owner) < order.index(definers(policy, "learn")[0])
