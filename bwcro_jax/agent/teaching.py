"""Gives a policy labels that its user had already. They take no step, and cost nothing."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bwcro_jax.agent.inputs import ItemReader, Label, LabelReader, NameLookup, is_many, listed
from bwcro_jax.agent.runner import Runner
from bwcro_jax.agent.setup import Setup
from bwcro_jax.agent.tickets import AgentProgress, Purchase
from bwcro_jax.atomic import commit
from bwcro_jax.core import InputError
from bwcro_jax.core.component import with_fields
from bwcro_jax.errors import naming
from bwcro_jax.policies.wrappers.base import Counted

# Each arm's label and context, for one item.
TaughtItem = list[tuple[int, Label, np.ndarray | None]]


def taught_items(
    setup: Setup, items: ItemReader, given: object, action: Any, reward: Any, true_class: Any
) -> Iterator[TaughtItem]:
    problem, answers = setup.problem, setup.table.answers
    values = reward if true_class is None else true_class
    if not is_many(values) or (action is None and true_class is None):
        raise InputError("give lists of `action` and `reward`, or a list of `true_class`")
    count, reader = len(values), LabelReader(problem, setup.table.classes)
    named = {"action": action, "reward": reward, "true_class": true_class}
    columns = [listed(name, column, count, "label") for name, column in named.items()]
    played = items.played(given)
    if played is not None and action is None:
        raise InputError("without `action`, each item needs the contexts of all arms")
    contexts = _contexts(items, given, played, count)
    by_position = NameLookup("action", problem.arms)
    by_name = NameLookup("action", problem.arms, answers)
    for at, (arm, value, truth, context) in enumerate(zip(*columns, contexts, strict=True)):
        with naming(f"label {at}"):
            if action is not None:
                arms = [_arm(arm, by_name, by_position)]
            elif problem.reveals == "class":
                arms = [int(reader.payoffs_of(truth).argmax())]
            else:  # a class tells what every answer would have paid
                arms = list(range(problem.arms))
            labels = [reader.label(one, value, truth) for one in arms]
        yield [
            (one, label, context if context is None or played is not None else context[one])
            for one, label in zip(arms, labels, strict=True)
        ]


def _arm(given: object, by_name: NameLookup, by_position: NameLookup) -> int:
    """Text is an arm's name. A number is its position or its name, and must not be both."""
    if isinstance(given, str):
        return by_name.position(given)
    if len({by_name.find(given), by_position.find(given)} - {-1}) > 1:
        raise InputError(
            f"action = {given} could be an arm's position or its name: give names as text"
        )
    return by_name.find(given) if by_name.find(given) >= 0 else by_position.position(given)


def _contexts(
    items: ItemReader, given: object, played: np.ndarray | None, count: int
) -> Iterable[np.ndarray | None]:
    if not items.dim:
        return [items.one(given)] * count
    size, contexts = (
        (len(played), played) if played is not None else items.many(given, labelled=True)[:2]
    )
    if size != count:
        raise InputError(f"there are {size:,} items for {count:,} labels")
    return contexts


def teach(
    setup: Setup,
    runner: Runner,
    progress: AgentProgress,
    taught: Iterable[TaughtItem],
    source: object,
) -> None:
    """It changes `progress` and the runner's working state."""
    names = list(setup.problem.label_model.sources or ())
    if source is None and len(names) > 1:
        raise InputError(f"give the `source` that these labels are like: one of {names}")
    if source is not None and not names:
        raise InputError("`source` is given, but the agent's labels name no sources")
    number = 1 if source is None else 1 + NameLookup("source", len(names), names).position(source)
    check_teachable(setup, runner)
    rated = progress.rated[number - 1] if progress.rated.ndim > 1 else progress.rated
    with uncounted(runner):
        for item in taught:
            for action, label, context in item:
                purchase = Purchase(action, number, 0, rated.item(action), context)
                runner.learn(purchase, label, age=0)
                commit([progress.tally(purchase, label.reward, setup.problem.items)])
                rated[action] += 1
            progress.taught += 1


def check_teachable(setup: Setup, runner: Runner) -> None:
    if not (labels := setup.problem.label_model).is_delayed:
        with naming("a label from before is like a late one"):
            setup.policy.check(with_fields(setup.problem, labels=with_fields(labels, delay=1)))
            runner.checked_shapes(late=True)


@contextlib.contextmanager
def uncounted(runner: Runner) -> Iterator[None]:
    """For labels that the policy did not ask for."""
    before = runner.working_state if isinstance(runner.like.state, Counted) else None
    yield
    if before is not None:
        runner.working_state = _uncounted(runner.working_state, before)


def _uncounted(after: object, before: object) -> object:
    """What the policy has learnt, with the counts of `budget` and `fixed_n` as they were."""
    if isinstance(after, Counted) and isinstance(before, Counted):
        return before._replace(base=_uncounted(after.base, before.base))
    return after
