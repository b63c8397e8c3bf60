"""Replay as an environment: a logged event counts as a step if the policy picks its action."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Env, Round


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
    """A log of uniformly random actions. Define `problem`, `events` and `event`."""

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
