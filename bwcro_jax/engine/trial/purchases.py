"""A label's way from the step that pays for it to the policy that learns from it."""

from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Feedback, Labels, State
from bwcro_jax.core.delivery import DELAYS, Pending
from bwcro_jax.engine.trial import calls, streams
from bwcro_jax.engine.trial.queues import Queue, QueueEntry, RingBuffer, empty_queue
from bwcro_jax.engine.trial.setting import Setting, as_arrays
from bwcro_jax.engine.trial.streams import Stream
from bwcro_jax.envs.synthetic import standard_normal
from bwcro_jax.limits import MAX_HORIZON

# Where a label's draws lie in a stream: (t, 0), or (the arm's earlier labels, 1 + the arm).
Position = tuple[Array, Array | int]


class Purchases(NamedTuple):
    """A trial's labels on their way. There is no `queue` if all of them arrive at once."""

    pending: Pending
    queue: Queue | None


class Receipt(NamedTuple):
    """What a label, if it was paid for, will say; whether it is lost; its delay once it is sent."""

    reported: Feedback
    lost: Array
    delay: Array


class Receiver(NamedTuple, Generic[State]):
    """What an arriving label changes."""

    state: State
    has_nan: Array
    pending: Pending


def _entry(setting: Setting, label: Feedback, paid_on: Array, lost: Array) -> QueueEntry:
    """Leave out what is known without storing it."""
    in_use = setting.config.label_keys
    source = label.source if "sources" in in_use else None
    stored = label._replace(age=None, source=source)  # type: ignore[arg-type]
    return QueueEntry(stored, paid_on, lost if "lost" in in_use else None)


def init_purchases(setting: Setting, like: Feedback) -> Purchases | None:
    if (labels := setting.labels) is None:
        return None
    entry = _entry(setting, like, jnp.int32(0), jnp.array(False))
    pending = Pending.empty(len(labels.resolved), setting.problem.arms, labels.rounds)
    return Purchases(pending, empty_queue(labels, setting.config, entry))


def _sample_delay(labels: Labels, source: Array, key: Array, position: Position) -> Array:
    """How many steps one delivery takes (int32)."""
    uniform = streams.two_uniforms(key, Stream.DELIVERY, *position)[1]
    delays = (
        DELAYS[each.delay_law].sample(jnp.asarray(each.delay, jnp.int32), uniform)
        for each in labels.resolved
    )
    whole = [jnp.minimum(delay, MAX_HORIZON).astype(jnp.int32) for delay in delays]
    return jnp.stack(whole)[(source - 1).astype(jnp.uint32)]


def purchase(
    setting: Setting,
    purchases: Purchases,
    state: State,
    truth: Feedback,
    paid: Array,
    key: Array,
    t: Array,
    position: Position,
    rating: Array | None,
) -> tuple[Purchases, Receiver[State], Array, Receipt]:
    """Order this step's label if it is `paid` for, and learn from all that are due.

    `rating` is what the source says, if the environment has that, or else NaN or None. The third
    value is the fee, as a multiple of the cost.
    """
    problem, (before, queue) = as_arrays(setting.problem), purchases
    labels, row = setting.problem.label_model, (truth.source - 1).astype(jnp.uint32)
    terms = jax.tree.map(lambda rows: rows[row], labels.terms(problem.arms))
    fee = jnp.where(paid, terms.prices[truth.action.astype(jnp.uint32)], 0)
    uniforms = streams.two_uniforms(key, Stream.LABEL_ERROR, *position)
    label = terms.noise.sample(truth, problem.payoffs, setting.config.label_keys, uniforms)
    if terms.bias_sd is not None:  # a function of the source and the arm, so fixed in a trial
        draw = streams.two_uniforms(key, Stream.LABEL_BIAS, row, truth.action)[0]
        label = label._replace(reward=label.reward + terms.bias_sd * standard_normal(draw))
    if rating is not None:
        label = label._replace(reward=jnp.where(jnp.isnan(rating), label.reward, rating))
    lost = streams.two_uniforms(key, Stream.DELIVERY, *position)[0] < terms.lost
    entry = _entry(setting, label, jnp.where(paid, t, 0), lost)

    def receive(receiver: Receiver[State], due: Array | bool, entry: QueueEntry) -> Receiver[State]:
        source = jnp.int32(1) if entry.feedback.source is None else entry.feedback.source
        label = entry.feedback._replace(age=t - entry.paid_on, source=source)
        arrived = due if entry.lost is None else due & ~entry.lost
        state, has_nan = calls.learn_if(arrived, setting.policy, receiver.state, label)
        pending = receiver.pending.add(source, label.action, -jnp.asarray(due, jnp.int32))
        return Receiver(state, receiver.has_nan | has_nan, pending)

    after = before.after_step(truth.source, truth.action, paid)
    receiver = Receiver(state, jnp.array(False), after)
    if queue is None:
        delay, receiver = jnp.int32(0), receive(receiver, paid, entry)
    elif isinstance(queue, RingBuffer):
        delay = _sample_delay(labels, jnp.int32(1), key, position)
        queue, receiver = queue.push(t, entry).deliver(t, delay, receive, receiver)
    else:
        opens, sends = jnp.array(True), paid  # without `rounds`, every label is an order
        if before.orders and after.orders:
            opens, sends = before.orders.size == 0, after.orders.left < before.orders.left
            position = labels.rounds - before.orders.left, 0  # an order's labels share one draw
        delay = _sample_delay(labels, truth.source, key, position)
        queue = queue.push(entry, delay, opens).send_order(t, sends)
        queue, receiver = queue.deliver(t, receive, receiver)
    return Purchases(receiver.pending, queue), receiver, fee, Receipt(label, lost, delay)
