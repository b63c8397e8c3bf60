"""§5.3: replayed clicks. Net rewards can be negative, so they are compared in skylines."""

import xarray as xr

from bwcro_jax.paper.claims.evidence import (
    CONFIDENCE,
    MUCH,
    SAME,
    Finding,
    Reading,
    check,
    claim,
    mean,
    ratio,
)
from bwcro_jax.stats.intervals import t_interval

_SKYLINE = "Regression skyline"
_EARLY = 0.1  # of the horizon


def _lead(run: Reading, first: str, second: str) -> xr.Dataset:
    return ratio(run.reward(first) - run.reward(second), run.reward(_SKYLINE))


def _average_at(results: xr.Dataset, share: float) -> xr.Dataset:
    """The running net reward per step, once this share of the horizon has passed."""
    point = abs(results["step"] - share * results["horizon"]).argmin("point")
    there = results[["reward_curve", "reward_curve_se"]].isel(point=point)
    return (there / there["step"]).drop_vars("step")


def _rise(run: Reading, before: xr.Dataset, after: xr.Dataset) -> xr.Dataset:
    # Curves keep no trials to pair. Both sides share their draws, so the interval errs wide.
    se = (before["reward_curve_se"] ** 2 + after["reward_curve_se"] ** 2) ** 0.5
    trials = xr.DataArray(run.results.sizes["trial"])
    return xr.Dataset(
        t_interval(after["reward_curve"] - before["reward_curve"], se, trials, CONFIDENCE)
    )


@claim("§5.3", "figure5", "DMR earns as much as the skyline, though it pays for its labels.")
def dmr_reaches_the_skyline(run: Reading) -> list[Finding]:
    found = ratio(run.reward("DMR"), run.reward(_SKYLINE))
    return [check("net reward, DMR ÷ skyline", found, above=1 - SAME)]


@claim("§5.3", "figure5", "DMR saves much of the cost of labelling.")
def dmr_saves_labels(run: Reading) -> list[Finding]:
    return [check("its share of steps labelled", mean(run.labels("DMR")), below=1 - MUCH)]


@claim("§5.3", "figure5", "Fixed-N improves over time.")
def fixed_n_improves(run: Reading) -> list[Finding]:
    fixed = run.of("Fixed-N")
    found = _rise(run, _average_at(fixed, _EARLY), _average_at(fixed, 1))
    return [check("its net reward per step, up to T − up to T/10", found, above=0)]


@claim("§5.3", "figure5", "Fixed-N earns less than DMR, and buys more labels.")
def fixed_n_overspends(run: Reading) -> list[Finding]:
    extra = mean(run.labels("Fixed-N") - run.labels("DMR"))
    return [
        check("net reward, (DMR − Fixed-N) ÷ skyline", _lead(run, "DMR", "Fixed-N"), above=0),
        check("share of steps labelled, Fixed-N − DMR", extra, above=0),
    ]


@claim("§5.3", "figure5", "The doubling trick harms neither Fixed-N nor DMR.")
def doubling_is_harmless(run: Reading) -> list[Finding]:
    def loss(policy: str) -> Finding:
        found = _lead(run, policy, f"{policy}, doubling")
        return check(f"{policy}'s net reward, (plain − doubling) ÷ skyline", found, below=SAME)

    return [loss("Fixed-N"), loss("DMR")]


@claim("§5.3", "figure5", "The doubling trick helps DMR early on.")
def doubling_helps_early(run: Reading) -> list[Finding]:
    plain, doubled = (_average_at(run.of(name), _EARLY) for name in ("DMR", "DMR, doubling"))
    found = _rise(run, plain, doubled)
    return [check("its net reward per step up to T/10, doubling − plain", found, above=0)]
