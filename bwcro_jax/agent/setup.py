"""Checks an agent's arguments as a sweep checks its spec, and prepares the policy."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bwcro_jax.agent.decisions import Answer
from bwcro_jax.agent.inputs import NameLookup
from bwcro_jax.agent.runner import Runner
from bwcro_jax.agent.stepping import RunnerConfig
from bwcro_jax.compiler.tiles import Engine
from bwcro_jax.core import Env, InputError, Labels, NonNegative, Policy, Problem
from bwcro_jax.core.component import Probability, with_fields
from bwcro_jax.core.problem import check_labels
from bwcro_jax.core.validation import checked_scalar
from bwcro_jax.data.features.encoder import Encoder
from bwcro_jax.engine.batch.job import Precision
from bwcro_jax.engine.scope import Scope
from bwcro_jax.engine.trial.streams import trial_keys
from bwcro_jax.envs.from_data import Facts
from bwcro_jax.errors import naming
from bwcro_jax.limits import MAX_HORIZON
from bwcro_jax.spec.axes import without_axes
from bwcro_jax.spec.cell import (
    answer_and_class_names,
    load_env,
    policy_for,
    problem_of,
    validate_problem,
)
from bwcro_jax.spec.components import (
    AnyPolicy,
    LabelsLike,
    PolicyLike,
    build,
    check_rounding,
    validate_fields,
)
from bwcro_jax.spec.keys import Horizon, Seed, TrialNumber


@dataclasses.dataclass(frozen=True)
class Options:
    horizon: Horizon | None
    cost: NonNegative
    seed: Seed
    trial: TrialNumber
    precision: Precision
    engine: Engine = "auto"
    audit: Probability = 0.0

    @staticmethod
    def of(given: Mapping[str, object]) -> "Options":
        values = validate_fields(Options, given, lambda key, *rest: checked_scalar(key.name, *rest))
        return Options(**values)


class TableInfo(NamedTuple):
    """What an agent keeps of the table that its problem came from, if it came from one.

    `answers` and `classes` are names. `values` are the answers in the types that the table has.
    """

    answers: Sequence[str] = ()
    classes: Sequence[str] = ()
    encoder: Encoder | None = None
    codes: np.ndarray | None = None
    values: Sequence[Answer] = ()


class Setup(NamedTuple):
    """The `policy` is as the user gave it, and the `problem` holds its labels."""

    policy: AnyPolicy
    problem: Problem
    table: TableInfo
    options: Options

    @property
    def last_step(self) -> int:
        return self.options.horizon or MAX_HORIZON

    def has_bounded_labels(self) -> bool:
        return self.problem.rewards != "real" and "noise_var" not in self.problem.label_model.in_use

    def audit_source(self) -> int:
        """The most accurate source that has no bias, counted from 1."""
        sources = enumerate(self.problem.label_model.resolved, 1)
        fit = [(one.noise.moments().added, at) for at, one in sources if one.bias_sd is None]
        if self.problem.label_model.rounds or not fit:
            raise InputError("an audit needs a source with no bias, and cannot wait for `rounds`")
        return min(fit)[1]

    def spent(self, paid: np.ndarray) -> float:
        bills = zip(self.problem.label_model.resolved, paid, strict=True)
        fees = (s.price * np.sum(n if s.prices is None else n * s.prices) for s, n in bills)
        return self.options.cost * float(sum(fees))

    def runner(self) -> Runner:
        options = self.options
        given: PolicyLike = {"kind": "doubling", "base": self.policy}
        policy = policy_for(
            self.policy if options.horizon else given, self.problem, options.cost, self.last_step
        )
        key = trial_keys(options.seed, np.array(options.trial))
        numbers: tuple[Any, ...] = float(options.cost), self.last_step, key
        config = RunnerConfig(policy, self.problem, *numbers)
        return Runner(config, options.precision, options.engine)


def checked_setup(
    policy: PolicyLike, problem: Problem | Env, labels: LabelsLike | None, options: Options
) -> Setup:
    table = TableInfo()
    with naming("problem"):
        if isinstance(problem, Env):
            env = load_env(without_axes(build(problem, Env)), Path())
            with Scope.of(env).entered():
                problem, table = problem_of(env), _table_of(env)
        problem = _with_payoffs(validate_problem(problem))
    if labels is not None:
        with naming("labels"):
            problem = with_fields(problem, labels=without_axes(build(labels, Labels)))
    check_labels(problem)
    built = without_axes(build(policy, Policy))
    if options.precision == "float32":
        check_rounding({"labels": problem.labels, "policy": built})
    return Setup(built, problem, table, options)


def _table_of(env: Env) -> TableInfo:
    table = TableInfo(*answer_and_class_names(env))
    facts, codes = getattr(env, "facts", None), getattr(env, "codes", None)
    if not isinstance(facts, Facts):
        return table
    table = table._replace(values=_as_given(table, facts.values))
    if facts.encoder is not None and codes is not None:
        return table._replace(encoder=facts.encoder, codes=np.asarray(codes))
    return table


def _as_given(table: TableInfo, given: Sequence[object]) -> list[Answer]:
    """Each answer as the cell that it was read from. One that JSON could not hold stays text."""
    plain = (value.item() if isinstance(value, np.number | np.bool_) else value for value in given)
    cells = [value for value in plain if isinstance(value, Answer)]
    names = table.classes or table.answers
    find = NameLookup("class", len(names), names).find
    found = {names[at]: value for value in cells if (at := find(value)) >= 0}
    # An answer that no row has is a number too, if the others are.
    are_numbers = bool(cells) and not any(isinstance(value, str) for value in cells)
    return [
        found.get(name, int(name) if are_numbers and name.removeprefix("-").isdecimal() else name)
        for name in table.answers
    ]


def _with_payoffs(problem: Problem) -> Problem:
    """By default each arm names a class, and pays 1 for being right."""
    if problem.payoffs is None:
        right = np.eye(problem.arms, dtype=np.float32) if problem.reveals == "class" else None
        return with_fields(problem, payoffs=right)
    if np.ndim(problem.payoffs) != 2 or np.shape(problem.payoffs)[1] != problem.arms:
        raise InputError(f"payoffs needs a row for each class, and {problem.arms} columns")
    return problem
