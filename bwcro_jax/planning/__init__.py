"""How many labels to buy, in the user's own money."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated

from annotated_types import Interval
from matplotlib.axes import Axes

from bwcro_jax.core import InputError, Positive
from bwcro_jax.core.validation import checked_scalar
from bwcro_jax.planning import wording
from bwcro_jax.planning.advice import Advice
from bwcro_jax.planning.belief import StatedPrior, belief_of
from bwcro_jax.planning.chart import draw
from bwcro_jax.planning.judges import with_measured_judges
from bwcro_jax.planning.pilot import PilotLike, TableLike, read_counts, read_ratings
from bwcro_jax.planning.question import (
    Question,
    check_question,
    checked_labels,
    counted_arms,
    sources_of,
)
from bwcro_jax.planning.simulation import affordable_trials, simulate
from bwcro_jax.spec.components import LabelsLike
from bwcro_jax.spec.keys import Horizon

__all__ = ["plan"]

_Trials = Annotated[int, Interval(ge=100, le=1_000_000)] | None


class Plan(Advice):
    """What `plan` returns. Print it for the advice in words."""

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw net value against labels bought."""
        return draw(self.table, self.choice, ax, self.question.labels is not None)

    def __str__(self) -> str:
        return wording.describe(self)

    __repr__ = __str__


def plan(
    *,
    horizon: int,
    label_cost: float,
    reward_value: float = 1.0,
    arms: int | None = None,
    rate: float | None = None,
    spread: float | None = None,
    prior: Sequence[float] | None = None,
    mean: float | None = None,
    reward_sd: float | None = None,
    pilot: PilotLike | None = None,
    pilot_table: TableLike | None = None,
    pilot_source: str | None = None,
    labels: LabelsLike | None = None,
    trials: int | None = None,
    seed: int = 0,
) -> Plan:
    """Simulate ways of buying labels, and say what to order now, when to stop and what it gains.

    Args:
        horizon: how many decisions are still to be made.
        label_cost, reward_value: the price of a label and the worth of a success, or of one unit
            of a real reward, in one currency.
        arms: how many there are, unless a pilot says so.
        rate, spread: the mean and standard deviation of an arm's success rate, before any pilot.
        prior: the same belief as Beta parameters (a, b). The default is uniform, (1, 1).
        mean, reward_sd: for real rewards, a typical arm's mean, about which arms differ by
            `spread`, and the standard deviation of one reward.
        pilot: (successes or total reward, labels) so far for each arm; or such lists by source.
        pilot_table: ratings so far, as a file, a DataFrame or an `envs.Scores`. Its candidates are
            the arms, and how far they differ is learnt from it, unless that is given. So is the
            bias of each source that has a further column.
        pilot_source: the source that gave the pilot, if there are several.
        labels: delay, rounds, errors, losses and sources, as in `run`. Their prices multiply
            `label_cost`.
        trials: simulated runs; by default as many as take a few seconds.

    >>> import bwcro_jax as bw
    >>> advice = bw.plan(horizon=1000, label_cost=2, pilot=[(20, 100), (70, 100)], trials=100)
    >>> advice.way, advice.labels, round(advice.gain_over_everything)
    ('nothing', 0.0, 2000)
    """
    terms = checked_labels(labels)
    sources = sources_of(terms)
    if pilot_source is not None and pilot is None and pilot_table is None:
        raise InputError("pilot_source says who gave a pilot, and there is none")
    ratings = None if pilot_table is None else read_ratings(pilot_table, pilot_source, sources)
    if terms and ratings and ratings.judges:
        sources = sources_of(terms := with_measured_judges(terms, ratings))
    stated = StatedPrior(prior, rate, spread, mean, reward_sd)
    binary = not stated.is_real and (ratings is None or ratings.is_binary)
    counts = read_counts(pilot, pilot_source, sources, binary)
    arms = counted_arms(arms, [ratings.counts, *counts] if ratings else counts)
    question = Question(
        believed=belief_of(arms, stated, ratings, counts),
        horizon=checked_scalar("horizon", horizon, Horizon),
        label_cost=checked_scalar("label_cost", label_cost, Positive),
        reward_value=checked_scalar("reward_value", reward_value, Positive),
        labels=terms,
        names=ratings.names if ratings else (),
        origin=ratings.origin if ratings else "",
        seed=seed,
    )
    check_question(question)
    trials = checked_scalar("trials", trials, _Trials)
    trials = trials or affordable_trials(arms * (question.busy_steps + question.problem.items))
    question = dataclasses.replace(question, trials=trials)
    return Plan(question, simulate(question))
