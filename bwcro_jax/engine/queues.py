"""Labels on their way. The work of a step does not grow with the delay in either kind of queue."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Feedback
from bwcro_jax.core.component import Tree
from bwcro_jax.engine.setting import Setting

_END = -1  # of a chain of slots, and out of their range when read as unsigned


class Parcel(NamedTuple):
    """A label, and the step that paid for it, or 0. It has no `age` yet, nor a sole `source`."""

    feedback: Feedback
    paid_on: Array
    lost: Array | None


# (what has been received so far, whether a parcel is due, that parcel) -> what has been received
Receive = Callable[[Tree, Array | bool, Parcel], Tree]


def _shelves(like: Parcel, slots: int) -> Parcel:
    return jax.tree.map(lambda leaf: jnp.zeros((slots, *leaf.shape), leaf.dtype), like)


def _get(rows: Tree, slot: Array) -> Tree:
    return jax.tree.map(lambda leaf: leaf.at[slot.astype(jnp.uint32)].get(mode="clip"), rows)


def _set(rows: Tree, slot: Array, row: Tree) -> Tree:
    """Setting the slot `_END` changes nothing."""
    index = slot.astype(jnp.uint32)
    return jax.tree.map(lambda leaf, new: leaf.at[index].set(new, mode="drop"), rows, row)


class Line(NamedTuple):
    """One fixed delay: a ring with a slot for each step, from which at most one label is due."""

    shelves: Parcel

    def turned(
        self, t: Array, parcel: Parcel, delay: Array, receive: Receive[Tree], received: Tree
    ) -> tuple["Line", Tree]:
        last = len(self.shelves.paid_on) - 1
        shelves = _set(self.shelves, t & last, parcel)
        due = _get(shelves, (t - delay) & last)
        return Line(shelves), receive(received, (due.paid_on == t - delay) & (t > delay), due)


class Order(NamedTuple):
    """The chain of slots that is not sent yet: its ends, its length and its longest delay."""

    first: Array
    size: Array
    delay: Array


class Calendar(NamedTuple):
    """Labels that overtake each other, or come in orders: a chain of slots for each coming step.

    Slots are taken in turn. `following` links each to the next of its chain, and `heads` and
    `tails` hold the ends of each step's chain. Without `rounds`, every label is an order.
    """

    shelves: Parcel
    following: Array
    heads: Array
    tails: Array
    taken: Array
    sent: Array
    order: Order

    def _with_parcel(self, parcel: Parcel, delay: Array) -> "Calendar":
        paid, slots, order = parcel.paid_on > 0, len(self.following), self.order
        slot = jnp.where(paid, self.taken % slots, _END)
        previous = jnp.where(paid & (order.size > 0), (self.taken - 1) % slots, _END)
        return self._replace(
            shelves=_set(self.shelves, slot, parcel),
            following=_set(_set(self.following, slot, jnp.int32(_END)), previous, slot),
            taken=self.taken + paid.astype(jnp.int32),
            order=Order(
                jnp.where(order.size > 0, order.first, slot),
                order.size + paid.astype(jnp.int32),
                jnp.where(paid, jnp.maximum(order.delay, delay), order.delay),
            ),
        )

    def _with_order_sent(self, t: Array, sends: Array) -> "Calendar":
        order, span = self.order, len(self.heads)
        # The calendar reaches past every delay but those that end after the horizon.
        day = jnp.where(sends & (order.delay < span), (t + order.delay) & (span - 1), _END)
        joins = (day != _END) & (_get(self.heads, day) != _END)
        tail = jnp.where(joins, _get(self.tails, day), _END)
        return self._replace(
            following=_set(self.following, tail, order.first),
            heads=_set(self.heads, jnp.where(joins, _END, day), order.first),
            tails=_set(self.tails, day, (self.taken - 1) % len(self.following)),
            sent=self.sent + sends.astype(jnp.int32),
            order=Order(*(jnp.where(sends, 0, value) for value in order)),
        )

    def turned(
        self,
        t: Array,
        parcel: Parcel,
        delay: Array,
        receive: Receive[Tree],
        received: Tree,
        in_orders: bool = False,
    ) -> tuple["Calendar", Tree]:
        queue = self._with_parcel(parcel, delay)
        sends = (queue.order.size > 0) & ((parcel.paid_on == 0) | (not in_orders))
        queue = queue._with_order_sent(t, sends)
        today = t & (len(queue.heads) - 1)

        def deliver(loop: tuple[Array, Tree]) -> tuple[Array, Tree]:
            slot, received = loop
            return _get(queue.following, slot), receive(received, True, _get(queue.shelves, slot))

        first = (_get(queue.heads, today), received)
        _, received = lax.while_loop(lambda loop: loop[0] != _END, deliver, first)
        return queue._replace(heads=_set(queue.heads, today, jnp.int32(_END))), received


Queue = Line | Calendar


def empty_queue(setting: Setting, like: Parcel) -> Queue | None:
    """None if every label arrives at once."""
    labels, span = setting.labels, setting.mechanics.span
    if labels is None or not span:
        return None
    first, *others = labels.sellers
    if not others and first.delay_law == "fixed" and labels.rounds is None:
        return Line(_shelves(like, span))
    slots, zero = setting.mechanics.order_slots or span, jnp.int32(0)
    ends = jnp.full(span, _END, jnp.int32)
    following = jnp.full(slots, _END, jnp.int32)
    return Calendar(_shelves(like, slots), following, ends, ends, zero, zero, Order(*[zero] * 3))
