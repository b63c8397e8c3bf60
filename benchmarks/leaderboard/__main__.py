"""Measure the leaderboard's sections, and print their targets. Exit with 1 unless all are met."""

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.leaderboard import (
    anytime,
    choosing,
    conditions,
    contextual,
    coverage,
    drift,
    embeddings,
    judges,
    k_armed,
    misled,
    moderation,
    optimum,
    plans,
    real_labels,
)
from benchmarks.leaderboard.page import Check, Section, table, with_section
from bwcro_jax.atomic import write_atomically

_PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference" / "leaderboard.md"


def _file(path: str) -> Path:
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {path}")
    return Path(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.leaderboard", description=__doc__)
    parser.add_argument("--spambase", type=_file, metavar="PATH", help="UCI's spambase.data")
    parser.add_argument("--alpaca-eval", type=_file, metavar="PATH", help="a CSV of its ratings")
    parser.add_argument("--davidson", type=_file, metavar="PATH", help="labeled_data.csv(.gz)")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="with wmt_mqm/, hanna/, ...")
    parser.add_argument("--only", nargs="+", metavar="SECTION", help="leave the rest as they are")
    arguments = parser.parse_args()
    spambase, ratings, davidson = arguments.spambase, arguments.alpaca_eval, arguments.davidson
    if davidson and not spambase and not arguments.only:
        parser.error("--davidson needs --spambase too")
    builders: list[Callable[[], Section]] = [
        optimum.against_the_optimum,
        k_armed.uniform_priors,
        optimum.worst_case,
        k_armed.special_cases,
        anytime.unknown_horizon,
        contextual.linear_grid,
        *([functools.partial(contextual.spambase, spambase)] if spambase else []),
        *([functools.partial(choosing.alpaca_eval, ratings)] if ratings else []),
        choosing.generated_tables,
        *(
            [functools.partial(moderation.moderation, spambase, davidson)]
            if spambase and davidson
            else []
        ),
        *([functools.partial(embeddings.sentence_embeddings, davidson)] if davidson else []),
        moderation.awkward_tables,
        drift.changing_means,
        misled.where_ours_lose,
        real_labels.against_order_and_wait,
        real_labels.two_sources,
        real_labels.late_linear_labels,
        conditions.what_each_costs,
    ]
    if arguments.data:
        on_tables = [plans.following_plans, judges.biased_judge]
        on_tables += [coverage.report_coverage, coverage.audit_coverage]
        builders += [functools.partial(build, arguments.data) for build in on_tables]
    named = {getattr(build, "func", build).__name__: build for build in builders}
    if not set(arguments.only or ()) <= set(named):
        parser.error(f"--only: with these files, the sections are {', '.join(named)}")
    checks: list[Check] = []
    for name in arguments.only or named:
        section = named[name]()
        write_atomically(_PAGE, with_section(_PAGE.read_text("utf-8"), section.text).encode())
        checks += section.checks
    targets = table(["target", "measured", "verdict"], checks, text_columns=3)
    print(targets, f"Wrote {_PAGE}", sep="\n")
    sys.exit(any(check.verdict != "met" for check in checks))


if __name__ == "__main__":
    main()
