"""The claims report, as Markdown to read and as CSV with a row for each check."""

import collections
import dataclasses
import json
import math
from pathlib import Path

import pandas as pd
import xarray as xr

from bwcro_jax import stats, theory
from bwcro_jax.atomic import write_atomically
from bwcro_jax.paper.claims import CLAIMS, FAILS, HOLDS, NEEDS_YAHOO, Verdict, judge
from bwcro_jax.paper.claims.evidence import CONFIDENCE, LARGE_GAP, MUCH, SAME, Claim, Finding
from bwcro_jax.paper.click_log import is_generated
from bwcro_jax.paper.experiments import EXPERIMENTS, cell_text

Judged = list[tuple[Claim, dict[str, Verdict]]]

_HOW_TO_READ = f"""\
A claim holds if each of its tests has its whole {CONFIDENCE:.0%} interval within the limits. \
"As well as" is taken as within {SAME:.0%}, and "much" as more than {MUCH:.0%}. A small Δ is at \
most (c/T)^(1/3), and a large one at least {LARGE_GAP}. Each figure is from the cell that decides \
its test, followed by the number of cells that pass. "Too noisy" marks a test that more trials \
could still pass. The printed reading follows the paper's text to the letter, and is left blank \
where that changes nothing."""


def write(finished: dict[str, xr.Dataset], out: Path) -> str:
    """Report on the finished experiments. Returns the count of each verdict, in words."""
    judged = [
        (claim, judge(claim, results))
        for name, results in finished.items()
        for claim in CLAIMS
        if claim.experiment == name
    ]
    counts = _counts(judged, "default")
    lines = ["## The claims", "", _HOW_TO_READ]
    if judged:
        lines += ["", f"Default readings: {counts}. Printed: {_counts(judged, 'printed')}."]
    for name, results in finished.items():
        claims = [entry for entry in judged if entry[0].experiment == name]
        if table := _exponent_table(results) if name == "scaling" else _claim_table(claims):
            lines += ["", f"### {EXPERIMENTS[name].title}", "", _origin(name, results), "", *table]
    write_atomically(out / "claims.md", "\n".join([*lines, ""]).encode())
    stats.to_csv(pd.DataFrame(_rows(judged, finished)), out / "claims.csv", overwrite=True)
    return counts


def _counts(judged: Judged, reading: str) -> str:
    found = collections.Counter(by.get(reading, by["default"]).verdict for _, by in judged)
    order = dict.fromkeys([HOLDS, FAILS, NEEDS_YAHOO, *found])
    return ", ".join(f"{found[verdict]} × “{verdict}”" for verdict in order if found[verdict])


def _origin(name: str, results: xr.Dataset) -> str:
    full, ran = EXPERIMENTS[name].spec(), json.loads(results.attrs["spec"])
    text = f"{results.sizes['trial']:,} trials"
    if ran["horizon"] != full["horizon"]:
        text += ", at the reduced horizons of `--quick`"
    if is_generated(results):
        text += ". These figures are from a generated log, and say nothing about Yahoo's"
    return text + "."


def _number(value: float) -> str:
    return f"{value:z.3g}".replace("-", "−") if abs(value) < 1000 else f"{value:,.0f}"


def _evidence(finding: Finding) -> str:
    if math.isnan(finding.estimate):
        return "undefined"
    text = f"{_number(finding.estimate)} [{_number(finding.low)}, {_number(finding.high)}]"
    if finding.cell:
        text += f" at {cell_text(finding.cell)}; {finding.cells_passed} of {finding.cells}"
    return text + ("" if finding.passed or finding.refuted else "; too noisy")


def _claim_table(judged: Judged) -> list[str]:
    def outcome(verdict: Verdict | None) -> str:
        if verdict is None:
            return ""
        return "<br>".join([f"**{verdict.verdict}**", *map(_evidence, verdict.findings)])

    rows = []
    for claim, by in judged:
        tests = "<br>".join(f"{f.measure}: {f.rule}" for f in by["default"].findings)
        cells = [f"{claim.text} ({claim.section})", tests, outcome(by["default"])]
        rows.append([*cells, outcome(by.get("printed"))])
    return _table(["claim", "test", "default reading", "printed reading"], rows) if rows else []


def _exponent_table(results: xr.Dataset) -> list[str]:
    texts = theory.exponents(results).apply(
        lambda row: f"{row['exponent']:.3f} [{row['low']:.3f}, {row['high']:.3f}]", axis=1
    )
    rows = [[name, *texts[name]] for name in results["policy"].values]
    return _table(["worst-case regret", "exponent of T (theory: 2/3)", "of c (theory: 1/3)"], rows)


def _table(heads: list[str], rows: list[list[str]]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows)]


def _columns(finding: Finding) -> dict[str, object]:
    return dataclasses.asdict(finding) | {"cell": cell_text(finding.cell)}


def _rows(judged: Judged, finished: dict[str, xr.Dataset]) -> list[dict[str, object]]:
    return [
        {
            "name": claim.name,
            "section": claim.section,
            "experiment": claim.experiment,
            "trials": finished[claim.experiment].sizes["trial"],
            "claim": claim.text,
            "reading": reading,
            "verdict": verdict.verdict,
        }
        | columns
        for claim, by in judged
        for reading, verdict in by.items()
        for columns in [*map(_columns, verdict.findings)] or [{}]
    ]
