"""Thins a log to a uniformly random one, and refuses a log for which that cannot be done.

An event whose action had the chance p is kept with the chance floor / p, where no p is below the
floor. Every action is then kept equally often in every context.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri

from bwcro_jax.data.columns import Column
from bwcro_jax.data.files import Report
from bwcro_jax.errors import InputError

# The chance that a sound log is refused by one of the tests.
FALSE_ALARM = 1e-9
# A propensity may be rounded to two digits, such as 0.17 for 1/6.
_ROUNDING = 0.05
_NO_ESTIMATE = "so replay cannot estimate its reward"


class Thinning(NamedTuple):
    """The `[events]` chances of being kept, or None for a uniform log, and facts to report."""

    kept: np.ndarray | None
    report: Report


def thinning(
    propensities: Column | None, actions: np.ndarray, names: Sequence[str], floor: float | None
) -> Thinning:
    """`floor` is by default the smallest propensity. A larger one leaves some bias."""
    if propensities is not None:
        _check_range(propensities)
    if propensities is None or np.ptp(propensities.values) <= 1e-3 * propensities.values.max():
        if floor is not None:
            raise InputError("min_propensity is for a log whose propensities vary")
        _check_uniform(propensities, actions, names)
        return Thinning(None, {})
    chances = propensities.values
    _check_every_action_had_a_chance(propensities, actions, names)
    floor = float(chances.min()) if floor is None else floor
    if floor > (1 + _ROUNDING) / len(names):
        raise InputError(
            f"the smallest propensity is taken to be {floor:g}, but one of {len(names)} actions "
            f"must have at most {1 / len(names):g}"
        )
    kept = np.minimum(floor / chances, 1)
    if kept.sum() < len(names):
        raise InputError(
            f"with a propensity as small as {floor:g}, these {len(kept):,} events are worth less "
            "than one step. Get more events, or accept some bias by raising min_propensity"
        )
    lost = np.bincount(actions, np.maximum(1 / chances - 1 / floor, 0)) / len(actions)
    report = {
        "effective_events": round(float(kept.sum())),
        "min_propensity": floor,
        "clipped": float(lost.max()),
    }
    return Thinning(kept.astype(np.float32), report)


def _check_range(column: Column) -> None:
    for value in column.values[(column.values <= 0) | (column.values > 1)][:1]:
        raise InputError(
            f"column {column.name!r} holds {value:g}, but a propensity is the chance of the action "
            "that was taken: above 0, and at most 1"
        )


def _check_uniform(column: Column | None, actions: np.ndarray, names: Sequence[str]) -> None:
    """The propensity may be below 1/arms, since a log can miss some actions."""
    if column is not None and (chance := column.values.max()) > (1 + _ROUNDING) / len(names):
        raise InputError(
            f"the propensity in column {column.name!r} is {chance:g}, but a uniform choice among "
            f"{len(names)} actions has {1 / len(names):g}. Replay needs a log in which every "
            "action had a chance on every event"
        )
    counts = np.bincount(actions, minlength=len(names))
    pearson = np.sum(np.square(counts - counts.mean())) / counts.mean()
    if chdtrc(len(names) - 1, pearson) < FALSE_ALARM:
        commonest, rarest = names[int(counts.argmax())], names[int(counts.argmin())]
        raise InputError(
            f"the logged actions are not uniform: {commonest!r} occurs "
            f"{counts.max():,} times and {rarest!r} {counts.min():,}. Replay then "
            "needs the chance with which each was chosen, as propensity_column"
        )


def check_all_taken(names: Sequence[str], taken: Sequence[bool] | np.ndarray) -> None:
    for position in np.flatnonzero(np.logical_not(taken))[:1]:
        raise InputError(f"the log never takes the action {names[position]!r}, {_NO_ESTIMATE}")


def _check_every_action_had_a_chance(
    column: Column, actions: np.ndarray, names: Sequence[str]
) -> None:
    """Over one action's events, the sum of 1/p estimates on how many events it had a chance."""
    events, weights = len(actions), 1 / np.maximum(column.values, 1e-100)
    totals = np.bincount(actions, weights, len(names))
    check_all_taken(names, totals > 0)
    if certain := int(np.sum(column.values == 1)):
        raise InputError(
            f"column {column.name!r} is 1 on {certain:,} of {events:,} events. No other action had "
            "a chance there, so replay cannot estimate their rewards: leave those events out"
        )
    squares, largest = np.bincount(actions, weights**2), np.zeros(len(names))
    np.maximum.at(largest, actions, weights)
    # A total that falls short by chance lacks large weights, and so understates its own variance.
    variances = np.maximum(squares, events * (squares + largest**2) / (totals + largest))
    allowed = _ROUNDING * events - ndtri(FALSE_ALARM / len(names)) * np.sqrt(variances)
    for arm in np.flatnonzero(events - totals > allowed)[:1]:
        raise InputError(
            f"by the propensities in column {column.name!r}, the action {names[arm]!r} had a "
            f"chance on only about {totals[arm] / events:.0%} of the events, {_NO_ESTIMATE} on the "
            "others. Keep the contexts where every action had a chance, or correct the propensities"
        )
    for arm in np.flatnonzero(totals - events > allowed)[:1]:
        raise InputError(
            f"the action {names[arm]!r} occurs {totals[arm] / events:.2g} times as often as column "
            f"{column.name!r} allows. It must hold the chance of the action that was taken"
        )
