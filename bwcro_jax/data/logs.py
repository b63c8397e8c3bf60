"""Reads a table of contexts, actions and rewards, and checks the order of a log's events."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, gammaln

from bwcro_jax.data.codes import Coding, arm_codes
from bwcro_jax.data.encoder import Encoder, encode_table
from bwcro_jax.data.files import Report
from bwcro_jax.data.propensities import FALSE_ALARM, check_all_taken, thinning
from bwcro_jax.data.sheets import ColumnKey
from bwcro_jax.data.sources import TableInput
from bwcro_jax.data.tables import Role, as_arms, read_table
from bwcro_jax.errors import InputError
from bwcro_jax.limits import MAX_MAGNITUDE

_PROPENSITY_NAMES = ("propensity", "propensity_score", "pscore")
_SHUFFLE = "Replay needs the events in their own order, or in a random one: set shuffle = true"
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
        kept: `[events]`, each one's chance of being kept, if the actions were not uniform.
        encoder: what made `rows` from a table's columns, if it had any.
        values: the actions that occur, in the types that they were given in.
    """

    rows: np.ndarray
    codes: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    report: Report
    kept: np.ndarray | None = None
    encoder: Encoder | None = None
    values: Sequence[object] = ()


def read_log(
    given: TableInput,
    action: ColumnKey = "action",
    reward: ColumnKey = "reward",
    propensity: ColumnKey | None = None,
    *,
    components: int | None = None,
    coding: Coding = "contrast",
    max_events: int | None = None,
    listed: Sequence[str | int] = (),
    min_propensity: float | None = None,
) -> TableLog:
    """Every column but the action, the reward and the propensity is context.

    `listed` names the arms in order. By default they are the actions that occur.
    """
    roles = {
        "action_column": Role(action),
        "reward_column": Role(reward, numeric=True),
        "propensity_column": Role(propensity, numeric=True, optional=_PROPENSITY_NAMES),
    }
    table = read_table(given, roles, max_events)
    actions, names = as_arms(table.roles["action_column"], "action_column")
    if listed:
        actions, names = _as_listed(actions, names, tuple(map(str, listed)))
    kept, facts = thinning(table.roles.get("propensity_column"), actions, names, min_propensity)
    rewards = table.roles["reward_column"].values
    if np.abs(rewards).max() > MAX_MAGNITUDE:
        raise InputError(
            f"reward_column: values beyond ±{MAX_MAGNITUDE:g} are too large; rescale them"
        )
    (rows, codes), encoder = no_contexts(len(actions), len(names)), None
    if table.features:
        rows, encoder = encode_table(table, components)
        codes = arm_codes(len(names), coding, rows.shape[1])
    report = {"events": len(actions), "actions": list(names), "skipped": {}} | facts | table.report
    values = table.values["action_column"]
    return TableLog(rows, codes, actions, rewards.astype(np.float32), report, kept, encoder, values)


def _as_listed(
    actions: np.ndarray, names: tuple[str, ...], listed: tuple[str, ...]
) -> tuple[np.ndarray, tuple[str, ...]]:
    places, logged = {name: place for place, name in enumerate(listed)}, set(names)
    if len(places) < len(listed):
        raise InputError("actions names an action twice")
    for name in sorted(logged - places.keys())[:1]:
        raise InputError(f"the log takes the action {name!r}, which actions lacks")
    check_all_taken(listed, [name in logged for name in listed])
    return np.array([places[name] for name in names], actions.dtype)[actions], listed


def no_contexts(events: int, arms: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((events, 0), np.float32), np.zeros((arms, 0), np.float32)


def in_replay_order(log: TableLog, shuffle: bool) -> TableLog:
    """The log in one fixed random order, or as it stands if it was not sorted or grouped."""
    # NumPy keeps this generator's stream the same from release to release.
    random, events = np.random.RandomState(0), len(log.actions)
    if shuffle:
        order = random.permutation(events)
        return log._replace(
            rows=log.rows[order],
            actions=log.actions[order],
            rewards=log.rewards[order],
            kept=None if log.kept is None else log.kept[order],
        )
    # A logging policy may favour one action for long stretches, but not once it is thinned.
    _check_runs(log.actions if log.kept is None else log.actions[random.rand(events) < log.kept])
    for name, values in (("reward", log.rewards), ("propensity", log.kept)):
        if values is not None and _is_sorted(values):
            raise InputError(f"the log is sorted by {name}. {_SHUFFLE}")
    return log


def _check_runs(actions: np.ndarray) -> None:
    changes = int(np.sum(actions[1:] != actions[:-1]))
    chance = 1 - float(np.sum(np.square(np.bincount(actions) / len(actions))))
    expected = chance * (len(actions) - 1)
    if changes < expected / _LONG_RUNS and bdtr(changes, len(actions) - 1, chance) < FALSE_ALARM:
        raise InputError(
            f"the log is sorted or grouped by action: the action changes {changes:,} times, "
            f"where chance gives {expected:,.0f}. {_SHUFFLE}"
        )


def _is_sorted(values: np.ndarray) -> bool:
    """Whether they only rise or only fall, and not by chance."""
    if not (np.all(values[1:] >= values[:-1]) or np.all(values[1:] <= values[:-1])):
        return False
    counts = np.unique(values, return_counts=True)[1]
    log_chance = np.log(2) + gammaln(counts + 1).sum() - gammaln(len(values) + 1)
    return bool(log_chance < np.log(FALSE_ALARM))
