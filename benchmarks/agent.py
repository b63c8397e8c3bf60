"""What a step of `bw.Agent` costs: `python -m benchmarks.agent [steps]`, in a few minutes.

A step is one `act`, and one `learn` if it paid. Labels are cheap, so that many steps pay.
"""

import collections
import copy
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bwcro_jax as bw

_REPEATS, _DELAY, _BATCH = 5, 100, 500
_COST = 1e-4
_EMBEDDING = 384  # the features of a small sentence encoder


class Work(NamedTuple):
    """An item for each step, and `[steps, arms]` rewards or, as `true_class`, `[steps]` classes."""

    items: Any
    truth: np.ndarray

    def learn(self, agent: bw.Agent, ticket: Any, action: Any) -> None:
        if self.truth.ndim == 1:
            agent.learn(true_class=self.truth[ticket - 1], ticket=ticket)
        else:
            agent.learn(self.truth[ticket - 1, action], ticket)


def one_at_a_time(agent: bw.Agent, work: Work, delay: int = 0) -> None:
    waiting = collections.deque[tuple[int, int]]()
    for t, item in enumerate(work.items, 1):
        if (decision := agent.act(item)).pay:
            waiting.append((t, decision.action))
        if waiting and waiting[0][0] + delay == t:
            work.learn(agent, *waiting.popleft())


def queued(agent: bw.Agent, work: Work) -> None:
    one_at_a_time(agent, work, _DELAY)


def batched(agent: bw.Agent, work: Work) -> None:
    for first in range(0, len(work.items), _BATCH):
        batch = agent.act_batch(work.items[first : first + _BATCH])
        paid = batch[batch.pay]
        work.learn(agent, paid.ticket.to_numpy(int), paid.action.to_numpy())


class Case(NamedTuple):
    name: str
    policy: str
    problem: bw.Problem | bw.Env
    loop: Callable[[bw.Agent, Work], None]
    work: Work
    engine: Any = "native"


def cases(steps: int) -> Iterator[Case]:
    random = np.random.default_rng(0)
    coins = Work([None] * steps, 1.0 * (random.random((steps, 2)) < 0.5))
    for policy in ("ucb", "thompson", "voi"):
        yield Case("2 arms", policy, bw.Problem(arms=2), one_at_a_time, coins)
    yield Case("2 arms, on xla", "ucb", bw.Problem(arms=2), one_at_a_time, coins, "xla")
    yield Case(f"2 arms, delay {_DELAY}", "voi", bw.Problem(arms=2), queued, coins)

    contexts = random.normal(size=(steps, 5, 10)) / 10**0.5
    linear = Work(contexts, contexts[..., 0] + random.normal(size=(steps, 5)) / 2)
    problem, shape = bw.Problem(arms=5, dim=10, rewards="real"), "5 arms × 10 features"
    for policy in ("linucb", "linear_voi"):
        yield Case(shape, policy, problem, one_at_a_time, linear)
    yield Case(f"{shape}, delay {_DELAY}", "linear_voi", problem, queued, linear)
    yield Case(f"{shape}, batches of {_BATCH}", "linear_voi", problem, batched, linear)

    rows = pd.DataFrame(random.normal(size=(steps, 7)), columns=list("abcdefg"))
    rows["site"] = random.choice(["home", "shop", "work"], steps)
    classes = np.where(rows.a + random.normal(size=steps) > 0, "spam", "fine")
    table = bw.envs.Classification(table=rows.assign(kind=classes), reveals="class").load()
    dicts = Work(rows[: steps // 20].to_dict("records"), classes)
    yield Case("raw rows of 8 columns, as dicts", "logistic_voi", table, one_at_a_time, dicts)
    yield Case(f"raw rows, frames of {_BATCH}", "logistic_voi", table, batched, Work(rows, classes))

    few = max(steps // 20, 20)
    contexts = random.normal(size=(few, 5, _EMBEDDING)) / _EMBEDDING**0.5
    linear = Work(contexts, contexts[..., 0] + random.normal(size=(few, 5)) / 2)
    problem = bw.Problem(arms=5, dim=_EMBEDDING, rewards="real")
    for policy in ("linucb", "linear_voi"):
        yield Case(f"5 arms × {_EMBEDDING} features", policy, problem, one_at_a_time, linear)
    vectors = random.normal(size=(2 * _EMBEDDING + few, _EMBEDDING))
    classes = np.where(vectors[:, 0] + random.normal(size=len(vectors)) > 0, "spam", "fine")
    rows = pd.DataFrame(vectors).add_prefix("x").assign(kind=classes)
    table = bw.envs.Classification(table=rows, reveals="class", components=_EMBEDDING).load()
    arrays = Work(vectors[:few], classes)
    yield Case(f"raw rows of {_EMBEDDING} floats", "logistic_voi", table, one_at_a_time, arrays)


def measured(case: Case, repeats: int) -> Sequence[str]:
    steps, labels = len(case.work.items), None if case.loop is one_at_a_time else {"delay": _DELAY}
    started = time.perf_counter()
    fresh = bw.Agent(
        case.policy, case.problem, horizon=10**6, cost=_COST, labels=labels, engine=case.engine
    )
    making, seconds = time.perf_counter() - started, []
    for _ in range(repeats):
        agent, started = copy.copy(fresh), time.perf_counter()
        case.loop(agent, case.work)
        seconds.append(time.perf_counter() - started)
    step = f"{1e6 * statistics.median(seconds) / steps:,.1f}"
    return f"`{case.policy}`", case.name, step, f"{agent.labels / steps:.0%}", f"{making:.1f}"


def main(steps: int = 10_000) -> None:
    print("| policy | problem | µs a step | steps that learn | seconds to make |")
    print("|---|---|---|---|---|")
    for case in cases(steps):
        print("|", " | ".join(measured(case, _REPEATS)), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
