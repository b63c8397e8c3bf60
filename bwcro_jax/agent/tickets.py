"""An agent's accounts: its steps, its orders, and a ticket for each label on its way."""

import copy
import dataclasses
import numbers
import reprlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bwcro_jax.core import InputError


class Purchase(NamedTuple):
    """A label that is paid for.

    Attributes:
        source: who sells it, counted from 1.
        order: how many orders were sent before its own, plus 1.
        item: how many labels of this arm came before it.
        context: `[dim]`, the played arm's. None where there is none, or a file did not keep it.
    """

    action: int
    source: int
    order: int
    item: int
    context: np.ndarray | None


@dataclasses.dataclass
class Book:
    """A ticket is the number of the step that paid. `tickets` has the open ones, oldest first.

    Attributes:
        paid, outstanding: `[sources, arms]` labels paid for, and those of them that are open.
        rated: `[arms]` labels paid for or taught.
        is_queue: whether many tickets may be open at once.
        rounds: the most orders, if there is a limit.
        labels: how many tickets were answered.
    """

    paid: np.ndarray
    outstanding: np.ndarray
    rated: np.ndarray
    is_queue: bool
    rounds: int | None
    steps: int = 0
    labels: int = 0
    orders_sent: int = 0
    order_size: int = 0
    tickets: dict[int, Purchase] = dataclasses.field(default_factory=dict)

    @staticmethod
    def empty(sources: int, arms: int, is_queue: bool, rounds: int | None) -> "Book":
        counts = np.zeros((sources, arms), np.int32)
        return Book(counts, counts.copy(), counts[0].copy(), is_queue, rounds)

    def copy(self) -> "Book":
        return Book(**{name: copy.copy(value) for name, value in vars(self).items()})

    @property
    def orders_left(self) -> int | None:
        return None if self.rounds is None else self.rounds - self.orders_sent

    def pass_step(self) -> None:
        """A step that pays for nothing sends the open order."""
        self.orders_sent += self.order_size > 0
        self.order_size = 0
        self.steps += 1

    def pay_step(self, action: int, source: int, context: np.ndarray | None) -> Purchase:
        purchase = Purchase(action, source, self.orders_sent + 1, self.rated.item(action), context)
        self.steps += 1
        self.order_size += 1
        self.rated[action] += 1
        self.paid[source - 1, action] += 1
        self.open(self.steps, purchase)
        return purchase

    def open(self, ticket: int, purchase: Purchase) -> None:
        self.tickets[ticket] = purchase
        self.outstanding[purchase.source - 1, purchase.action] += 1

    def close(self, ticket: int, answered: bool) -> None:
        purchase = self.tickets.pop(ticket)
        self.outstanding[purchase.source - 1, purchase.action] -= 1
        self.labels += answered

    def found(self, given: object) -> int:
        """The open ticket that a user means. Outside a queue, None stands for the only one."""
        if given is None and not self.is_queue:
            if not self.tickets:
                raise InputError("no reward is awaited: one follows each `act` that says to pay")
            return next(iter(self.tickets))
        ticket = given if type(given) is int else _whole_number(given)
        if ticket in self.tickets:
            return ticket
        if not 0 < ticket <= self.steps:
            raise InputError(
                f"unknown ticket {ticket}: a ticket is the number of a step that paid, and "
                f"{self.steps:,} steps are taken"
            )
        raise InputError(
            f"ticket {ticket} is not outstanding: it was answered or skipped already, or that step "
            "paid for nothing"
        )

    def all_found(self, given: Iterable[object]) -> list[int]:
        tickets: dict[int, None] = {}
        for ticket in map(self.found, map(_whole_number, given)):
            if ticket in tickets:
                raise InputError(f"ticket {ticket} is given twice")
            tickets[ticket] = None
        return list(tickets)


def _whole_number(given: object) -> int:
    """A ticket that has been through a vendor's spreadsheet may be 17.0 or "17"."""
    value = given[()] if isinstance(given, np.ndarray) else given
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 20:
        return int(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and value % 1 == 0:
        return int(value)  # type: ignore[call-overload]
    raise InputError(
        "a ticket is a whole number, the `ticket` of a decision that pays, "
        f"not {reprlib.repr(given)}"
    )
