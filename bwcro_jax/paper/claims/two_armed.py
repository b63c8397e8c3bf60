"""§5.1 and A.1.4: Fixed-N, WiW and DMR against MCCH on two arms."""

import xarray as xr

from bwcro_jax.paper.claims.evidence import (
    LARGE_GAP,
    MUCH,
    SAME,
    Finding,
    Reading,
    check,
    claim,
    end,
    mean,
    ratio,
)
from bwcro_jax.theory import worst_case_gap


def predicted_gap(run: Reading) -> xr.DataArray:
    return xr.DataArray(worst_case_gap(run.results["horizon"], run.results["cost"]))


def _nearest(values: xr.DataArray, gap: xr.DataArray) -> xr.DataArray:
    distance = abs(xr.ufuncs.log(values["gap"] / gap))
    return values.isel(gap=distance.argmin("gap")).drop_vars("gap")


@claim("§5.1", "figure1", "Fixed-N's regret varies little from trial to trial.")
def fixed_n_is_steady(run: Reading) -> list[Finding]:
    regret = run.regret("Fixed-N")
    squared = mean((regret / regret.mean("trial") - 1) ** 2)
    return [check("its standard deviation ÷ its mean", squared.clip(min=0) ** 0.5, below=SAME)]


@claim("§5.1", "figure1", "Fixed-N's regret does not depend on Δ.")
def fixed_n_ignores_the_gap(run: Reading) -> list[Finding]:
    regret = run.regret("Fixed-N")
    found = ratio(regret, regret.mean("gap"))
    return [check("its regret ÷ its average over Δ", found, above=1 - SAME, below=1 + SAME)]


@claim("§5.1", "figure1", "The hardest gap for WiW is near (c/T)^(1/3).")
def predicted_gap_is_hardest(run: Reading) -> list[Finding]:
    regret = run.regret("WiW")
    worst = regret.isel(gap=regret.mean("trial").argmax("gap")).drop_vars("gap")
    found = ratio(_nearest(regret, predicted_gap(run)), worst)
    return [check("its regret at the nearest Δ ÷ its largest", found, above=1 - SAME)]


@claim("§5.1", "figure1", "DMR is never worse than WiW.")
def dmr_matches_wiw(run: Reading) -> list[Finding]:
    return [check("regret, DMR ÷ WiW", ratio(run.regret("DMR"), run.regret("WiW")), below=1 + SAME)]


@claim("§5.1", "figure1", "DMR is much better than WiW at small Δ.")
def dmr_beats_wiw_at_small_gaps(run: Reading) -> list[Finding]:
    found = ratio(run.regret("DMR"), run.regret("WiW"))
    small = run.results["gap"] <= predicted_gap(run)
    return [check("regret at small Δ, DMR ÷ WiW", found, below=1 - MUCH, where=small)]


@claim("§5.1", "figure1", "DMR and MCCH each win somewhere.")
def neither_dominates(run: Reading) -> list[Finding]:
    found = ratio(run.regret("MCCH"), run.regret("DMR"))
    return [
        check("regret, MCCH ÷ DMR", found, above=1, cells="some"),
        check("the same", found, below=1, cells="some"),
    ]


@claim("§5.1", "figure1", "DMR and WiW beat MCCH when Δ and T are large.")
def mcch_loses_long_runs(run: Reading) -> list[Finding]:
    def pooled(policy: str) -> xr.DataArray:
        regret = end(run.regret(policy), "horizon", "most")
        return regret.where(regret["gap"] >= LARGE_GAP).mean("gap")

    measure = "regret over large Δ at the longest T, MCCH ÷ "
    return [
        check(measure + policy, ratio(pooled("MCCH"), pooled(policy)), above=1)
        for policy in ("DMR", "WiW")
    ]


@claim("§5.1", "figure2", "MCCH commits sooner than DMR.")
def mcch_commits_sooner(run: Reading) -> list[Finding]:
    return [check("labels, MCCH ÷ DMR", ratio(run.labels("MCCH"), run.labels("DMR")), below=1)]


@claim("§5.1", "figure2", "MCCH commits to the worse arm much more often than DMR.")
def mcch_errs_more(run: Reading) -> list[Finding]:
    dmr, mcch = (1 - run.of(policy)["ended_on_best"].mean("gap") for policy in ("DMR", "MCCH"))
    return [check("wrong commitments over all Δ, DMR ÷ MCCH", ratio(dmr, mcch), below=1 - MUCH)]


def _mcch_against(run: Reading, policy: str) -> tuple[str, xr.Dataset]:
    found = ratio(run.regret("MCCH").mean("gap"), run.regret(policy).mean("gap"))
    return f"regret over all Δ, MCCH ÷ {policy}", found


@claim("A.1.4", "figure12", "Fixed-N and WiW beat MCCH when c ≤ 1.")
def mcch_loses_at_low_cost(run: Reading) -> list[Finding]:
    cheap = run.results["cost"] <= 1
    return [check(*_mcch_against(run, name), above=1, where=cheap) for name in ("Fixed-N", "WiW")]


@claim("A.1.4", "figure12", "MCCH beats Fixed-N and WiW when c > 1.")
def mcch_wins_at_high_cost(run: Reading) -> list[Finding]:
    dear = run.results["cost"] > 1
    return [check(*_mcch_against(run, name), below=1, where=dear) for name in ("Fixed-N", "WiW")]


@claim("A.1.4", "figure12", "A longer horizon lowers every algorithm's regret per step.")
def longer_is_better(run: Reading) -> list[Finding]:
    policies = xr.DataArray(["Fixed-N", "WiW", "DMR", "MCCH"], dims="policy", name="policy")
    regret = xr.concat([run.regret(policy).mean("gap") for policy in policies.values], policies)
    found = ratio(end(regret, "horizon", "most"), end(regret, "horizon", "least"))
    return [check("regret per step over all Δ, longest T ÷ shortest", found, below=1)]


@claim("A.1.4", "figure12", "WiW gains most from a longer horizon near the hardest gap.")
def wiw_gains_at_the_hardest_gap(run: Reading) -> list[Finding]:
    regret = run.regret("WiW")
    fall = end(regret, "horizon", "least") - end(regret, "horizon", "most")
    middle = xr.DataArray(worst_case_gap(run.results["horizon"].median(), run.results["cost"]))
    found = mean(_nearest(fall, middle) - fall.mean("gap"))
    measure = "its fall in regret per step at the middle T's hardest Δ, less that over all Δ"
    return [check(measure, found, above=0)]
