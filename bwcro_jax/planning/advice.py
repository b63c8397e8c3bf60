"""The recommendation, as numbers."""

import dataclasses
import functools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from bwcro_jax.core import Policy, Problem
from bwcro_jax.planning import orders
from bwcro_jax.planning.batch import Batch
from bwcro_jax.planning.belief import TableBelief
from bwcro_jax.planning.question import Question
from bwcro_jax.planning.simulation import SimulatedWays, simulate, what_if, worth
from bwcro_jax.policies import Budget

Record = dict[Hashable, Any]

_STOPS, _STEPS = 4, 7


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Advice:
    """The simulated ways of labelling, the best of them, and what follows from it."""

    question: Question
    _simulated: SimulatedWays

    @property
    def trials(self) -> int:
        return self.question.trials

    @property
    def table(self) -> pd.DataFrame:
        """Each way of labelling that was simulated.

        `setting` is a batch's labels per arm, or voi's `thrift`. `labels_low` to `labels_high`
        covers 90% of trials, as does `gain_low` to `gain_high`. `gain` is money over labelling
        nothing and `loss` is money short of knowing the best arm, both net of what is `spent`, and
        each `_margin` is half of a 95% interval. `source` is a batch's.
        """
        return self._simulated.table

    def best(self, way: str) -> Record | None:
        """The row of `table` that stands for a way: its best batch, or voi at the true price."""
        rows = self.table[self.table.way == way]
        rows = rows[rows.setting == 1] if way == "voi" else rows
        return max(rows.to_dict("records"), key=lambda row: row["gain"], default=None)

    @functools.cached_property
    def choice(self) -> Record:
        """Buying labels must beat buying none, and a batch must beat voi, by more than chance."""
        choice: Record = self.table.to_dict("records")[0]
        for rival in filter(None, map(self.best, ("voi", "batch"))):
            margin = math.hypot(rival["gain_margin"], choice["gain_margin"])
            if rival["gain"] - choice["gain"] > margin:
                choice = rival
        return choice

    @property
    def way(self) -> str:
        """The advice: "voi", "batch" or "nothing"."""
        return self.choice["way"]

    @property
    def policy(self) -> Policy[Any]:
        """The policy to run, holding the prior and the pilot. Its cost is `question.cost`."""
        belief: dict[str, Any] = self.question.belief
        if self.way == "batch":
            number = list(self.question.sources).index(self.choice["source"]) + 1
            return Batch(each=int(self.choice["setting"]), seller=number, **belief)
        adaptive: Policy[Any] = self.question.adaptive
        return adaptive if self.way == "voi" else Budget(base=adaptive, max_labels=0)

    @property
    def problem(self) -> Problem:
        """The arms, their rewards and the labels' terms, as an agent takes them."""
        return self.question.problem

    @property
    def labels(self) -> float:
        """How many labels it buys on average."""
        return self.choice["labels"]

    @property
    def labels_range(self) -> tuple[int, int]:
        """The 5th and the 95th percentile of the labels bought."""
        return int(self.choice["labels_low"]), int(self.choice["labels_high"])

    @property
    def labels_by_source(self) -> dict[str, float]:
        """How many it buys from each source on average. One that has no name is under ""."""
        names = list(self.question.sources)
        if self.way == "voi" and len(names) > 1:
            means = self._simulated.adaptive.labels_by_source.mean("trial")
            return dict(zip(names, means.values.tolist(), strict=True))
        return dict.fromkeys(names, 0.0) | {self.choice["source"] or names[0]: self.labels}

    @property
    def spent(self) -> float:
        """The money that it spends on labels on average."""
        return self.choice["spent"]

    @property
    def gain_over_nothing(self) -> float:
        """Expected money, net of label costs, over playing the likeliest arm unlabelled."""
        return self.choice["gain"]

    @property
    def gain_range(self) -> tuple[float, float]:
        """The 5th and the 95th percentile of the gain over labelling nothing."""
        return self.choice["gain_low"], self.choice["gain_high"]

    @property
    def gain_over_everything(self) -> float:
        """Expected money, net of label costs, over labelling every step."""
        return float(self.table.loss.iloc[-1] - self.choice["loss"])

    @property
    def more_items(self) -> int:
        """How many more items a pilot table needs to show whether the arms differ; else 0."""
        believed = self.question.believed
        return believed.more_items if isinstance(believed, TableBelief) else 0

    @functools.cached_property
    def order(self) -> pd.DataFrame:
        """What to order now: the `labels` and their `cost` for each `source` and `arm` with any."""
        question, policy = self.question, self.policy
        counts = np.zeros(question.prices.shape, int)
        if isinstance(policy, Batch):
            counts[policy.seller - 1] = policy.each
        elif self.way == "voi":
            counts = orders.first_order(question, policy)
        sources, arms = where = np.nonzero(counts)
        columns = {
            "source": np.array(list(question.sources))[sources],
            "arm": np.array(question.names)[arms] if question.names else arms,
            "labels": counts[where],
            "cost": (counts * question.prices)[where],
        }
        return pd.DataFrame(columns)

    @functools.cached_property
    def _without_judges(self) -> "Advice":
        return Advice(question := self.question.without_judges, simulate(question))

    @property
    def judge_worth(self) -> tuple[float, float]:
        """The money that the sources with a bias add to the gain, and half its 95% interval."""
        if not self.question.judges:
            return 0.0, 0.0
        found = worth(self.question, self._without_judges._simulated, self._simulated.adaptive)
        return found["worth"], found["worth_margin"]

    def _checkpoints(self, count: int) -> tuple[str, np.ndarray]:
        """The source that it buys most from, and rising numbers of further labels for an arm."""
        bought, more = self.labels_by_source, np.zeros(0)
        if self.way == "voi" and (self.problem.label_model.rounds != 1):
            first = max(self.order.labels.max(), self.labels / self.question.arms / 2, 1)
            last = max(self.labels_range[1] / 2, 2 * first)
            more = np.geomspace(first, last, count).round()
        return max(bought, key=lambda name: bought[name]), more

    @functools.cached_property
    def stop_at(self) -> pd.DataFrame:
        """The `lead` that ends the buying, when two arms have had `labels_an_arm` from `source`.

        It is the difference of their labels' averages, the pilot's included. There are no rows if
        the first order is the only one.
        """
        if self.question.judges:
            return self._without_judges.stop_at
        return orders.stopping_leads(self.question, *self._checkpoints(_STOPS))

    @functools.cached_property
    def steps(self) -> pd.DataFrame:
        """The advice as steps to follow by hand, unless `order` is the whole of it.

        In each, bring every arm that is left up to `labels_an_arm` from `source`, and drop those
        whose average is more than `lead` behind the best. Both count the pilot. They use no judge.
        """
        if self.question.judges:
            return self._without_judges.steps
        question, rounds = self.question, self.problem.label_model.rounds
        source, more = self._checkpoints(min(_STEPS, rounds or _STEPS))
        if not more.size:
            return self.stop_at
        held = round(question.believed.pooled(question.sources[source]).labels.min())
        # The pilot alone may rule some arms out. The last step leaves only one.
        earlier = np.r_[[0] * (held > 0), more[more < more[-1]]]
        steps = orders.stopping_leads(question, source, earlier, held)
        if steps.lead.all():
            steps.loc[len(steps)] = held + int(more[-1]), 0.0, source
        return orders.within_budget(question, steps, self.labels)

    @functools.cached_property
    def what_if(self) -> pd.DataFrame:
        """The money that each `change` to a `source` is `worth`, at today's prices.

        It compares voi, or buying nothing where that is better, with and without the change.
        """
        return what_if(self.question, self._simulated)
