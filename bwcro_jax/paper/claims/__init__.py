"""The paper's empirical claims, and the verdicts that results give them."""

import dataclasses

import xarray as xr

from bwcro_jax.paper.claims import ablations, clicks, linear, short_horizons, two_armed
from bwcro_jax.paper.claims.evidence import Claim, Finding, NotRun, Reading
from bwcro_jax.paper.click_log import is_generated
from bwcro_jax.paper.experiments import EXPERIMENTS, PRINTED

HOLDS, FAILS, NEEDS_YAHOO, NOT_RUN = "holds", "does not hold", "needs the Yahoo data", "not run"

CLAIMS = [
    member
    for module in (two_armed, ablations, linear, clicks, short_horizons)
    for member in vars(module).values()
    if isinstance(member, Claim)
]


@dataclasses.dataclass(frozen=True)
class Verdict:
    verdict: str
    findings: list[Finding]


def judge(claim: Claim, results: xr.Dataset) -> dict[str, Verdict]:
    """The verdict under the "default" reading, and under the "printed" one if that differs."""
    names = EXPERIMENTS[claim.experiment].spec()["policies"]
    printed = Reading(results, frozenset(name for name in names if name + PRINTED in names))
    verdicts = {"default": _verdict(claim, Reading(results)), "printed": _verdict(claim, printed)}
    return verdicts if printed.used_a_twin else {"default": verdicts["default"]}


def _verdict(claim: Claim, reading: Reading) -> Verdict:
    try:
        findings = claim.rule(reading)
    except NotRun:
        findings = []
    if is_generated(reading.results):
        return Verdict(NEEDS_YAHOO, findings)
    if not findings:
        return Verdict(NOT_RUN, findings)
    return Verdict(HOLDS if all(finding.passed for finding in findings) else FAILS, findings)
