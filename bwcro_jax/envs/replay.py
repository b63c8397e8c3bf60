"""Replay of a log whose actions were random, uniformly or with known chances."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval

from bwcro_jax.core import InputError, static
from bwcro_jax.data.files import Report
from bwcro_jax.data.logs import TableLog, in_replay_order, read_log
from bwcro_jax.data.obd import read_obd
from bwcro_jax.data.r6a import POOL_SIZE, read_r6a
from bwcro_jax.envs.from_data import DataEnv
from bwcro_jax.envs.logged import FixedArmLog, Log, PoolLog
from bwcro_jax.errors import unknown
from bwcro_jax.limits import MAX_ARMS, MAX_EVENTS

_COMMON = {"path", "format", "encoding", "max_events"}
_TEXT = {"header", "separator", "quote", "decimal", "thousands", "skip_rows"}
_COLUMNS = {"action_column", "reward_column", "propensity_column", "categorical", "drop"}
_OPTIONS = {
    "r6a": _COMMON | {"pool_size"},
    "obd": _COMMON | _TEXT | {"position", "components", "shuffle", "min_propensity"},
    "table": _COMMON
    | _TEXT
    | _COLUMNS
    | {"table", "components", "coding", "shuffle", "merge_spellings", "actions", "min_propensity"},
}


class Replay(DataEnv):
    """A logged event counts as a step when the policy picks the action that was logged.

    `format` is "r6a" (Yahoo; `pool_size`), "obd" (Open Bandit Dataset; `position`) or "table"
    (`action_column`, `reward_column` and any `propensity_column`; other columns are context).
    `path` is a file, a folder, a glob or a list of them, and a DataFrame is given as `table`.
    `max_events` stops reading early, and `shuffle` puts a sorted table or Open Bandit log in a
    random order. If the propensities vary, events are also passed over at random, so that every
    action counts equally often. docs/reference/data.md has the other options.

    >>> log = Replay(table={"action": ["a", "b", "b", "a"], "reward": [0, 1, 1, 1]}).load()
    >>> log.events, log.report()["actions"], log.problem().baseline
    (4, ['a', 'b'], 0.75)
    """

    format: Literal["r6a", "obd", "table"] | None = static(None)
    max_events: Annotated[int, Interval(ge=1, le=MAX_EVENTS)] | None = static(None)
    pool_size: Annotated[int, Interval(ge=2, le=MAX_ARMS)] = static(20)
    position: int | None = static(None)
    action_column: str | int = static("action")
    reward_column: str | int = static("reward")
    propensity_column: str | int | None = static(None)
    shuffle: bool = static(False)
    actions: Sequence[str | int] = static(())
    min_propensity: Annotated[float, Interval(gt=0, le=0.5)] | None = static(None)

    def load(self) -> Log:
        if self.format is None and self.table is None:
            raise InputError('give a path and its format ("r6a", "obd" or "table"), or a table')
        self._refuse_unused_options(self.format or "table")
        given = self.table_input(self.action_column, self.reward_column, self.propensity_column)
        if self.format in (None, "table"):
            log = read_log(
                given,
                self.action_column,
                self.reward_column,
                self.propensity_column,
                components=self.components,
                coding=self.coding,
                max_events=self.max_events,
                listed=self.actions,
                min_propensity=self.min_propensity,
            )
            return FixedArmLog.of(in_replay_order(log, self.shuffle))
        if self.path is None:
            raise InputError(f'format = "{self.format}" needs a path')
        if self.format == "obd":
            log = read_obd(
                self.path,
                given.dialect,
                position=self.position,
                components=self.components,
                max_events=self.max_events,
                min_propensity=self.min_propensity,
            )
            _warn_of_items_never_shown(log)
            return FixedArmLog.of(in_replay_order(log, self.shuffle))
        clicks = read_r6a(self.path, self.pool_size, self.max_events, self.encoding)
        _warn_of_irregular_events(clicks.report)
        return PoolLog.of(clicks)

    def _refuse_unused_options(self, format: str) -> None:
        if format not in _OPTIONS:
            raise InputError(unknown("format", format, _OPTIONS))
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.name in _OPTIONS[format] or value is field.default:
                continue
            if field.default is None or value not in (field.default, []):
                raise InputError(f'{field.name} does not apply to format = "{format}"')


def _warn_of_items_never_shown(log: TableLog) -> None:
    """A short uniform log misses some of the catalogue by chance."""
    names = log.report["actions"]
    if len(unseen := np.setdiff1d(np.arange(len(names)), log.actions)):
        warnings.warn(
            f"the log never shows {len(unseen):,} of its {len(names):,} items, such as "
            f"{names[unseen[0]]}: a policy that picks one gets no step for it",
            stacklevel=3,
        )


def _warn_of_irregular_events(report: Report) -> None:
    """Other pool sizes are left out by design, and are only counted."""
    causes = [
        f"{reason}: {count:,} (first at {report['first_skipped'][reason]})"
        for reason, count in report["skipped"].items()
        if reason != POOL_SIZE
    ]
    if causes:
        warnings.warn(f"skipped irregular events. {'; '.join(causes)}", stacklevel=3)
