"""How often an agent's report and its audit hold the truth."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bwcro_jax as bw
from benchmarks.leaderboard.page import Check, Section, paragraphs, table
from bwcro_jax.agent import audit

_RUNS, _AUDIT_RUNS, _STREAMS = 300, 2000, 5
_HORIZON, _MOST_LABELS = 10_000, 3000
_SHARE, _BATCH, _CHANGE, _WITHIN, _PER_FALSE_ALARM = 0.05, 200, 10_000, 5000, 3000


class Case(NamedTuple):
    """`ratings` is `[items, arms]`. Without it, a label is a coin with one of the `means`."""

    name: str
    policy: str
    cost: float
    means: np.ndarray
    ratings: np.ndarray | None = None
    flip: float = 0.0


def cases(data: Path) -> Iterator[Case]:
    yield Case("2 arms, 0.50 and 0.51", "voi", 0.5, np.array([0.5, 0.51]))
    yield Case("5 arms, 0.50 to 0.52", "voi", 0.5, np.linspace(0.5, 0.52, 5))
    yield Case("20 arms, 0.50 to 0.52", "voi", 0.5, np.linspace(0.5, 0.52, 20))
    yield Case("20 arms, 0.50 to 0.52", "wiw", 0.5, np.linspace(0.5, 0.52, 20))
    yield Case("5 arms, 0.10 to 0.12, flip 0.2", "voi", 0.1, np.linspace(0.1, 0.12, 5), flip=0.2)
    yield Case("5 arms, 0.01 to 0.02", "voi", 0.05, np.linspace(0.01, 0.02, 5))
    yield Case("19 arms at 0.5, one at 0.65", "voi", 0.5, np.array([0.5] * 19 + [0.65]))
    wmt = pd.read_csv(data / "wmt_mqm/zh_en.csv").pivot(index="item", columns="model")["score"]
    hanna = pd.read_csv(data / "hanna/ratings.csv").pivot(index="item", columns="model")["human"]
    tables: dict[str, tuple[Any, float]] = {
        "WMT, machines": (wmt.filter(regex="^(?!Human|ref)"), 10.0),
        "HANNA, machines": (hanna.drop(columns="Human"), 2.0),
        "AlpacaEval": (pd.read_csv(data / "alpaca_eval/scores.csv", index_col="item"), 0.5),
    }
    for name, (frame, cost) in tables.items():
        ratings = frame.dropna().to_numpy()
        yield Case(name, "paired_voi", cost, ratings.mean(0), ratings)
        yield Case(name, "paired_voi", cost / 5, ratings.mean(0), ratings)
        yield Case(name, "voi", cost, ratings.mean(0), ratings)


def chosen_rows(case: Case, runs: int) -> pd.DataFrame:
    """For each run, the report's row for the arm that is played once the agent stops paying."""
    env: Any = bw.Problem(arms=len(case.means))
    if case.ratings is not None:
        env = bw.envs.Scores(table=case.ratings)
    labels = {"flip": case.flip} if case.flip else None
    fresh = bw.Agent(case.policy, env, horizon=_HORIZON, cost=case.cost, labels=labels)
    rows = []
    for run in range(runs):
        agent, random = copy.copy(fresh), np.random.default_rng(run)
        arms = random.permutation(len(case.means))
        means = case.means[arms]
        if case.ratings is not None:  # drawn with replacement, so that no run sees the whole truth
            ratings = random.choice(case.ratings[:, arms], len(case.ratings))
        while (decision := agent.act()).pay and agent.labels < _MOST_LABELS:
            if case.ratings is None:
                mean = means[decision.action]
                agent.learn(random.random() < mean + case.flip * (1 - 2 * mean))
            else:
                agent.learn(ratings[(decision.item or 0) % len(ratings), decision.action])
        report = agent.report().assign(truth=means, total=agent.labels)
        report["all_covered"] = report.truth.between(report.low, report.high).mean()
        rows.append(report.assign(is_best=means == means.max()).iloc[decision.action])
    return pd.DataFrame(rows).astype(float)


def report_coverage(data: Path) -> Section:
    rows, checks = [], []
    for case in cases(data):
        found = chosen_rows(case, _RUNS)
        covered = found.truth.between(found.low, found.high).mean()
        rows.append(
            [
                *(case.name, case.policy, f"{case.cost:g}", f"{found.total.mean():,.0f}"),
                *(f"{covered:.1%}", f"{found.all_covered.mean():.1%}"),
                f"{(found.high - found.low).median():.3f}",
                f"{(found.estimate - found.truth).mean():+z.3f}",
                *(f"{found.p_best.mean():.0%}", f"{found.is_best.mean():.0%}"),
            ]
        )
        target = f"90% of chosen arms are covered: {case.name}, {case.policy}, c = {case.cost:g}"
        checks.append(Check(target, f"{covered:.1%}", "met" if covered >= 0.9 else "**missed**"))
    header = ["arms", "policy", "cost", "labels", "covered", "all arms", "width", "bias"]
    text = paragraphs(
        "## An agent's report",
        f"{_RUNS} agents in each row, with T = {_HORIZON:,}, each read when it stops paying or at "
        f'{_MOST_LABELS:,} labels. "All arms" is the share of all intervals that hold the true '
        "mean. The columns beside it are about the arm that the agent then plays: how often its "
        "interval holds the truth (± 3 points), the median width, the estimate's mean error, its "
        "mean `p_best`, and how often it is the best. A run draws a real table's items with "
        "replacement, and the truth is the table's mean. `--data` is the folder of the tables.",
        table([*header, "p_best", "is best"], rows, text_columns=2),
    )
    return Section(text, checks)


