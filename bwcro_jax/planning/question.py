"""What the user asks, checked."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from annotated_types import Interval

from bwcro_jax.core import InputError, Labels, Problem
from bwcro_jax.core.component import with_fields
from bwcro_jax.core.labels import ResolvedSource
from bwcro_jax.core.problem import check_labels
from bwcro_jax.core.validation import checked_scalar
from bwcro_jax.errors import naming
from bwcro_jax.limits import MAX_MAGNITUDE, MIN_POSITIVE
from bwcro_jax.planning.batch import PilotedVoI
from bwcro_jax.planning.belief import Belief, Keys, TableBelief
from bwcro_jax.planning.pilot import MAX_ARMS, Counts, Sources
from bwcro_jax.policies import VoI
from bwcro_jax.spec.axes import without_axes
from bwcro_jax.spec.components import LabelsLike, build

# Arms times the longest run of labels and waiting, which is simulated one step at a time.
MAX_WORK = 5_000_000
MAX_SOURCES = 8
_WAITS = 4  # about how many deliveries a long run waits for

_Arms = Annotated[int, Interval(ge=2, le=MAX_ARMS)]


def sources_of(labels: Labels | None) -> Sources:
    labels = labels or Labels()
    return dict(zip(labels.sources or [""], labels.resolved, strict=True))


@dataclasses.dataclass(frozen=True)
class Question:
    """`names` are the arms', if a pilot table gave them, and `origin` names the column it used.

    Every way of labelling is simulated on the same `trials`, so it faces the same arms and draws.
    """

    horizon: int
    label_cost: float
    reward_value: float
    believed: Belief
    labels: Labels | None = None
    names: tuple[str, ...] = ()
    origin: str = ""
    seed: int = 0
    trials: int = 0

    @property
    def arms(self) -> int:
        return self.believed.arms

    @property
    def cost(self) -> float:
        """A label's price in rewards, as a sweep takes it."""
        return self.label_cost / self.reward_value

    @property
    def problem(self) -> Problem:
        return with_fields(self.believed.env.problem(), labels=self.labels)

    @property
    def sources(self) -> Sources:
        return sources_of(self.labels)

    sellers = sources  # its name in release 0.1.0

    @property
    def belief(self) -> Keys:
        """The prior and the pilot, as the keys that `voi` takes."""
        return self.believed.keys(next(iter(self.sources.values())))

    @property
    def judges(self) -> list[str]:
        """The sources after the first that have a bias."""
        return [name for name, x in list(self.sources.items())[1:] if x.bias_sd is not None]

    @property
    def without_judges(self) -> "Question":
        labels = self.problem.label_model
        kept = {name: x for name, x in (labels.sources or {}).items() if name not in self.judges}
        return dataclasses.replace(self, labels=dataclasses.replace(labels, sources=kept))

    @property
    def paired(self) -> Belief | None:
        """The belief net of the items' effects, if `paired_voi` can buy on these terms."""
        suits = len(self.sources) - len(self.judges) == 1 and not self.problem.label_model.rounds
        return self.believed.net if suits and isinstance(self.believed, TableBelief) else None

    @property
    def adaptive(self) -> VoI | PilotedVoI:
        """The policy that buys labels while they pay, holding the prior and the pilot."""
        if (net := self.paired) is None:
            return with_fields(VoI(), **self.belief)
        (source, *_), (means, deviations) = self.sources.values(), net.moments
        noise = source.noise.moments()
        own, whole = net.reward_var[0] + noise.added, self.believed.reward_var.max() + noise.added
        return PilotedVoI(
            means=noise.label_mean(means).tolist(),
            weight=max(round(np.mean(own / deviations**2)), 2),
            variance=float(noise.slope**2 * whole),
            correlation=float(max(1 - own / whole, 0)),
            pilot_labels=net.pilot[0].labels.tolist(),
            pilot_rewards=net.pilot[0].totals.tolist(),
        )

    @property
    def prices(self) -> np.ndarray:
        """`[sources, arms]`, in money."""
        ones, sources = np.ones(self.arms), self.sources.values()
        rows = [s.price * ones * (1 if s.prices is None else s.prices) for s in sources]
        return self.label_cost * np.array(rows)

    def most_labels(self, source: ResolvedSource) -> int:
        """Roughly the longest run of this source's labels that could pay."""
        cost = self.cost * source.price * (1 if source.prices is None else np.mean(source.prices))
        worth = self.believed.quality(source) * (1 - source.lost)
        deviation = np.max(np.sqrt(self.believed.reward_var / worth))
        scale = self.horizon * deviation / max(cost, MIN_POSITIVE)
        most = self.arms ** (1 / 3) * scale ** (2 / 3)
        if source.bias_sd:  # by then its noise is a third of its bias
            most = min(most, 9 * self.arms * (deviation / source.bias_sd) ** 2)
        return min(self.horizon, math.ceil(most))

    @property
    def busy_steps(self) -> int:
        """Roughly how long a run could go on buying labels and waiting for them."""
        spans = (self.most_labels(s) + _WAITS * s.delay for s in self.sources.values())
        return min(self.horizon, max(spans))


def checked_labels(given: LabelsLike | None) -> Labels | None:
    if given is None:
        return None
    with naming("labels"):
        labels = without_axes(build(given, Labels))
        if len(labels.sources or ()) > MAX_SOURCES:
            raise InputError(f"a plan takes at most {MAX_SOURCES} sources")
    return labels


def counted_arms(arms: int | None, pilot: Sequence[Counts]) -> int:
    arms, piloted = checked_scalar("arms", arms, _Arms | None), [len(c.labels) for c in pilot]
    if len(set(piloted)) > 1:
        raise InputError(
            f"the parts of the pilot have {' and '.join(map(str, piloted))} arms; "
            "give an untried arm 0 of 0 labels"
        )
    if piloted and arms not in (None, piloted[0]):
        raise InputError(
            f"arms = {arms}, but the pilot has {piloted[0]}; give an untried arm 0 of 0 labels"
        )
    if arms is None and not piloted:
        raise InputError("give the number of arms, or a pilot's counts for each")
    return arms or piloted[0]


def check_question(question: Question) -> None:
    """Refuse parts that do not fit together, and a question that is too large to simulate."""
    if not MIN_POSITIVE <= question.cost <= MAX_MAGNITUDE:
        raise InputError(
            f"label_cost and reward_value differ by more than the limit of {MAX_MAGNITUDE:g} times"
        )
    check_labels(question.problem)
    first, *others = (source.bias_sd is None for source in question.sources.values())
    if not first and any(others):
        raise InputError(
            "labels: list a source without bias_sd first; the pilot counts as its labels"
        )
    arms, steps = question.arms, question.busy_steps
    if arms * steps <= MAX_WORK:
        return
    cheap = arms * max(map(question.most_labels, question.sources.values())) > MAX_WORK
    cause = "labels this cheap could pay" if cheap else "with this delay, labelling could go on"
    raise InputError(
        f"{cause} for up to {steps:,} steps, past the limit of {MAX_WORK // arms:,} for {arms} "
        "arms; plan a shorter horizon, or sweep voi"
    )
