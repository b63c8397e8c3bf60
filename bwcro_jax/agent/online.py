"""The agent: one trial of a policy, whose items and labels come from its user."""

import contextlib
import copy
import operator
import os
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bwcro_jax.agent import files, teaching
from bwcro_jax.agent.audit import audit_report, is_audited
from bwcro_jax.agent.decisions import Decision, DecisionFormat
from bwcro_jax.agent.inputs import ItemReader, LabelReader, is_many, listed
from bwcro_jax.agent.report import report
from bwcro_jax.agent.setup import Options, checked_setup
from bwcro_jax.agent.tickets import AgentProgress
from bwcro_jax.atomic import Change, commit
from bwcro_jax.compiler.tiles import Engine, warn_of_slow_engine
from bwcro_jax.core import Env, InputError, Positive, Problem
from bwcro_jax.core.validation import checked_scalar
from bwcro_jax.data.tables.frames import RawRows
from bwcro_jax.engine.batch.job import Precision
from bwcro_jax.errors import naming
from bwcro_jax.limits import MAX_BATCH
from bwcro_jax.spec.components import LabelsLike, PolicyLike

_FOR_A_QUEUE = 'tell the agent how many steps a label takes, as in labels={"delay": 100}'


class Agent:
    """Runs any policy in your own loop: `act`, and `learn` each label that it asked to pay for.

    Args:
        policy: as for `run`, without grid axes.
        problem: a `Problem`, or an environment to take one from. A table or a log also brings
            its names and its encoder, so that the agent takes raw rows.
        horizon: the number of steps. None, if it is not known, puts the policy under `Doubling`.
        cost: the price of a label, in units of reward.
        labels: what the policy is told of its labels. With a `delay` or `rounds`, many can be
            outstanding.
        audit: the probability with which each decision is also checked, for `audit_report`.
        seed, trial: the random stream, which is the one that `trace` gives the same trial.

    Misuse raises `InputError`, and leaves the agent as it was. A call that Ctrl-C interrupts has
    taken full effect or none: `steps`, `tickets` and `taught` say which.

    >>> import bwcro_jax as bw
    >>> agent = bw.Agent("ucb", bw.Problem(arms=2), horizon=50, cost=1, labels={"delay": 5})
    >>> first, second = agent.act(), agent.act()
    >>> agent.learn(1.0, second.ticket)
    >>> agent.steps, agent.labels, list(agent.tickets)
    (2, 1, [1])
    """

    _last_decision: Decision | pd.DataFrame | None = None

    def __init__(
        self,
        policy: PolicyLike,
        problem: Problem | Env,
        *,
        horizon: int | None,
        cost: float,
        labels: LabelsLike | None = None,
        audit: float = 0.0,
        seed: int = 0,
        trial: int = 0,
        precision: Precision = "float32",
        engine: Engine = "auto",
    ) -> None:
        given = {"horizon": horizon, "cost": cost, "seed": seed, "trial": trial, "audit": audit}
        options = Options.of(given | {"precision": precision, "engine": engine})
        setup = checked_setup(policy, problem, labels, options)
        self._assemble((setup, setup.runner(), AgentProgress.empty(setup.problem), []), {})

    def _assemble(self, parts: files.AgentParts, versions: files.Versions) -> None:
        self._setup, self._runner, self._progress, columns = parts
        self._versions = versions
        problem, table = self._setup.problem, self._setup.table
        self._last_step = self._setup.last_step
        self._items = ItemReader(problem.arms, problem.dim, table.encoder, table.codes, columns)
        self._reader = LabelReader(problem, table.classes)
        answers = table.values or table.answers
        sources = list(problem.label_model.sources or ())
        self._format = DecisionFormat(
            answers, sources, self._progress.rounds is not None, problem.items > 0
        )
        self._audit_source, self._learns_from_audits = 0, False
        if self._setup.options.audit:
            self._audit_source = self._setup.audit_source()
            with contextlib.suppress(InputError):
                teaching.check_teachable(self._setup, self._runner)
                self._learns_from_audits = True
        if self._runner.obstacle:
            warn_of_slow_engine("the agent", self._runner.obstacle)

    @property
    def steps(self) -> int:
        """How many times it has acted."""
        return self._progress.steps

    @property
    def labels(self) -> int:
        """How many of the labels that it paid for have been given to it."""
        return self._progress.labels

    @property
    def taught(self) -> int:
        """How many labels `teach` has given it."""
        return self._progress.taught

    @property
    def last_decision(self) -> Decision | pd.DataFrame | None:
        """The result of the last `act` or `act_batch` that took effect. It is not saved."""
        return self._last_decision

    @property
    def spent(self) -> float:
        """The cost of every label that it paid for, whether or not it arrived."""
        return self._setup.spent(self._progress.paid)

    @property
    def tickets(self) -> dict[int, Decision]:
        """The decision behind each outstanding ticket, oldest first."""
        found = self._progress.tickets.items()
        return {ticket: self._format.decision(one.action, ticket, one) for ticket, one in found}

    @property
    def pending(self) -> int | None:
        """The arm of the oldest outstanding ticket, if there is one."""
        return next((purchase.action for purchase in self._progress.tickets.values()), None)

    @property
    def orders_left(self) -> int | None:
        """Under `rounds`, the orders that are not yet sent, the open one included."""
        return None if self._progress.rounds is None else self._progress.orders.left

    @property
    def state(self) -> Any:
        """A copy of the policy's state, as NumPy arrays."""
        return self._runner.state

    @property
    def engine(self) -> str:
        """What runs the policy: "native" or "xla"."""
        return self._runner.engine

    def report(self) -> pd.DataFrame:
        """Each arm's `estimate`, `low` and `high` (95%), `p_best`, `labels`, and `spent`."""
        return report(self._setup, self._progress)

    def audit_report(self, labels_per_false_alarm: float = 3000) -> pd.Series:
        """The audit's `estimate`, `low` and `high` (95%, at all times), `labels`, and `alarms`."""
        if not self._audit_source:
            raise InputError("this agent checks no random sample: make it with audit=0.05, say")
        threshold = checked_scalar("labels_per_false_alarm", labels_per_false_alarm, Positive)
        return audit_report(self._setup, self._progress.audits, threshold)

    def __repr__(self) -> str:
        return f"<Agent {self._setup.policy}: steps={self.steps}, labels={self.labels}>"

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def act(self, contexts: RawRows | None = None) -> Decision:
        """Take a step on one item: its `[arms, dim]` contexts, or a raw row of the table."""
        if self._progress.tickets and not self._progress.is_queue:
            raise InputError(
                f"step {self.steps} paid for a reward: give it to `learn`, or call `skip` if it "
                f"will not arrive. To go on while you wait, {_FOR_A_QUEUE}"
            )
        self._check_room(1)
        self._runner.recover()
        decision, changes = self._step(self._progress, self._items.one(contexts))
        if contexts is not None and type(contexts) is not np.ndarray:
            changes += self._items.note(contexts)
        changes.append((setattr, self, "_last_decision", decision))
        self._runner.commit(changes)
        return decision

    def act_batch(self, items: RawRows | int) -> pd.DataFrame:
        """Take a step on each item in turn, and return a row for each decision.

        `items` is raw rows, `[items, arms, dim]` contexts, or without contexts a number of steps.
        """
        if not self._progress.is_queue:
            raise InputError(f"the labels of a batch arrive after it, so {_FOR_A_QUEUE}")
        progress, reader, changes = self._begin_transaction()
        batch, decisions = reader.many(items), []
        if batch.size > MAX_BATCH:
            raise InputError(f"{batch.size:,} items are past a batch's limit of {MAX_BATCH:,}")
        self._check_room(batch.size)
        for contexts in batch.contexts:
            decision, step = self._step(progress, contexts)
            commit(step)
            decisions.append(decision)
        frame = self._format.frame(decisions, batch.row_names)
        self._runner.commit([*changes, (setattr, self, "_last_decision", frame)])
        return frame

    def _begin_transaction(self) -> tuple[AgentProgress, ItemReader, list[Change]]:
        """Copies for a call of many steps to work on, and the changes that make them its own."""
        self._runner.recover()
        progress, items = self._progress.copy(), copy.copy(self._items)
        changes = [(setattr, self, "_progress", progress), (setattr, self, "_items", items)]
        return progress, items, changes

    def _check_room(self, steps: int) -> None:
        if steps > (left := self._last_step - self._progress.steps):
            fault = f"all {self._last_step:,} steps of the horizon are taken"
            if left:
                fault = f"the batch has {steps:,} items, and the horizon has {left:,} steps left"
            raise InputError(f"{fault}; an agent made with horizon = None needs no end")

    def _step(
        self, progress: AgentProgress, contexts: np.ndarray | None
    ) -> tuple[Decision, list[Change]]:
        action, asked = self._runner.act(progress, contexts)
        audited = self._audit_source and is_audited(self._setup.options, progress.steps + 1)
        source = self._audit_source if audited else asked
        if not source or not progress.orders.left:
            return self._format.decision(action), progress.unpaid_step()
        context = None if contexts is None else self._runner.played(action)
        purchase, paying = progress.paid_step(action, source, context, 1 if asked else 0)
        return self._format.decision(action, progress.steps + 1, purchase), paying

    def checked_ticket(self, ticket: ArrayLike) -> str | list[str]:
        """An outstanding ticket, or a list of them, as text that carries a check: "t17-5be1c9a0".

        `learn` and `skip` take it as a ticket, and refuse it if their own step of that number paid
        for something else, as in a copy that has acted on other items.
        """
        progress = self._progress
        if is_many(ticket):
            return list(map(progress.checked, progress.find_all(ticket)))
        return progress.checked(progress.find(ticket))

    def learn(
        self,
        reward: ArrayLike | None = None,
        ticket: ArrayLike | None = None,
        *,
        true_class: ArrayLike | None = None,
    ) -> None:
        """Answer a ticket, or a list of them, with the reward before any cost or the true class.

        Without a `delay` or `rounds`, only one can be outstanding, and it may be left out.
        """
        progress = self._progress
        if not is_many(ticket):
            self._runner.recover()
            changes = self._answer(progress, progress.find(ticket), reward, true_class)
            return self._runner.commit(changes)
        if isinstance(ticket, Set | Mapping):
            raise InputError("list the tickets, in the order of their labels")
        tickets = progress.find_all(ticket)
        rewards = listed("reward", reward, len(tickets), "ticket")
        classes = listed("true_class", true_class, len(tickets), "ticket")
        progress, _, changes = self._begin_transaction()
        for one, *label in zip(tickets, rewards, classes, strict=True):
            with naming(f"ticket {one}"):
                commit(self._answer(progress, one, *label))
        self._runner.commit(changes)

    def _answer(
        self, progress: AgentProgress, ticket: int, reward: object, true_class: object
    ) -> list[Change]:
        purchase, problem = progress.tickets[ticket], self._setup.problem
        label = self._reader.label(purchase.action, reward, true_class)
        if purchase.order:
            self._runner.learn(purchase, label, progress.steps - ticket)
        elif self._learns_from_audits:
            with teaching.uncounted(self._runner):
                self._runner.learn(purchase, label, progress.steps - ticket)
        changes, count = progress.close(ticket), (setattr, progress, "labels", progress.labels + 1)
        changes += count, progress.tally(purchase, label.reward, problem.items)
        if self._audit_source and is_audited(self._setup.options, ticket):
            key, best = (progress.steps, ticket, purchase.action), np.array(label.rewards).max()
            score = label.reward == best if problem.reveals == "class" else label.reward
            changes.append((operator.setitem, progress.audits, key, (float(score),)))
        return changes

    def skip(self, ticket: ArrayLike | None = None) -> None:
        """Give up on a ticket, or a list of them, so that the policy stops waiting for it."""
        if not is_many(ticket):
            return commit(self._progress.close(self._progress.find(ticket)))
        progress = self._progress.copy()
        for one in progress.find_all(ticket):
            commit(progress.close(one))
        self._progress = progress

    def teach(
        self,
        items: RawRows | None = None,
        *,
        action: ArrayLike | None = None,
        reward: ArrayLike | None = None,
        true_class: ArrayLike | None = None,
        source: str | None = None,
    ) -> None:
        """Learn from labels that you already have: each item's action and reward, or its class.

        They take no step, and count towards no budget. `source` is the one that they are like.
        """
        progress, reader, changes = self._begin_transaction()
        taught = teaching.taught_items(self._setup, reader, items, action, reward, true_class)
        teaching.teach(self._setup, self._runner, progress, taught, source)
        self._runner.commit(changes)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one file, atomically.

        Without `overwrite`, it refuses a file that is not a saved agent, or that has changed since
        this agent loaded or saved it. It warns as it replaces an agent that it has never seen.
        """
        content = files.pack_agent(self._setup, self._runner, self._progress, self._items.columns)
        files.write(Path(path), content, self._versions, overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str], policy: PolicyLike | None = None) -> Self:
        """Go on from a saved agent. A policy with a class of your own must be passed again."""
        agent = cls.__new__(cls)
        with naming(str(path)):
            contents = files.read(Path(path))
            agent._assemble(files.unpack_agent(contents, policy), contents.versions)
        return agent
