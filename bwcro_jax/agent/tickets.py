"""An agent's progress: its steps, its orders, and a ticket for each pending label."""

import copy
import dataclasses
import hashlib
import numbers
import re
import reprlib
from collections.abc import Iterable
from operator import delitem, setitem
from typing import NamedTuple

import numpy as np

from bwcro_jax.atomic import Change
from bwcro_jax.core import InputError, Problem
from bwcro_jax.core.delivery import Orders
from bwcro_jax.limits import MAX_HORIZON

# It starts with a letter, so that no spreadsheet takes it for a number or a date.
_CHECKED = re.compile(r"t([0-9]{1,19})-[0-9a-f]{8}")


class Purchase(NamedTuple):
    """A label that is paid for.

    Attributes:
        source: where it was bought, counted from 1.
        order: how many orders were sent before its own, plus 1; 0 if the policy did not ask for it.
        item: how many labels of this arm came before it.
        context: `[dim]`, the played arm's. None where there is none, or a file did not keep it.
    """

    action: int
    source: int
    order: int
    item: int
    context: np.ndarray | None


@dataclasses.dataclass
class AgentProgress:
    """A ticket is the number of the step that paid. `tickets` has the open ones, oldest first.

    Its methods return changes for the caller to commit, with those of the policy's state.

    Attributes:
        paid, outstanding: `[sources, arms]` labels paid for, and open ones that the policy wants.
        rated: `[arms]` labels paid for or taught; by source under `bias_sd`.
        is_queue: whether many tickets may be open at once.
        rounds: the most orders, if there is a limit. Without one, `orders` never run out.
        labels, taught: how many tickets were answered, and how many labels were taught.
        tallies: for each source, item and arm, its labels' count, mean and squared deviations' sum.
        audits: the score of each audit, by the step of its answer, its ticket and its action.
    """

    paid: np.ndarray
    outstanding: np.ndarray
    rated: np.ndarray
    is_queue: bool
    rounds: int | None
    orders: Orders
    steps: int = 0
    labels: int = 0
    taught: int = 0
    tickets: dict[int, Purchase] = dataclasses.field(default_factory=dict)
    tallies: dict[tuple[int, ...], tuple[float, ...]] = dataclasses.field(default_factory=dict)
    audits: dict[tuple[int, ...], tuple[float, ...]] = dataclasses.field(default_factory=dict)

    @staticmethod
    def empty(problem: Problem) -> "AgentProgress":
        labels = problem.label_model
        paid = np.zeros((len(labels.resolved), problem.arms), np.int32)
        rounds, orders = labels.rounds, Orders(labels.rounds or MAX_HORIZON, 0)
        rated = np.zeros(problem.shape_of_item_counts, np.int32)
        return AgentProgress(paid, paid.copy(), rated, labels.is_delayed, rounds, orders)

    def copy(self) -> "AgentProgress":
        return AgentProgress(**{name: copy.copy(value) for name, value in vars(self).items()})

    @property
    def orders_sent(self) -> int:
        return (self.rounds or MAX_HORIZON) - self.orders.left

    def unpaid_step(self) -> list[Change]:
        changes: list[Change] = [(setattr, self, "steps", self.steps + 1)]
        if self.orders.size:  # most steps have no order to send, and each microsecond counts
            changes.append((setattr, self, "orders", self.orders.after_step(0)))
        return changes

    def paid_step(
        self, action: int, source: int, context: np.ndarray | None, asked: int
    ) -> tuple[Purchase, list[Change]]:
        """`asked` is 1 if the policy wants the label, and 0 if only the audit does."""
        order, step = self.orders_sent + 1 if self.rounds else asked, self.steps + 1
        place = source - 1, action
        own = place if self.rated.ndim > 1 else action
        fields = action, source, order, self.rated.item(own), context
        purchase = tuple.__new__(Purchase, fields)  # in half the time
        changes = [
            (setattr, self, "steps", step),
            (setitem, self.rated, own, purchase.item + 1),
            (setitem, self.paid, place, self.paid.item(place) + 1),
            (setitem, self.tickets, step, purchase),
            (setitem, self.outstanding, place, self.outstanding.item(place) + asked),
        ]
        if self.rounds:
            changes.append((setattr, self, "orders", self.orders.after_step(1)))
        return purchase, changes

    def reopen(self, ticket: int, purchase: Purchase) -> None:
        """For a ticket that is read from a file."""
        self.tickets[ticket] = purchase
        self.outstanding[purchase.source - 1, purchase.action] += purchase.order > 0

    def close(self, ticket: int) -> list[Change]:
        action, source, order, _, _ = self.tickets[ticket]
        place = source - 1, action
        left = self.outstanding.item(place) - (order > 0)
        return [(delitem, self.tickets, ticket), (setitem, self.outstanding, place, left)]

    def tally(self, purchase: Purchase, reward: float, items: int) -> Change:
        """By Welford's update, which stays accurate far from 0. Unshared items share one key."""
        action, source, _, item, _ = purchase
        key = source, item % items if items else 0, action
        count, mean, scatter = self.tallies.get(key, (0.0, 0.0, 0.0))
        step = (reward - mean) / (n := count + 1.0)
        return setitem, self.tallies, key, (n, mean + step, scatter + count * n * step * step)

    def checked(self, ticket: int) -> str:
        """An open ticket, with a digest of all that its label will be credited to."""
        action, source, _, item, context = self.tickets[ticket]
        facts = [ticket, action, source, item, *(() if context is None else context)]
        return f"t{ticket}-{hashlib.sha256(np.array(facts, '<f8').tobytes()).hexdigest()[:8]}"

    def find(self, given: object) -> int:
        """The open ticket that a user means. Outside a queue, None stands for the only one."""
        if given is None and not self.is_queue:
            if not self.tickets:
                raise InputError("no reward is awaited: one follows each `act` that says to pay")
            return next(iter(self.tickets))
        if type(given) is int and given in self.tickets:
            return given
        return self._outstanding(*_parsed(given))

    def _outstanding(self, ticket: int, checked: str | None) -> int:
        if ticket in self.tickets:
            if checked and checked != self.checked(ticket):
                raise InputError(
                    f"ticket {checked} is another agent's: this one's step {ticket} paid for "
                    "something else. Give the label to the agent, or the copy, that asked for it"
                )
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

    def find_all(self, given: Iterable[object]) -> list[int]:
        tickets: dict[int, None] = {}
        for one in given:
            ticket = self._outstanding(*_parsed(one))
            if ticket in tickets:
                raise InputError(f"ticket {ticket} is given twice")
            tickets[ticket] = None
        return list(tickets)


def _parsed(given: object) -> tuple[int, str | None]:
    """A ticket's number, and its checked form if given. A spreadsheet may give 17.0 or "17"."""
    value = given[()] if isinstance(given, np.ndarray) else given
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 20:
        return int(value), None
    if isinstance(value, str) and (checked := _CHECKED.fullmatch(value.strip().lower())):
        return int(checked[1]), checked[0]
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and value % 1 == 0:
        return int(value), None  # type: ignore[call-overload]
    raise InputError(
        "a ticket is a whole number, the `ticket` of a decision that pays, "
        f"not {reprlib.repr(given)}. The text from `checked_ticket` will do too"
    )
