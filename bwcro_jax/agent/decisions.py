"""What an agent tells its user: one decision, or a frame of them, in the user's own names."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bwcro_jax.agent.tickets import Purchase

Answer = str | int | float | bool


class _Pair(NamedTuple):
    action: int
    pay: bool


class Decision(_Pair):
    """The pair `(action, pay)`: the arm to play, and whether to pay for a label.

    Attributes:
        answer: the arm's class or name, in the type that the problem's table gives it.
        ticket: what to hand back with the label. It is the number of the step.
        source: the name of the one to buy from, if there are `sources`.
        order: under `rounds`, the order that the label belongs to, from 1.
        item: where arms share their items, which one to rate, from 0.
    """

    answer: Answer | None = None
    ticket: int | None = None
    source: str | None = None
    order: int | None = None
    item: int | None = None

    def to_dict(self) -> dict[str, Any]:
        """Every attribute as plain data. `json.dumps` of a decision gives only the pair."""
        return {name: getattr(self, name) for name in (*self._fields, *Decision.__annotations__)}

    def __repr__(self) -> str:
        fields = self._asdict() | vars(self)
        return f"Decision({', '.join(f'{name}={value!r}' for name, value in fields.items())})"


@dataclasses.dataclass(frozen=True)
class DecisionFormat:
    """The names of the arms and of the sources, if any, and whether orders and items matter."""

    answers: Sequence[Answer]
    sources: Sequence[str]
    has_orders: bool
    has_items: bool

    def decision(self, action: int, ticket: int = 0, purchase: Purchase | None = None) -> Decision:
        decision = tuple.__new__(Decision, (action, purchase is not None))  # in half the time
        if self.answers:
            decision.answer = self.answers[action]
        if purchase is not None:
            decision.ticket = ticket
            if self.sources:
                decision.source = self.sources[purchase.source - 1]
            if self.has_orders:
                decision.order = purchase.order
            if self.has_items:
                decision.item = purchase.item
        return decision

    def frame(self, decisions: Sequence[Decision], index: pd.Index | None) -> pd.DataFrame:
        """A column for each attribute that this agent's decisions can have."""
        answers = pd.Series(self.answers).dtype
        kinds: dict[str, Any] = {
            "action": np.int64,
            "answer": self.answers and (answers.type if answers.kind in "biuf" else object),
            "pay": bool,
            "ticket": "Int64",
            "source": self.sources and object,
            "order": self.has_orders and "Int64",
            "item": self.has_items and "Int64",
        }
        columns = {
            name: pd.array([getattr(one, name) for one in decisions], kind)
            for name, kind in kinds.items()
            if kind
        }
        return pd.DataFrame(columns, index)
