"""A label's way from the step that asks for it to the policy that learns from it."""

import functools
from collections.abc import Callable
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Feedback, Policy, Problem, State
from bwcro_jax.core.policy import calls_update, definers, is_built_in, is_newer
from bwcro_jax.engine import calls, vendor
from bwcro_jax.engine.queues import Calendar, Line, Parcel, Queue, empty_queue
from bwcro_jax.engine.setting import Setting, as_arrays
from bwcro_jax.engine.watch import depends_on


class Account(NamedTuple):
    """A trial's dealings under `[labels]`. `outstanding` is `[sources, arms]`."""

    outstanding: Array
    queue: Queue | None

    def orders(self, setting: Setting) -> tuple[Array, Array] | tuple[None, None]:
        """Under `rounds`, the orders not yet sent and the labels in the open one."""
        if setting.labels is None or setting.labels.rounds is None:
            return None, None
        assert isinstance(self.queue, Calendar)
        return jnp.asarray(
            setting.labels.rounds, jnp.int32
        ) - self.queue.sent, self.queue.order.size


class Receipt(NamedTuple):
    """What a label, if it was paid for, will say; whether it is lost; its delay once it is sent."""

    reported: Feedback
    lost: Array
    delay: Array


class Learner(NamedTuple, Generic[State]):
    """What an arriving label changes."""

    state: State
    spoilt: Array
    outstanding: Array


def _packed(setting: Setting, label: Feedback, paid_on: Array, lost: Array) -> Parcel:
    """Leave out what is known without storing it."""
    used = setting.mechanics.label_keys
    source = label.source if "sources" in used else None
    slim = label._replace(age=None, source=source)  # type: ignore[arg-type]
    return Parcel(slim, paid_on, lost if "lost" in used else None)


def open_account(setting: Setting, like: Feedback) -> Account | None:
    if setting.labels is None:
        return None
    outstanding = jnp.zeros((len(setting.labels.sellers), setting.problem.arms), jnp.int32)
    parcel = _packed(setting, like, jnp.int32(0), jnp.array(False))
    return Account(outstanding, empty_queue(setting, parcel))


def _counted(outstanding: Array, label: Feedback, change: Array) -> Array:
    row, arm = (label.source - 1).astype(jnp.uint32), label.action.astype(jnp.uint32)
    return outstanding.at[row, arm].add(change)


def purchase(
    setting: Setting,
    account: Account,
    state: State,
    truth: Feedback,
    paid: Array,
    key: Array,
    t: Array,
    place: vendor.Place,
) -> tuple[Account, Learner[State], Array, Receipt]:
    """Order this step's label if it is `paid` for, and learn from all that are due.

    The third value is the fee, as a multiple of the cost.
    """
    labels, problem, used = setting.labels, as_arrays(setting.problem), setting.mechanics.label_keys
    assert labels is not None
    terms = vendor.terms_of(labels, problem.arms, truth.source)
    fee = jnp.where(paid, terms.prices[truth.action.astype(jnp.uint32)], 0)
    label = vendor.reported(truth, problem, terms, used, key, place)
    lost = vendor.is_lost(terms, key, place)
    parcel = _packed(setting, label, jnp.where(paid, t, 0), lost)

    def receive(learner: Learner[State], due: Array | bool, parcel: Parcel) -> Learner[State]:
        source = jnp.int32(1) if parcel.feedback.source is None else parcel.feedback.source
        label = parcel.feedback._replace(age=t - parcel.paid_on, source=source)
        arrived = due if parcel.lost is None else due & ~parcel.lost
        state, spoilt = calls.learn_if(arrived, setting.policy, learner.state, label)
        outstanding = _counted(learner.outstanding, label, -jnp.asarray(due, jnp.int32))
        return Learner(state, learner.spoilt | spoilt, outstanding)

    queue: Queue | None = account.queue
    outstanding = _counted(account.outstanding, truth, paid.astype(jnp.int32))
    learner = Learner(state, jnp.array(False), outstanding)
    if queue is None:
        delay, learner = jnp.int32(0), receive(learner, paid, parcel)
    elif isinstance(queue, Line):
        delay = vendor.delay_of(labels, jnp.int32(1), key, place)
        queue, learner = queue.turned(t, parcel, delay, receive, learner)
    else:
        in_orders = labels.rounds is not None  # the labels of one order share one draw
        delay = vendor.delay_of(labels, truth.source, key, (queue.sent, 0) if in_orders else place)
        queue, learner = queue.turned(t, parcel, delay, receive, learner, in_orders)
    return Account(learner.outstanding, queue), learner, fee, Receipt(label, lost, delay)


def credits_late_labels(policy: Policy[State], problem: Problem, label: Feedback) -> bool:
    """Whether it takes a label's context from the label, and not from what the last step kept."""
    if not is_newer(policy, "update"):
        return True
    author, own_step = definers(policy, "learn")[0], is_newer(policy, "step")
    if own_step and (author is Policy or "update" in vars(author)):
        return False
    state, _ = calls.first_state(policy, problem)
    parent: Any = policy
    if author is Policy:
        parent = object.__new__(next(filter(is_built_in, type(policy).__mro__)))
        vars(parent).update(vars(policy))
    elif calls_update(policy, state, label):
        return True
    inherited = functools.partial(type(parent).learn, parent)
    return not own_step and _reads(policy.learn, state, label) == _reads(inherited, state, label)


def _reads(learn: Callable[[State, Feedback], State], state: State, label: Feedback) -> list[bool]:
    """Whether the new state depends on each array of the old one, and on the label's context."""
    leaves, structure = jax.tree.flatten((state, label.context))
    traced_once = jax.jit(lambda state, context: learn(state, label._replace(context=context)))

    def learnt(position: int, leaf: Array) -> object:
        return traced_once(
            *jax.tree.unflatten(structure, [*leaves[:position], leaf, *leaves[position + 1 :]])
        )

    return [depends_on(functools.partial(learnt, at), leaf) for at, leaf in enumerate(leaves)]
