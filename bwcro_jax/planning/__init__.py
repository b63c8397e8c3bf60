"""How many labels to buy, in the user's own money."""

from collections.abc import Sequence
from typing import Annotated

from annotated_types import Interval

from bwcro_jax.planning.advice import Plan
from bwcro_jax.planning.question import ask
from bwcro_jax.planning.simulation import affordable_trials, simulate
from bwcro_jax.spec.values import checked_scalar

__all__ = ["plan"]

_Trials = Annotated[int, Interval(ge=100, le=1_000_000)] | None


def plan(
    *,
    horizon: int,
    label_cost: float,
    reward_value: float = 1.0,
    arms: int | None = None,
    rate: float | None = None,
    spread: float | None = None,
    prior: Sequence[float] | None = None,
    pilot: Sequence[Sequence[float]] | None = None,
    trials: int | None = None,
    seed: int = 0,
) -> Plan:
    """Simulate ways of labelling arms that succeed or fail, and recommend one.

    Args:
        horizon: how many decisions are still to be made.
        label_cost, reward_value: the price of a label and the worth of a success, in one currency.
        arms: how many there are, unless `pilot` says so.
        rate, spread: the mean and standard deviation of an arm's success rate, before any pilot.
        prior: the same belief as Beta parameters (a, b). The default is uniform, (1, 1).
        pilot: (successes, labels) so far, for each arm.
        trials: simulated runs; by default as many as take a few seconds.

    >>> import bwcro_jax as bw
    >>> advice = bw.plan(horizon=1000, label_cost=2, pilot=[(20, 100), (70, 100)], trials=100)
    >>> advice.way, advice.labels, round(advice.gain_over_everything)
    ('nothing', 0.0, 2000)
    """
    question = ask(arms, horizon, label_cost, reward_value, prior, rate, spread, pilot)
    affordable = affordable_trials(question.arms * question.most_labels)
    runs = checked_scalar("trials", trials, _Trials) or affordable
    return Plan(question, runs, simulate(question, runs, seed))
