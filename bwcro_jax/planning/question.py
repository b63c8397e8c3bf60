"""What the user asks, checked."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval, Len

from bwcro_jax.core import InputError, NonNegative, Positive, Problem
from bwcro_jax.limits import MAX_MAGNITUDE, MIN_POSITIVE
from bwcro_jax.policies import VoI
from bwcro_jax.spec.keys import Horizon
from bwcro_jax.spec.values import checked_scalar

MAX_ARMS = 200
# Arms times the longest run of labels, which is simulated one step at a time.
MAX_WORK = 5_000_000

_Arms = Annotated[int, Interval(ge=2, le=MAX_ARMS)]
_Rate = Annotated[Positive, Interval(lt=1)]
_Prior = Annotated[list[Positive], Len(2, 2)]
_Pilot = Annotated[list[Annotated[list[NonNegative], Len(2, 2)]], Len(0, MAX_ARMS)]


@dataclasses.dataclass(frozen=True)
class Question:
    """`belief` holds the prior and the pilot, as the keys that a Bayesian policy takes."""

    arms: int
    horizon: int
    label_cost: float
    reward_value: float
    belief: dict[str, Any]

    @property
    def cost(self) -> float:
        """A label's price in rewards, as a sweep takes it."""
        return self.label_cost / self.reward_value

    @property
    def posterior(self) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's Beta parameters after the pilot."""
        total, weight = VoI(**self.belief).evidence(Problem(arms=self.arms), np)
        return total, weight - total

    @property
    def most_labels(self) -> int:
        """Roughly the longest run of labels that could pay."""
        a, b = self.posterior
        deviation = np.max(np.sqrt(a * b) / (a + b))
        paying = self.arms ** (1 / 3) * (self.horizon * deviation / self.cost) ** (2 / 3)
        return min(self.horizon, math.ceil(paying))


def _beta_prior(prior: Any, rate: Any, spread: Any) -> Sequence[float]:
    if rate is None and spread is None:
        return (1.0, 1.0) if prior is None else checked_scalar("prior", prior, _Prior)
    if prior is not None:
        raise InputError("give either prior, or rate and spread, not both")
    if rate is None or spread is None:
        raise InputError("give rate and spread together, such as 0.025 and 0.01 for 2.5% ± 1%")
    rate, spread = checked_scalar("rate", rate, _Rate), checked_scalar("spread", spread, Positive)
    widest = math.sqrt(rate * (1 - rate))
    if not 1e-4 * widest <= spread <= 0.999 * widest:
        raise InputError(
            f"spread = {spread:g}: at a rate of {rate:g} it should be between "
            f"{1e-4 * widest:.2g} and {0.999 * widest:.3g}"
        )
    weight = (widest / spread) ** 2 - 1
    return rate * weight, (1 - rate) * weight


def _pilot_keys(pilot: Any) -> dict[str, list[float]]:
    counts = checked_scalar("pilot", pilot, _Pilot)
    if len(counts) < 2:
        raise InputError("pilot: give counts for each arm, of at least two")
    for arm, (successes, labels) in enumerate(counts):
        if successes > labels:
            raise InputError(
                f"pilot: arm {arm} has {successes:g} successes in {labels:g} labels; "
                "successes come first"
            )
    return {"pilot_labels": [n for _, n in counts], "pilot_rewards": [s for s, _ in counts]}


def ask(
    arms: Any,
    horizon: Any,
    label_cost: Any,
    reward_value: Any,
    prior: Any,
    rate: Any,
    spread: Any,
    pilot: Any,
) -> Question:
    a, b = _beta_prior(prior, rate, spread)
    belief: dict[str, Any] = {"prior_a": a, "prior_b": b}
    arms = checked_scalar("arms", arms, _Arms | None)
    if pilot is not None:
        belief |= _pilot_keys(pilot)
        piloted = len(belief["pilot_labels"])
        if arms not in (None, piloted):
            raise InputError(
                f"arms = {arms}, but the pilot has {piloted}; give an untried arm 0 of 0 labels"
            )
        arms = piloted
    if arms is None:
        raise InputError("give the number of arms, or a pilot's counts for each")
    question = Question(
        arms,
        checked_scalar("horizon", horizon, Horizon),
        checked_scalar("label_cost", label_cost, Positive),
        checked_scalar("reward_value", reward_value, Positive),
        belief,
    )
    if not MIN_POSITIVE <= question.cost <= MAX_MAGNITUDE:
        raise InputError(
            f"label_cost and reward_value differ by more than the limit of {MAX_MAGNITUDE:g} times"
        )
    if arms * question.most_labels > MAX_WORK:
        raise InputError(
            f"labels this cheap could pay for up to {question.most_labels:,} steps, past the limit "
            f"of {MAX_WORK // arms:,} for {arms} arms; plan a shorter horizon, or sweep voi"
        )
    return question
