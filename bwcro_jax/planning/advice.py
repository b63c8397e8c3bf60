"""The recommendation, as numbers and in words."""

import dataclasses
import math
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bwcro_jax.core import Policy
from bwcro_jax.planning.chart import draw
from bwcro_jax.planning.question import Question
from bwcro_jax.planning.simulation import Batch
from bwcro_jax.policies import Budget, VoI

Row = dict[Any, Any]


def _best(rows: pd.DataFrame) -> Row | None:
    return max(rows.to_dict("records"), key=lambda row: row["gain"], default=None)


def _money(amount: float, margin: float = 0.0) -> str:
    """To the margin's second digit, or else to the amount's fourth."""
    unit = max(margin / 10, abs(amount) / 10_000)
    decimals = min(max(-math.floor(math.log10(unit)), 0), 12) if unit else 0
    return f"{amount:z,.{decimals}f}" + (f" ± {margin:,.{decimals}f}" if margin else "")


def _sum(amount: float) -> str:
    """To three digits, without an exponent."""
    return (
        f"{amount:,.0f}"
        if amount >= 100
        else np.format_float_positional(amount, 3, fractional=False, trim="-")
    )


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Plan:
    """What `plan` returns. Print it for the advice in words.

    Attributes:
        table: each way of labelling that was simulated. `setting` is a batch's labels per arm, or
            voi's `thrift`. `labels_low` to `labels_high` covers 90% of trials. `gain` is money over
            labelling nothing and `loss` is money short of knowing the best arm, both net of label
            costs, and each `_margin` is half of a 95% interval.
    """

    question: Question
    trials: int
    table: pd.DataFrame

    def _way(self, way: str) -> Row | None:
        rows = self.table[self.table.way == way]
        return _best(rows[rows.setting == 1] if way == "voi" else rows)

    @property
    def _choice(self) -> Row:
        """Buying labels must beat buying none, and a batch must beat voi, by more than chance."""
        choice: Row = self.table.to_dict("records")[0]
        for rival in filter(None, map(self._way, ("voi", "batch"))):
            margin = math.hypot(rival["gain_margin"], choice["gain_margin"])
            if rival["gain"] - choice["gain"] > margin:
                choice = rival
        return choice

    @property
    def way(self) -> str:
        """The advice: "voi", "batch" or "nothing"."""
        return self._choice["way"]

    @property
    def policy(self) -> Policy[Any]:
        """The policy to run, holding the prior and the pilot. Its cost is `question.cost`."""
        belief = self.question.belief
        if self.way == "batch":
            return Batch(each=int(self._choice["setting"]), **belief)
        return VoI(**belief) if self.way == "voi" else Budget(base=VoI(**belief), max_labels=0)

    @property
    def labels(self) -> float:
        """How many labels it buys on average."""
        return self._choice["labels"]

    @property
    def labels_range(self) -> tuple[int, int]:
        """The 5th and the 95th percentile of the labels bought."""
        return int(self._choice["labels_low"]), int(self._choice["labels_high"])

    @property
    def gain_over_nothing(self) -> float:
        """Expected money, net of label costs, over playing the likeliest arm unlabelled."""
        return self._choice["gain"]

    @property
    def gain_over_everything(self) -> float:
        """Expected money, net of label costs, over labelling every step."""
        return float(self.table.loss.iloc[-1] - self._choice["loss"])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw net value against labels bought."""
        return draw(self.table, self._choice, ax)

    def _setting_text(self) -> str:
        question = self.question
        a, b = question.posterior
        rates, spreads = a / (a + b), np.sqrt(a * b / (a + b + 1)) / (a + b)
        beliefs = [f"{100 * r:.3g}% ± {100 * s:.2g}%" for r, s in zip(rates, spreads, strict=True)]
        if len(set(beliefs)) == 1:
            believed = f"Each arm's success rate is believed to be {beliefs[0]}."
        else:
            listed = ", ".join(f"arm {arm} {belief}" for arm, belief in enumerate(beliefs))
            believed = f"Success rates are believed to be: {listed}."
        return (
            f"{question.arms} arms, {question.horizon:,} decisions. A label costs "
            f"{question.label_cost:,.12g} and a success is worth {question.reward_value:,.12g}. "
            f"{believed}"
        )

    def _advice_text(self) -> list[str]:
        choice, question = self._choice, self.question
        if self.way == "nothing":
            a, b = question.posterior
            rates = a / (a + b)
            arm = "any arm" if np.ptp(rates) == 0 else f"arm {rates.argmax()}"
            return [
                f"Buy no labels, and use {arm} throughout.",
                "No way of labelling showed a net gain larger than the simulation's error.",
            ]
        cost = _sum(self.labels * question.label_cost)
        low, high = self.labels_range
        if self.way == "batch":
            return [
                f"Label each arm {choice['setting']:,.0f} times, then keep to the best.",
                f"That is {high:,} labels, costing {cost}.",
            ]
        return [
            "Use the voi policy: it buys labels one at a time while they pay, then keeps to the "
            "best arm.",
            f"Expect about {_sum(self.labels)} labels, costing {cost}; 9 runs in 10 buy between "
            f"{low:,} and {high:,}.",
        ]

    def _gain_text(self) -> list[str]:
        choice, batch = self._choice, self._way("batch")
        margin = math.hypot(self.table.loss_margin.iloc[-1], choice["loss_margin"])
        gains = {
            "nothing": _money(self.gain_over_nothing, choice["gain_margin"]),
            "everything": _money(self.gain_over_everything, margin),
        }
        lines = [f"Expected net gain over labelling {way}: {gain}" for way, gain in gains.items()]
        if self.way == "voi" and batch and batch["gain"] > batch["gain_margin"]:
            lines.append(
                f"If labels must be ordered in one batch, order about {batch['setting']:,.0f} an "
                f"arm ({batch['labels']:,.0f} in all), for a net gain of "
                f"{_money(batch['gain'], batch['gain_margin'])} over labelling nothing."
            )
        elif self.way == "voi":
            lines.append(
                "If labels must be ordered in one batch, order none: no size showed a gain."
            )
        return lines

    def __str__(self) -> str:
        basis = (
            f"Gains are averages over {self.trials:,} simulated runs drawn from that belief, ± a "
            "95% interval. A single run can gain far more, or lose."
        )
        paragraphs = ([self._setting_text()], self._advice_text(), self._gain_text(), [basis])
        return "\n\n".join(
            "\n".join(textwrap.fill(line, 100) for line in lines) for lines in paragraphs
        )

    __repr__ = __str__
