"""The verdict on each claim, as Markdown to read and as CSV with a row for each check."""

import collections
import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import xarray as xr

from bwcro_jax import stats, theory
from bwcro_jax.atomic import write_atomically
from bwcro_jax.paper.claims import CLAIMS, LARGE_GAP, MUCH, SAME, Claim
from bwcro_jax.paper.evidence import CONFIDENCE, Finding, PolicyNotRun, Reading
from bwcro_jax.paper.experiments import EXPERIMENTS, PRINTED, format_cell, is_generated
from bwcro_jax.stats.export import markdown_rows

HOLDS, FAILS, NEEDS_YAHOO, NOT_RUN = "holds", "does not hold", "needs the Yahoo data", "not run"
_HOW_TO_READ = f"""\
A claim holds if each of its tests has its whole {CONFIDENCE:.0%} interval within the limits. \
"As well as" is taken as within {SAME:.0%}, and "much" as more than {MUCH:.0%}. A small Δ is at \
most (c/T)^(1/3), and a large one at least {LARGE_GAP}. Each figure is from the cell that decides \
its test, followed by the number of cells that pass. "Too noisy" marks a test that more trials \
could still pass. The printed reading follows the paper's text to the letter, and is left blank \
where that changes nothing."""


@dataclasses.dataclass(frozen=True)
class Verdict:
    verdict: str
    findings: list[Finding]


Judged = list[tuple[Claim, dict[str, Verdict]]]


def _verdict(claim: Claim, reading: Reading) -> Verdict:
    try:
        findings = list(claim.rule(reading))
    except PolicyNotRun:
        findings = []
    if is_generated(reading.results):
        return Verdict(NEEDS_YAHOO, findings)
    if not findings:
        return Verdict(NOT_RUN, findings)
    return Verdict(HOLDS if all(finding.passed for finding in findings) else FAILS, findings)


def judge(claim: Claim, results: xr.Dataset) -> dict[str, Verdict]:
    """The verdict under the "default" reading, and under the "printed" one if that differs."""
    names = EXPERIMENTS[claim.experiment].spec()["policies"]
    printed = Reading(results, frozenset(name for name in names if name + PRINTED in names))
    verdicts = {"default": _verdict(claim, Reading(results)), "printed": _verdict(claim, printed)}
    return verdicts if printed.used_printed else {"default": verdicts["default"]}


def write(finished: dict[str, xr.Dataset], out: Path) -> str:
    """Report on the finished experiments. Returns the count of each verdict, in words."""
    judged: Judged = []
    sections: list[str] = []
    rows: list[dict[str, object]] = []
    for name, results in finished.items():
        claims = [(claim, judge(claim, results)) for claim in CLAIMS if claim.experiment == name]
        judged += claims
        rows += _csv_rows(claims, results.sizes["trial"])
        if table := _exponent_table(results) if name == "scaling" else _claim_table(claims):
            heading = f"### {EXPERIMENTS[name].title}"
            sections += ["", heading, "", _describe_run(name, results), "", *table]
    counts, printed = _count_verdicts(judged, "default"), _count_verdicts(judged, "printed")
    summary = ["", f"Default readings: {counts}. Printed: {printed}."] if judged else []
    lines = ["## The claims", "", _HOW_TO_READ, *summary, *sections, ""]
    write_atomically(out / "claims.md", "\n".join(lines).encode())
    stats.to_csv(pd.DataFrame(rows), out / "claims.csv", overwrite=True)
    return counts


def _count_verdicts(judged: Judged, reading: str) -> str:
    found = collections.Counter(by.get(reading, by["default"]).verdict for _, by in judged)
    order = HOLDS, FAILS, NEEDS_YAHOO, NOT_RUN
    return ", ".join(f"{found[verdict]} × “{verdict}”" for verdict in order if found[verdict])


def _describe_run(name: str, results: xr.Dataset) -> str:
    full, ran = EXPERIMENTS[name].spec(), json.loads(results.attrs["spec"])
    text = f"{results.sizes['trial']:,} trials"
    if ran["horizon"] != full["horizon"]:
        text += ", at the reduced horizons of `--quick`"
    if is_generated(results):
        text += ". These figures are from a generated log, and say nothing about Yahoo's"
    return text + "."


def _format_number(value: float) -> str:
    return f"{value:z.3g}".replace("-", "−") if abs(value) < 1000 else f"{value:,.0f}"


def _format_finding(finding: Finding) -> str:
    if math.isnan(finding.estimate):
        return "undefined"
    estimate, low, high = map(_format_number, (finding.estimate, finding.low, finding.high))
    text = f"{estimate} [{low}, {high}]"
    if finding.cell:
        text += f" at {format_cell(finding.cell)}; {finding.cells_passed} of {finding.cells}"
    return text + ("" if finding.passed or finding.refuted else "; too noisy")


def _claim_table(judged: Judged) -> list[str]:
    def outcome(verdict: Verdict | None) -> str:
        if verdict is None:
            return ""
        return "<br>".join([f"**{verdict.verdict}**", *map(_format_finding, verdict.findings)])

    rows = []
    for claim, by in judged:
        tests = "<br>".join(f"{f.measure}: {f.rule}" for f in by["default"].findings)
        cells = [f"{claim.text} ({claim.section})", tests, outcome(by["default"])]
        rows.append([*cells, outcome(by.get("printed"))])
    headings = ["claim", "test", "default reading", "printed reading"]
    return markdown_rows(headings, rows) if rows else []


def _exponent_table(results: xr.Dataset) -> list[str]:
    texts = theory.exponents(results).apply(
        lambda row: f"{row['exponent']:.3f} [{row['low']:.3f}, {row['high']:.3f}]", axis=1
    )
    rows = [[name, *texts[name]] for name in results["policy"].values]
    headings = ["worst-case regret", "exponent of T (theory: 2/3)", "of c (theory: 1/3)"]
    return markdown_rows(headings, rows)


def _csv_rows(judged: Judged, trials: int) -> Iterator[dict[str, object]]:
    """A row for each check, and one for a claim that was not run."""
    for claim, by_reading in judged:
        for reading, verdict in by_reading.items():
            row = {
                "name": claim.name,
                "section": claim.section,
                "experiment": claim.experiment,
                "trials": trials,
                "claim": claim.text,
                "reading": reading,
                "verdict": verdict.verdict,
            }
            for finding in verdict.findings:
                yield row | dataclasses.asdict(finding) | {"cell": format_cell(finding.cell)}
            if not verdict.findings:
                yield row
