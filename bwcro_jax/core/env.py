"""What an environment must provide."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from bwcro_jax.core.component import Component
from bwcro_jax.core.policy import Problem
from bwcro_jax.errors import InputError


class Round(NamedTuple):
    """One step of an environment: `[arms]` expected rewards and `[arms, dim]` contexts, if any.

    >>> import jax.numpy as jnp
    >>> Round(means=jnp.array([0.4, 0.6])).contexts is None
    True
    """

    means: Array
    contexts: Array | None = None


class Env(Component):
    """A simulated problem, written for one trial. Define `problem` and `round`.

    >>> import jax.numpy as jnp, bwcro_jax as bw
    >>> class Switching(bw.Env):
    ...     at: int = 50
    ...     def problem(self): return bw.Problem(arms=2)
    ...     def round(self, instance, t, noise):
    ...         return bw.Round(jnp.where(t <= self.at, jnp.array([1., 0.]), jnp.array([0., 1.])))
    >>> results = bw.run(env=Switching(), policies=bw.policies.UCB(), horizon=100, cost=0, trials=2)
    >>> int(results.labels.max())
    100
    """

    def problem(self) -> Problem:
        """What policies are told. Called on the host and under `jit`."""
        raise NotImplementedError(f"{type(self).__name__} must define problem")

    def load(self) -> "Env":
        """Return the environment to simulate, with any file read into array fields."""
        return self

    def check(self, cost: float, horizon: int) -> None:
        """Raise `InputError` if the parameters do not fit together. Runs on the host."""

    def report(self) -> dict[str, Any]:
        """JSON-ready facts about the loaded data, kept in the result's `data` attribute.

        A "sha256" entry, from source name to digest, identifies the data when a sweep resumes.
        """
        return {}

    def examples(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The whole data set, in batches of `[n, dim]` contexts and their `[n]` rewards."""
        raise InputError("it is fitted to a data set, and this environment is not built from one")

    @property
    def draws(self) -> int:
        """How many uniform random numbers `round` takes on each step."""
        return 0

    def init(self, key: Array, cost: Array, horizon: Array) -> Any:
        """Draw what stays fixed through one trial, such as its true weights: any pytree."""
        return ()

    def round(self, instance: Any, t: Array, noise: Array) -> Round:
        """Step `t` of the trial `instance`, from `[draws]` uniforms in (0, 1)."""
        raise NotImplementedError(f"{type(self).__name__} must define round")

    def reward(self, mean: Array, noise: Array) -> Array:
        """Draw a reward with this mean from one uniform in (0, 1). Bernoulli by default."""
        return (noise < mean).astype(float)


class Event(NamedTuple):
    """One line of a log: `[arms, dim]` contexts, the arm that was shown, and its reward."""

    contexts: Array | None
    action: Array
    reward: Array


class LoggedEnv(Env):
    """A log of uniformly random actions, which the engine replays by rejection sampling."""

    @property
    def events(self) -> int:
        """The number of events in the log."""
        raise NotImplementedError

    def event(self, index: Array) -> Event:
        """The event at a position in the log."""
        raise NotImplementedError