def error_streams(tweets: Path, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Whether each decision was wrong, as the tweets are and once the error rate has doubled.

    After the change, a share of the posts that it would get right belong to another class.
    """
    posts = pd.read_csv(tweets)[["tweet", "class"]].sample(frac=1, random_state=order)
    known, new, random = posts[:3000], posts[3000:], np.random.default_rng(order)
    job = bw.envs.Classification(
        table=known, label="class", text="tweet", components=50, reveals="class"
    )
    keys: dict[str, Any] = {"horizon": len(new), "cost": 0.5, "labels": {"delay": _BATCH}}
    agent = bw.Agent("logistic_voi", job, audit=_SHARE, seed=order, **keys)

    def moderate(agent: bw.Agent, posts: pd.DataFrame, relabelled: float = 0) -> list[bool]:
        wrong: list[bool] = []
        for first in range(0, len(posts), _BATCH):
            batch = posts[first : first + _BATCH]
            decisions, truth = agent.act_batch(batch[["tweet"]]), batch["class"]
            moved = (decisions.answer == truth) & (random.random(len(batch)) < relabelled)
            truth = truth.where(~moved, (truth + random.integers(1, 3, len(batch))) % 3)
            agent.learn(true_class=truth[decisions.pay], ticket=decisions.ticket[decisions.pay])
            wrong += list(decisions.answer != truth)
        return wrong

    before = moderate(agent, new[:_CHANGE])
    rate = float(np.mean(before))
    after = moderate(copy.copy(agent), new[_CHANGE : _CHANGE + _WITHIN], rate / (1 - rate))
    return np.array(before + moderate(agent, new[_CHANGE:])), np.array(before + after)


def audited(steady: np.ndarray, doubled: np.ndarray, run: int) -> dict[str, float]:
    """One random sample of these decisions, put through the audit's statistics."""
    random = np.random.default_rng(run)
    steps = np.flatnonzero(random.random(len(steady)) < _SHARE)
    # An interval lasts until the next label, and must hold the running rate on every step.
    labels = np.searchsorted(steps, np.arange(len(steady)), side="right")
    errors = np.append(0, steady[steps].cumsum())[labels]
    rate = (steady.cumsum() / np.arange(1, len(steady) + 1)).clip(1e-9, 1 - 1e-9)
    early = steps[steps < len(doubled)]
    raised = early[audit.alarms(1.0 - doubled[early], _PER_FALSE_ALARM, random)]
    return {
        "held": audit.is_plausible(rate, errors, labels).all(),
        "error": steady[steps].mean() - steady.mean(),
        "labels": len(steps),
        "false": len(audit.alarms(1.0 - steady[steps], _PER_FALSE_ALARM, random)),
        "delay": min(raised[raised >= _CHANGE] - _CHANGE, default=np.inf),
    }


def audit_coverage(data: Path) -> Section:
    streams = [error_streams(data / "davidson/labeled_data.csv.gz", at) for at in range(_STREAMS)]
    runs = pd.DataFrame(audited(*streams[run % _STREAMS], run) for run in range(_AUDIT_RUNS))
    held, caught = runs.held.mean(), np.isfinite(runs.delay).mean()
    per_false_alarm = runs.labels.sum() / runs["false"].sum()
    targets = [
        ("the interval holds the error rate throughout 95% of runs", f"{held:.1%}", held >= 0.95),
        (
            f"there are at least {_PER_FALSE_ALARM:,} audit labels for each false alarm",
            f"{per_false_alarm:,.0f}",
            per_false_alarm >= _PER_FALSE_ALARM,
        ),
        (
            f"a doubled error rate raises the alarm within {_WITHIN:,} posts in 90% of runs",
            f"{caught:.1%}",
            caught >= 0.9,
        ),
    ]
    checks = [Check(claim, found, "met" if met else "**missed**") for claim, found, met in targets]
    before = np.mean([doubled[:_CHANGE] for _, doubled in streams])
    after = np.mean([doubled[_CHANGE:] for _, doubled in streams])
    text = paragraphs(
        "## An agent's audit",
        f"`logistic_voi` at c = 0.5 with `audit={_SHARE}` answers {len(streams[0][0]):,} of the "
        f"Davidson tweets in batches of {_BATCH}, in {_STREAMS} shuffled orders. The audit's "
        f"statistics are applied to {_AUDIT_RUNS:,} fresh random samples of those decisions. For "
        f"the alarm, some posts change class at random after the first {_CHANGE:,}, which takes "
        f"the error rate from {before:.1%} to {after:.1%}.",
        table(["target", "measured", "verdict"], checks, text_columns=3),
        f"The final estimate's mean error is {runs.error.mean():+z.2%}. Without a change, "
        f"{(runs['false'] > 0).mean():.0%} of runs have a false alarm. After the change, the "
        f"median wait for the alarm is {runs.delay.median():,.0f} posts.",
    )
    return Section(text, checks)
