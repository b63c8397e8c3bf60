"""§5.1 and A.1.5: WiW against its two ablations.

A difference in regret is measured as a share of UCB's, which is how large it looks on a linear
plot that includes always labelling.
"""

import xarray as xr

from bwcro_jax.paper.claims.evidence import (
    LARGE_GAP,
    MUCH,
    SAME,
    Finding,
    Reading,
    check,
    claim,
    ratio,
)
from bwcro_jax.paper.claims.two_armed import predicted_gap

_FIRST, _SECOND = "UCB until separated", "Pair until separated"
_EXCESS = "regret, (pair until separated − WiW) ÷ UCB"


def _excess(run: Reading) -> xr.Dataset:
    return ratio(run.regret(_SECOND) - run.regret("WiW"), run.regret("UCB"))


@claim("§5.1", "figure3", "Playing UCB until the arms separate is like always labelling.")
def first_ablation_never_stops(run: Reading) -> list[Finding]:
    found = ratio(run.regret(_FIRST), run.regret("UCB"))
    return [check("regret, UCB until separated ÷ UCB", found, above=1 - SAME, below=1 + SAME)]


@claim("§5.1", "figure3", "Without its early stop, WiW does as well at large Δ.")
def early_stop_is_idle_at_large_gaps(run: Reading) -> list[Finding]:
    return [check(_EXCESS, _excess(run), below=SAME, where=run.results["gap"] >= LARGE_GAP)]


@claim("§5.1", "figure3", "Without its early stop, WiW does much worse at small Δ.")
def early_stop_matters_at_small_gaps(run: Reading) -> list[Finding]:
    small = run.results["gap"] <= predicted_gap(run)
    return [check(_EXCESS, _excess(run), above=MUCH, where=small)]


@claim("A.1.5", "figure13", "WiW beats both ablations at every cost and horizon.")
def every_step_is_needed(run: Reading) -> list[Finding]:
    wiw = run.regret("WiW").mean("gap")
    return [
        check(f"regret over all Δ, WiW ÷ {name}", ratio(wiw, run.regret(name).mean("gap")), below=1)
        for name in (_FIRST, _SECOND)
    ]


@claim("A.1.5", "figure13", "The early stop makes little difference when c < 10.")
def early_stop_is_idle_at_low_cost(run: Reading) -> list[Finding]:
    return [check(_EXCESS, _excess(run), below=SAME, where=run.results["cost"] < 10)]


@claim("A.1.5", "figure13", "The early stop helps at small Δ whenever c ≥ 10.")
def early_stop_matters_at_high_cost(run: Reading) -> list[Finding]:
    scope = (run.results["cost"] >= 10) & (run.results["gap"] <= predicted_gap(run))
    return [check(_EXCESS, _excess(run), above=0, where=scope)]
