"""Write the leaderboard, and print its targets. The exit status is 1 unless every one is met."""

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.leaderboard import (
    choosing,
    conditions,
    contextual,
    drift,
    k_armed,
    misled,
    optimum,
    real_labels,
)
from benchmarks.leaderboard.moderation import moderation
from benchmarks.leaderboard.page import Section, paragraphs, table
from bwcro_jax.atomic import write_atomically

_PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference" / "leaderboard.md"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.leaderboard", description=__doc__)
    parser.add_argument("--spambase", type=Path, metavar="PATH", help="UCI's spambase.data")
    parser.add_argument("--alpaca-eval", type=Path, metavar="PATH", help="a CSV of its ratings")
    parser.add_argument("--davidson", type=Path, metavar="PATH", help="labeled_data.csv(.gz)")
    parser.add_argument("--moderation-trials", type=int, default=16, metavar="N")
    parser.add_argument("--only", metavar="SECTION", help="print one section, and write nothing")
    arguments = parser.parse_args()
    spambase = arguments.spambase
    if spambase and not spambase.is_file():
        parser.error(f"--spambase: there is no file {spambase}")
    ratings = arguments.alpaca_eval
    if ratings and not ratings.is_file():
        parser.error(f"--alpaca-eval: there is no file {ratings}")
    davidson, trials = arguments.davidson, arguments.moderation_trials
    if davidson and not (davidson.is_file() and spambase):
        parser.error("--davidson needs a file, and --spambase too")
    builders: list[Callable[[], Section]] = [
        optimum.against_the_optimum,
        k_armed.uniform_priors,
        optimum.worst_case,
        k_armed.special_cases,
        contextual.linear_grid,
        *([functools.partial(contextual.spambase, spambase)] if spambase else []),
        *([functools.partial(choosing.alpaca_eval, ratings)] if ratings else []),
        choosing.generated_tables,
        *([functools.partial(moderation, spambase, davidson, trials)] if davidson else []),
        real_labels.against_order_and_wait,
        real_labels.two_sources,
        real_labels.late_linear_labels,
        conditions.what_each_costs,
        drift.changing_means,
        misled.where_ours_lose,
    ]
    if arguments.only:
        named = {getattr(build, "func", build).__name__: build for build in builders}
        if arguments.only not in named:
            parser.error(f"--only: the sections are {', '.join(named)}")
        builders = [named[arguments.only]]
    sections = [build() for build in builders]
    checks = [check for section in sections for check in section.checks]
    targets = table(["target", "measured", "verdict"], checks, text_columns=3)
    command = parser.prog + (" --spambase spambase.data" if spambase else "")
    command += " --alpaca-eval scores.csv" if ratings else ""
    if davidson:
        command += f" --davidson labeled_data.csv.gz --moderation-trials {trials}"
    page = paragraphs(
        "# Leaderboard",
        f"Written by `{command}`. Regret is the total over the horizon, label costs included, ± a "
        "95% interval; the lowest mean in a column is bold. Policies in a table face the same "
        "draws, and have their default settings unless a row says otherwise. `fixed_n` plays "
        "greedily after its labels when its base is a Thompson sampler. "
        "[Policies](policies.md) describes each policy.",
        "The optimum is exact and the other regrets are sampled, so a ratio can fall below 1.",
        *(section.text for section in sections),
    )
    if arguments.only:
        print(paragraphs(sections[0].text, targets))
    else:
        write_atomically(_PAGE, f"{page}\n".encode())
        print(targets, f"Wrote {_PAGE}", sep="\n")
    sys.exit(any(check.verdict != "met" for check in checks))


if __name__ == "__main__":
    main()
