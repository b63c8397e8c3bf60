"""Reads a table of contexts, actions and rewards, and checks that its actions were uniform."""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, chdtrc, gammaln

from bwcro_jax.data.codes import Coding, arm_codes
from bwcro_jax.data.columns import Column
from bwcro_jax.data.encoder import encode_table
from bwcro_jax.data.files import Report
from bwcro_jax.data.sheets import ColumnKey
from bwcro_jax.data.sources import TableInput
from bwcro_jax.data.tables import Role, as_arms, read_table
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_MAGNITUDE

_PROPENSITY_NAMES = ("propensity", "propensity_score", "pscore")
_NOT_UNIFORM = "Replay is unbiased only on a log of uniformly random actions"
# A propensity may be rounded to two digits, such as 0.17 for 1/6.
_ROUNDING = 1.05
# The chance that a uniform log is refused by one of the tests.
_FALSE_ALARM = 1e-9
# Real logs repeat an action more often than chance, so only runs this many times as long count.
_LONG_RUNS = 4


class TableLog(NamedTuple):
    """A log with fixed arms. Arm a's context on event e is kron(`codes[a]`, `rows[e]`).

    Attributes:
        rows: `[events, components]`, with no columns if the log has no contexts.
        codes: `[arms, width]`.
        actions: `[events]` arm indices.
        rewards: `[events]`.
        report: what was read, with each arm's name under "actions".
    """

    rows: np.ndarray
    codes: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    report: Report


def read_log(
    given: TableInput,
    action: ColumnKey = "action",
    reward: ColumnKey = "reward",
    propensity: ColumnKey | None = None,
    *,
    components: int | None = None,
    coding: Coding = "contrast",
    max_events: int | None = None,
) -> TableLog:
    """Every column but the action, the reward and the propensity is context."""
    roles = {
        "action_column": Role(action),
        "reward_column": Role(reward, numeric=True),
        "propensity_column": Role(propensity, numeric=True, optional=_PROPENSITY_NAMES),
    }
    table = read_table(given, roles, max_events)
    actions, names = as_arms(table.roles["action_column"], "action_column")
    if "propensity_column" in table.roles:
        check_propensities(table.roles["propensity_column"], len(names))
    check_counts(actions, names)
    rewards = table.roles["reward_column"].values
    if np.abs(rewards).max() > MAX_MAGNITUDE:
        raise InputError(
            f"reward_column: values beyond ±{MAX_MAGNITUDE:g} are too large; rescale them"
        )
    rows, codes = no_contexts(len(actions), len(names))
    if table.features:
        rows, _ = encode_table(table, components)
        codes = arm_codes(len(names), coding, rows.shape[1])
    report = {"events": len(actions), "actions": list(names), "skipped": {}} | table.report
    return TableLog(rows, codes, actions, rewards.astype(np.float32), report)


def no_contexts(events: int, arms: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((events, 0), np.float32), np.zeros((arms, 0), np.float32)


def check_propensities(column: Column, arms: int) -> None:
    """All must be the same. They may be below 1/arms, since a log can miss some actions."""
    low, high = column.values.min(), column.values.max()
    if high - low > 1e-3 * abs(high):
        raise InputError(
            f"the propensities in column {column.name!r} are not uniform: they range from "
            f"{low:g} to {high:g}. {_NOT_UNIFORM}"
        )
    if not 0 < high <= _ROUNDING / arms:
        raise InputError(
            f"the propensity in column {column.name!r} is {high:g}, but a uniform choice among "
            f"{arms} actions has {1 / arms:g}. {_NOT_UNIFORM}"
        )


def check_counts(actions: np.ndarray, names: tuple[str, ...]) -> None:
    """Pearson's test that every action is equally frequent."""
    counts = np.bincount(actions, minlength=len(names))
    statistic = np.sum(np.square(counts - counts.mean())) / counts.mean()
    if chdtrc(len(names) - 1, statistic) < _FALSE_ALARM:
        raise InputError(
            f"the logged actions are not uniform: {names[counts.argmax()]!r} occurs "
            f"{counts.max():,} times and {names[counts.argmin()]!r} {counts.min():,}. "
            + _NOT_UNIFORM
        )


def in_replay_order(log: TableLog, shuffle: bool) -> TableLog:
    """The log in one fixed random order, or as it stands if it was not sorted or grouped."""
    actions, rewards, events = log.actions, log.rewards, len(log.actions)
    if shuffle:
        # NumPy keeps this generator's stream the same from release to release.
        order = np.random.RandomState(0).permutation(events)
        return log._replace(rows=log.rows[order], actions=actions[order], rewards=rewards[order])
    fix = "Replay needs the events in their own order, or in a random one: set shuffle = true"
    changes = int(np.sum(actions[1:] != actions[:-1]))
    chance = 1 - float(np.sum(np.square(np.bincount(actions) / events)))
    expected = chance * (events - 1)
    if changes < expected / _LONG_RUNS and bdtr(changes, events - 1, chance) < _FALSE_ALARM:
        raise InputError(
            f"the log is sorted or grouped by action: the action changes {changes:,} times, "
            f"where chance gives {expected:,.0f}. {fix}"
        )
    if np.all(rewards[1:] >= rewards[:-1]) or np.all(rewards[1:] <= rewards[:-1]):
        counts = np.unique(rewards, return_counts=True)[1]
        log_chance = np.log(2) + gammaln(counts + 1).sum() - gammaln(events + 1)
        if log_chance < np.log(_FALSE_ALARM):
            raise InputError(f"the log is sorted by reward. {fix}")
    return log
