"""What an environment must provide."""

import importlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core.component import Component
from bwcro_jax.core.problem import Problem
from bwcro_jax.errors import InputError


class Round(NamedTuple):
    """One step of an environment: `[arms]` expected rewards and `[arms, dim]` contexts, if any.

    >>> import jax.numpy as jnp
    >>> Round(means=jnp.array([0.4, 0.6])).contexts is None
    True
    """

    means: Array
    contexts: Array | None = None


class Pull(NamedTuple):
    """An arm that is being played, and the randomness that decides its reward.

    Attributes:
        action: the arm (int32).
        mean: its expected reward on this step.
        noise: one uniform in (0, 1).
        key: a random key, for a reward that needs more than one uniform.
        item: how many labels of this arm were bought before, if `Problem.items` is set.

    >>> import jax
    >>> Pull(action=0, mean=0.5, noise=0.3, key=jax.random.key(0)).item is None
    True
    """

    action: Array
    mean: Array
    noise: Array
    key: Array
    item: Array | None = None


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

    @property
    def arm_names(self) -> Sequence[str] | None:
        """A name for each arm, which a result keeps as `arm_name`. Read on the host."""
        return None

    def examples(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The whole data set, in batches of `[n, dim]` contexts and their `[n]` rewards."""
        raise InputError("it is fitted to a data set, and this environment is not built from one")

    @property
    def draws(self) -> int:
        """How many uniform random numbers `round` takes on each step."""
        return 0

    def init(self, key: Array, cost: Array, horizon: Array) -> Any:
        """Draw one trial's `instance`, such as its true weights: any pytree."""
        return ()

    def round(self, instance: Any, t: Array, noise: Array) -> Round:
        """Step `t` of the trial `instance`, from `[draws]` uniforms in (0, 1)."""
        raise NotImplementedError(f"{type(self).__name__} must define round")

    def reward(self, mean: Array, noise: Array) -> Array:
        """Draw a reward with this mean from one uniform in (0, 1). Bernoulli by default."""
        return (noise < mean).astype(float)

    def pay(self, instance: Any, pull: Pull) -> Array:
        """Define this in place of `reward` if the draw depends on the arm, or needs a key."""
        return self.reward(pull.mean, pull.noise)

    def move(self, instance: Any, key: Array, t: Array, action: Array) -> Any:
        """The instance after a round in which `action` was played. By default it stays fixed."""
        return instance

    @property
    def knows_means(self) -> bool:
        """Whether `round` gives true means. If not, results hold reward and no regret."""
        return True

    def counts(self, instance: Any, key: Array, action: Array) -> ArrayLike:
        """Whether this round counts as a step. If not, only `move` happens, and t stays."""
        return True

    def exhausted(self, instance: Any) -> ArrayLike:
        """Whether it has no more rounds to offer, which ends the trial. Goes with `counts`."""
        return False

    @property
    def redraws(self) -> bool:
        """Whether the policy gets a fresh key after a round that did not count."""
        return False


if not TYPE_CHECKING:  # which would take any misspelt name for one of these

    def __getattr__(name: str) -> type:
        """Two classes of `envs` that may be imported from here too. A plain import would cycle."""
        if name not in ("Event", "LoggedEnv"):
            raise AttributeError(f"bwcro_jax.core has no attribute {name!r}")
        return getattr(importlib.import_module("bwcro_jax.envs.rejection"), name)
