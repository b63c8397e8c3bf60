"""A.1.1: horizons of up to 40 steps, against BAMCP++."""

import xarray as xr

from bwcro_jax.paper.claims.evidence import SAME, Finding, Reading, check, claim, end, mean, ratio

# The mean reward of random play and of the better arm.
CHANCE, BEST = 0.5, 0.8
_BAMCP = "BAMCP++-style"


def three_labels(results: xr.Dataset) -> xr.DataArray:
    """The net reward per step of paying for three labels and always playing the better arm."""
    return BEST - 3 * results["cost"] / results["horizon"]


def _usual(run: Reading, policy: str) -> xr.DataArray:
    """Net reward per step at the paper's usual δ, which is the smallest."""
    return end(run.reward(policy), "delta", "least")


@claim("A.1.1", "figure6", "MCCH earns more than BAMCP++.")
def mcch_beats_bamcp(run: Reading) -> list[Finding]:
    found = ratio(_usual(run, "MCCH").mean("horizon"), _usual(run, _BAMCP).mean("horizon"))
    return [check("net reward per step over all T, MCCH ÷ BAMCP", found, above=1)]


@claim("A.1.1", "figure6", "MCCH keeps up with three labels and perfect play, at every horizon.")
def mcch_follows_three_labels(run: Reading) -> list[Finding]:
    found = mean(_usual(run, "MCCH") / three_labels(run.results))
    return [check("its net reward ÷ (0.8T − 3c)", found, above=1 - SAME)]


@claim("A.1.1", "figure6", "BAMCP++ does no better than chance until about T = 15.")
def bamcp_starts_at_chance(run: Reading) -> list[Finding]:
    found, short = mean(_usual(run, _BAMCP) / CHANCE), run.results["horizon"] < 15
    return [check("its net reward ÷ 0.5T", found, below=1 + SAME, where=short)]


@claim("A.1.1", "figure6", "At δ = 0.5, UCB, Fixed-N, WiW and DMR earn less than chance.")
def usual_delta_is_below_chance(run: Reading) -> list[Finding]:
    policies = xr.DataArray(["UCB", "Fixed-N", "WiW", "DMR"], dims="policy", name="policy")
    reward = xr.concat([_usual(run, policy) for policy in policies.values], policies)
    return [check("net reward ÷ 0.5T", mean(reward / CHANCE), below=1)]


@claim("A.1.1", "figure6", "With a larger δ, DMR and Fixed-N match MCCH and BAMCP++.")
def larger_delta_catches_up(run: Reading) -> list[Finding]:
    rivals = (_usual(run, policy).mean("horizon") for policy in ("MCCH", _BAMCP))
    better = max(rivals, key=lambda reward: float(reward.mean()))
    return [
        check(
            f"net reward per step over all T, {policy} ÷ the better of the two",
            ratio(run.reward(policy).mean("horizon"), better),
            above=1 - SAME,
            cells="some",
        )
        for policy in ("DMR", "Fixed-N")
    ]
