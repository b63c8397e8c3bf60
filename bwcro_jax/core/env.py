"""What an environment must provide."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core.component import Component, overrides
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
        rater: whose rating is wanted, as a position in `Env.raters`. 0 is the truth.

    >>> import jax
    >>> Pull(action=0, mean=0.5, noise=0.3, key=jax.random.key(0)).item is None
    True
    """

    action: Array
    mean: Array
    noise: Array
    key: Array
    item: Array | None = None
    rater: Array | int = 0


class Env(Component):
    """A simulated problem, written for one trial. Define `problem` and `round`.

    Every other member has a default, and serves one feature:

        init, draws, move: a world that is drawn for each trial or step, or that actions change.
        reward, pay, raters: rewards that are not Bernoulli, and sources' own ratings.
        check, load, report, arm_names, examples: checks and data sets, on the host.
        knows_means, counts, exhausted, redraws: replaying a log by rejection sampling.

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

    def round(self, instance: Any, t: Array, noise: Array) -> Round:
        """Step `t` of the trial `instance`, from `[draws]` uniforms in (0, 1)."""
        raise NotImplementedError(f"{type(self).__name__} must define round")

    # A world that is drawn, or that changes.

    def init(self, key: Array, cost: Array, horizon: Array) -> Any:
        """Draw one trial's `instance`, such as its true weights: any pytree."""
        return ()

    @property
    def draws(self) -> int:
        """How many uniform random numbers `round` takes on each step."""
        return 0

    def move(self, instance: Any, key: Array, t: Array, action: Array) -> Any:
        """The instance after a round in which `action` was played. By default it stays fixed."""
        return instance

    # Rewards.

    def reward(self, mean: Array, noise: Array) -> Array:
        """Draw a reward with this mean from one uniform in (0, 1). Bernoulli by default."""
        return (noise < mean).astype(float)

    def pay(self, instance: Any, pull: Pull) -> Array:
        """Define this in place of `reward` if the draw depends on the arm, or needs a key."""
        return self.reward(pull.mean, pull.noise)

    @property
    def raters(self) -> Sequence[str]:
        """The names of the sources whose ratings `pay` has, if several. The first is the truth."""
        return ()

    # Checks and data sets, on the host.

    def check(self, cost: float, horizon: int) -> None:
        """Raise `InputError` if the parameters do not fit together."""

    def load(self) -> "Env":
        """Return the environment to simulate, with any file read into array fields."""
        return self

    def report(self) -> dict[str, Any]:
        """JSON-ready facts about the loaded data, kept in the result's `data` attribute.

        A "sha256" entry, from source name to digest, identifies the data when a sweep resumes.
        """
        return {}

    @property
    def arm_names(self) -> Sequence[str] | None:
        """A name for each arm, which a result keeps as `arm_name`."""
        return None

    def examples(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The whole data set, in batches of `[n, dim]` contexts and their `[n]` rewards."""
        raise InputError("it is fitted to a data set, and this environment is not built from one")

    # Replay by rejection sampling, as in `LoggedEnv`.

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


def reads_data(env: Env) -> bool:
    return overrides(env, Env.load)


def rejects_rounds(env: Env) -> bool:
    return overrides(env, Env.counts)


class Event(NamedTuple):
    """One line of a log: `[arms, dim]` contexts, the arm that was shown, and its reward."""

    contexts: Array | None
    action: Array
    reward: Array


class Cursor(NamedTuple):
    """Where a trial began in a log, and how many events it has read."""

    start: Array
    read: Array


class LoggedEnv(Env):
    """Replays a log of uniformly random actions. Define `problem`, `events` and `event`.

    An event counts as a step if the policy picks its action.
    """

    @property
    def events(self) -> int:
        """The number of events in the log."""
        raise NotImplementedError

    def event(self, index: Array) -> Event:
        """The event at a position in the log."""
        raise NotImplementedError

    def position(self, cursor: Cursor) -> Array:
        """The index of the event that a trial has reached."""
        position = cursor.start + cursor.read
        return jnp.where(position < self.events, position, position - self.events)

    def init(self, key: Array, cost: Array, horizon: Array) -> Cursor:
        return Cursor(jax.random.randint(key, (), 0, self.events, jnp.int32), jnp.int32(0))

    def round(self, instance: Cursor, t: Array, noise: Array) -> Round:
        # Only the logged arm can count, so its reward stands for every arm's.
        event = self.event(self.position(instance))
        return Round(jnp.full(self.problem().arms, event.reward, float), event.contexts)

    def reward(self, mean: Array, noise: Array) -> Array:
        return mean

    def move(self, instance: Cursor, key: Array, t: Array, action: Array) -> Cursor:
        return instance._replace(read=instance.read + 1)

    @property
    def knows_means(self) -> bool:
        return False

    def counts(self, instance: Cursor, key: Array, action: Array) -> Array:
        return action == self.event(self.position(instance)).action

    def exhausted(self, instance: Cursor) -> Array:
        return instance.read >= self.events
