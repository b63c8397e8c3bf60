"""What a policy must provide."""

from collections.abc import Mapping
from typing import Generic

from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core.component import Component
from bwcro_jax.core.hooks import Committing, Preparing, State, Wrappable
from bwcro_jax.core.labels import Feedback
from bwcro_jax.core.problem import Obs, Problem

__all__ = ["Obs", "Policy", "Problem", "State"]

# Each method, and those that are written for one version of it.
_DEPENDENTS = {"step": ("committed", "steady"), "update": ("learn",)}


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
        return self.update(state, feedback.action, feedback.reward)

    def metrics(self, state: State) -> Mapping[str, ArrayLike]:
        """Numbers or arrays, by name, that become per-trial variables of the result."""
        return {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = [owner for owner in cls.__mro__ if owner not in Policy.__mro__]
        for method, dependents in _DEPENDENTS.items():
            versions = [position for position, owner in enumerate(own) if method in vars(owner)]
            for name in dependents if len(versions) > 1 else ():
                if not any(name in vars(owner) for owner in own[: versions[1]]):
                    setattr(cls, name, getattr(Policy, name))
