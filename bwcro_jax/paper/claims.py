"""The paper's empirical claims, each with the rule that tests it, in the order of the report."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import xarray as xr

from bwcro_jax.paper.evidence import CONFIDENCE, Finding, Reading, at_end, check, mean, ratio
from bwcro_jax.stats.intervals import t_interval
from bwcro_jax.theory import worst_case_gap

# What the paper's words are taken to mean, in every claim.
SAME = 0.1  # "comparable", "as well as", "invariant"
MUCH = 0.25  # "substantially", "much more"
LARGE_GAP = 0.5

Rule = Callable[[Reading], Iterator[Finding]]


class Claim(NamedTuple):
    """A statement in the paper, which holds if every check that its rule yields passes."""

    name: str
    section: str
    experiment: str
    text: str
    rule: Rule


CLAIMS: list[Claim] = []


def claim(section: str, experiment: str, text: str) -> Callable[[Rule], Rule]:
    """Add a rule to `CLAIMS`. Its name appears in `claims.csv`."""

    def register(rule: Rule) -> Rule:
        CLAIMS.append(Claim(rule.__name__, section, experiment, text, rule))
        return rule

    return register


def _compare(run: Reading, policy: str, rival: str, **limits: Any) -> Finding:
    """Check a policy's regret as a multiple of a rival's."""
    estimate = ratio(run.regret(policy), run.regret(rival))
    return check(f"regret, {policy} ÷ {rival}", estimate, **limits)


# §5.1 and A.1.4: Fixed-N, WiW and DMR against MCCH on two arms.


def _predicted_gap(run: Reading) -> xr.DataArray:
    return xr.DataArray(worst_case_gap(run.results["horizon"], run.results["cost"]))


def _nearest(values: xr.DataArray, gap: xr.DataArray) -> xr.DataArray:
    distance = abs(xr.ufuncs.log(values["gap"] / gap))
    return values.isel(gap=distance.argmin("gap")).drop_vars("gap")


@claim("§5.1", "figure1", "Fixed-N's regret varies little from trial to trial.")
def fixed_n_is_steady(run: Reading) -> Iterator[Finding]:
    regret = run.regret("Fixed-N")
    squared = mean((regret / regret.mean("trial") - 1) ** 2)
    yield check("its standard deviation ÷ its mean", squared.clip(min=0) ** 0.5, below=SAME)


@claim("§5.1", "figure1", "Fixed-N's regret does not depend on Δ.")
def fixed_n_ignores_the_gap(run: Reading) -> Iterator[Finding]:
    regret = run.regret("Fixed-N")
    estimate = ratio(regret, regret.mean("gap"))
    yield check("its regret ÷ its average over Δ", estimate, above=1 - SAME, below=1 + SAME)


@claim("§5.1", "figure1", "The hardest gap for WiW is near (c/T)^(1/3).")
def predicted_gap_is_hardest(run: Reading) -> Iterator[Finding]:
    regret = run.regret("WiW")
    worst = regret.isel(gap=regret.mean("trial").argmax("gap")).drop_vars("gap")
    estimate = ratio(_nearest(regret, _predicted_gap(run)), worst)
    yield check("its regret at the nearest Δ ÷ its largest", estimate, above=1 - SAME)


@claim("§5.1", "figure1", "DMR is never worse than WiW.")
def dmr_matches_wiw(run: Reading) -> Iterator[Finding]:
    yield _compare(run, "DMR", "WiW", below=1 + SAME)


@claim("§5.1", "figure1", "DMR is much better than WiW at small Δ.")
def dmr_beats_wiw_at_small_gaps(run: Reading) -> Iterator[Finding]:
    estimate = ratio(run.regret("DMR"), run.regret("WiW"))
    small = run.results["gap"] <= _predicted_gap(run)
    yield check("regret at small Δ, DMR ÷ WiW", estimate, below=1 - MUCH, where=small)


@claim("§5.1", "figure1", "DMR and MCCH each win somewhere.")
def neither_dominates(run: Reading) -> Iterator[Finding]:
    estimate = ratio(run.regret("MCCH"), run.regret("DMR"))
    yield check("regret, MCCH ÷ DMR", estimate, above=1, cells="some")
    yield check("the same", estimate, below=1, cells="some")


@claim("§5.1", "figure1", "DMR and WiW beat MCCH when Δ and T are large.")
def mcch_loses_long_runs(run: Reading) -> Iterator[Finding]:
    def pooled(policy: str) -> xr.DataArray:
        regret = at_end(run.regret(policy), "horizon", "most")
        return regret.where(regret["gap"] >= LARGE_GAP).mean("gap")

    for policy in ("DMR", "WiW"):
        measure = f"regret over large Δ at the longest T, MCCH ÷ {policy}"
        yield check(measure, ratio(pooled("MCCH"), pooled(policy)), above=1)


@claim("§5.1", "figure2", "MCCH commits sooner than DMR.")
def mcch_commits_sooner(run: Reading) -> Iterator[Finding]:
    yield check("labels, MCCH ÷ DMR", ratio(run.labels("MCCH"), run.labels("DMR")), below=1)


@claim("§5.1", "figure2", "MCCH commits to the worse arm much more often than DMR.")
def mcch_errs_more(run: Reading) -> Iterator[Finding]:
    dmr, mcch = (1 - run.of(policy)["ended_on_best"].mean("gap") for policy in ("DMR", "MCCH"))
    yield check("wrong commitments over all Δ, DMR ÷ MCCH", ratio(dmr, mcch), below=1 - MUCH)


def _overall(run: Reading, policy: str, rivals: list[str], **limits: Any) -> Iterator[Finding]:
    """Check a policy's regret as a multiple of each rival's, with both averaged over Δ."""
    for rival in rivals:
        estimate = ratio(run.regret(policy).mean("gap"), run.regret(rival).mean("gap"))
        yield check(f"regret over all Δ, {policy} ÷ {rival}", estimate, **limits)


@claim("A.1.4", "figure12", "Fixed-N and WiW beat MCCH when c ≤ 1.")
def mcch_loses_at_low_cost(run: Reading) -> Iterator[Finding]:
    yield from _overall(run, "MCCH", ["Fixed-N", "WiW"], above=1, where=run.results["cost"] <= 1)


@claim("A.1.4", "figure12", "MCCH beats Fixed-N and WiW when c > 1.")
def mcch_wins_at_high_cost(run: Reading) -> Iterator[Finding]:
    yield from _overall(run, "MCCH", ["Fixed-N", "WiW"], below=1, where=run.results["cost"] > 1)


@claim("A.1.4", "figure12", "A longer horizon lowers every algorithm's regret per step.")
def longer_is_better(run: Reading) -> Iterator[Finding]:
    policies = xr.DataArray(["Fixed-N", "WiW", "DMR", "MCCH"], dims="policy", name="policy")
    regret = xr.concat([run.regret(policy).mean("gap") for policy in policies.values], policies)
    estimate = ratio(at_end(regret, "horizon", "most"), at_end(regret, "horizon", "least"))
    yield check("regret per step over all Δ, longest T ÷ shortest", estimate, below=1)


@claim("A.1.4", "figure12", "WiW gains most from a longer horizon near the hardest gap.")
def wiw_gains_at_the_hardest_gap(run: Reading) -> Iterator[Finding]:
    regret = run.regret("WiW")
    fall = at_end(regret, "horizon", "least") - at_end(regret, "horizon", "most")
    middle = xr.DataArray(worst_case_gap(run.results["horizon"].median(), run.results["cost"]))
    estimate = mean(_nearest(fall, middle) - fall.mean("gap"))
    measure = "its fall in regret per step at the middle T's hardest Δ, less that over all Δ"
    yield check(measure, estimate, above=0)


# §5.1 and A.1.5: WiW against its two ablations. A difference in regret is measured as a share of
# UCB's, which is how large it looks on a linear plot that includes always labelling.

_UCB_ABLATION, _PAIR_ABLATION = "UCB until separated", "Pair until separated"
_EXCESS = "regret, (pair until separated − WiW) ÷ UCB"


def _excess(run: Reading) -> xr.Dataset:
    return ratio(run.regret(_PAIR_ABLATION) - run.regret("WiW"), run.regret("UCB"))


@claim("§5.1", "figure3", "Playing UCB until the arms separate is like always labelling.")
def first_ablation_never_stops(run: Reading) -> Iterator[Finding]:
    yield _compare(run, _UCB_ABLATION, "UCB", above=1 - SAME, below=1 + SAME)


@claim("§5.1", "figure3", "Without its early stop, WiW does as well at large Δ.")
def early_stop_is_idle_at_large_gaps(run: Reading) -> Iterator[Finding]:
    yield check(_EXCESS, _excess(run), below=SAME, where=run.results["gap"] >= LARGE_GAP)


@claim("§5.1", "figure3", "Without its early stop, WiW does much worse at small Δ.")
def early_stop_matters_at_small_gaps(run: Reading) -> Iterator[Finding]:
    small = run.results["gap"] <= _predicted_gap(run)
    yield check(_EXCESS, _excess(run), above=MUCH, where=small)


@claim("A.1.5", "figure13", "WiW beats both ablations at every cost and horizon.")
def every_step_is_needed(run: Reading) -> Iterator[Finding]:
    yield from _overall(run, "WiW", [_UCB_ABLATION, _PAIR_ABLATION], below=1)


@claim("A.1.5", "figure13", "The early stop makes little difference when c < 10.")
def early_stop_is_idle_at_low_cost(run: Reading) -> Iterator[Finding]:
    yield check(_EXCESS, _excess(run), below=SAME, where=run.results["cost"] < 10)


@claim("A.1.5", "figure13", "The early stop helps at small Δ whenever c ≥ 10.")
def early_stop_matters_at_high_cost(run: Reading) -> Iterator[Finding]:
    scope = (run.results["cost"] >= 10) & (run.results["gap"] <= _predicted_gap(run))
    yield check(_EXCESS, _excess(run), above=0, where=scope)


# §5.2 and A.1.2: synthetic linear contexts.


@claim("§5.2", "figure4", "More noise makes Fixed-N and DMR buy more labels.")
def noise_takes_labels(run: Reading) -> Iterator[Finding]:
    for policy in ("Fixed-N", "DMR"):
        labels = run.labels(policy)
        estimate = mean(at_end(labels, "noise_var", "most") - at_end(labels, "noise_var", "least"))
        yield check(f"{policy}'s share of steps labelled, most noise − least", estimate, above=0)


@claim("§5.2", "figure4", "DMR does not label every step, even at σ² = 10.")
def dmr_stops_under_noise(run: Reading) -> Iterator[Finding]:
    estimate = mean(at_end(run.labels("DMR"), "noise_var", "most"))
    yield check("its share of steps labelled at the most noise", estimate, below=1 - SAME)


@claim("A.1.2", "figure4", "DMR beats Fixed-N at every noise and cost.")
def dmr_wins_at_any_noise(run: Reading) -> Iterator[Finding]:
    yield _compare(run, "DMR", "Fixed-N", below=1)


@claim("A.1.2", "figure7", "DMR beats Fixed-N at every dimension and noise.")
def dmr_wins_at_any_dimension(run: Reading) -> Iterator[Finding]:
    yield _compare(run, "DMR", "Fixed-N", below=1)


@claim("A.1.2", "figure7", "Fixed-N and DMR have less regret in more dimensions.")
def dimensions_lower_regret(run: Reading) -> Iterator[Finding]:
    for policy in ("Fixed-N", "DMR"):
        regret = run.regret(policy)
        estimate = ratio(at_end(regret, "dim", "most"), at_end(regret, "dim", "least"))
        yield check(f"{policy}'s regret, largest d ÷ smallest", estimate, below=1)


# §5.3: replayed clicks. Net rewards can be negative, so a difference is measured as a share of
# the skyline's reward.

_SKYLINE = "Regression skyline"
_EARLY = 0.1  # of the horizon


def _reward_difference(run: Reading, first: str, second: str) -> xr.Dataset:
    return ratio(run.reward(first) - run.reward(second), run.reward(_SKYLINE))


def _average_at(results: xr.Dataset, share: float) -> xr.Dataset:
    """The running net reward per step, once this share of the horizon has passed."""
    point = abs(results["step"] - share * results["horizon"]).argmin("point")
    there = results[["reward_curve", "reward_curve_se"]].isel(point=point)
    return (there / there["step"]).drop_vars("step")


def _increase(run: Reading, before: xr.Dataset, after: xr.Dataset) -> xr.Dataset:
    # Curves keep no trials to pair. The sides share their draws, so the interval is conservative.
    se = (before["reward_curve_se"] ** 2 + after["reward_curve_se"] ** 2) ** 0.5
    trials = xr.DataArray(run.results.sizes["trial"])
    change = after["reward_curve"] - before["reward_curve"]
    return xr.Dataset(t_interval(change, se, trials, CONFIDENCE))


@claim("§5.3", "figure5", "DMR earns as much as the skyline, though it pays for its labels.")
def dmr_reaches_the_skyline(run: Reading) -> Iterator[Finding]:
    estimate = ratio(run.reward("DMR"), run.reward(_SKYLINE))
    yield check("net reward, DMR ÷ skyline", estimate, above=1 - SAME)


@claim("§5.3", "figure5", "DMR saves much of the cost of labelling.")
def dmr_saves_labels(run: Reading) -> Iterator[Finding]:
    yield check("its share of steps labelled", mean(run.labels("DMR")), below=1 - MUCH)


@claim("§5.3", "figure5", "Fixed-N improves over time.")
def fixed_n_improves(run: Reading) -> Iterator[Finding]:
    fixed = run.of("Fixed-N")
    estimate = _increase(run, _average_at(fixed, _EARLY), _average_at(fixed, 1))
    yield check("its net reward per step, up to T − up to T/10", estimate, above=0)


@claim("§5.3", "figure5", "Fixed-N earns less than DMR, and buys more labels.")
def fixed_n_overspends(run: Reading) -> Iterator[Finding]:
    lead = _reward_difference(run, "DMR", "Fixed-N")
    yield check("net reward, (DMR − Fixed-N) ÷ skyline", lead, above=0)
    extra = mean(run.labels("Fixed-N") - run.labels("DMR"))
    yield check("share of steps labelled, Fixed-N − DMR", extra, above=0)


@claim("§5.3", "figure5", "The doubling trick harms neither Fixed-N nor DMR.")
def doubling_is_harmless(run: Reading) -> Iterator[Finding]:
    for policy in ("Fixed-N", "DMR"):
        estimate = _reward_difference(run, policy, f"{policy}, doubling")
        yield check(f"{policy}'s net reward, (plain − doubling) ÷ skyline", estimate, below=SAME)


@claim("§5.3", "figure5", "The doubling trick helps DMR early on.")
def doubling_helps_early(run: Reading) -> Iterator[Finding]:
    plain, doubled = (_average_at(run.of(name), _EARLY) for name in ("DMR", "DMR, doubling"))
    estimate = _increase(run, plain, doubled)
    yield check("its net reward per step up to T/10, doubling − plain", estimate, above=0)


# A.1.1: horizons of up to 40 steps, against BAMCP++.

# The mean reward of random play and of the better arm.
CHANCE, BEST = 0.5, 0.8
_BAMCP = "BAMCP++-style"


def three_label_reward(results: xr.Dataset) -> xr.DataArray:
    """The net reward per step of paying for three labels and always playing the better arm."""
    return BEST - 3 * results["cost"] / results["horizon"]


def _usual_reward(run: Reading, policy: str) -> xr.DataArray:
    """Net reward per step at the paper's usual δ, which is the smallest."""
    return at_end(run.reward(policy), "delta", "least")


@claim("A.1.1", "figure6", "MCCH earns more than BAMCP++.")
def mcch_beats_bamcp(run: Reading) -> Iterator[Finding]:
    mcch, bamcp = (_usual_reward(run, policy).mean("horizon") for policy in ("MCCH", _BAMCP))
    yield check("net reward per step over all T, MCCH ÷ BAMCP", ratio(mcch, bamcp), above=1)


@claim("A.1.1", "figure6", "MCCH keeps up with three labels and perfect play, at every horizon.")
def mcch_follows_three_labels(run: Reading) -> Iterator[Finding]:
    estimate = mean(_usual_reward(run, "MCCH") / three_label_reward(run.results))
    yield check("its net reward ÷ (0.8T − 3c)", estimate, above=1 - SAME)


@claim("A.1.1", "figure6", "BAMCP++ does no better than chance until about T = 15.")
def bamcp_starts_at_chance(run: Reading) -> Iterator[Finding]:
    estimate, short = mean(_usual_reward(run, _BAMCP) / CHANCE), run.results["horizon"] < 15
    yield check("its net reward ÷ 0.5T", estimate, below=1 + SAME, where=short)


@claim("A.1.1", "figure6", "At δ = 0.5, UCB, Fixed-N, WiW and DMR earn less than chance.")
def usual_delta_is_below_chance(run: Reading) -> Iterator[Finding]:
    policies = xr.DataArray(["UCB", "Fixed-N", "WiW", "DMR"], dims="policy", name="policy")
    reward = xr.concat([_usual_reward(run, policy) for policy in policies.values], policies)
    yield check("net reward ÷ 0.5T", mean(reward / CHANCE), below=1)


@claim("A.1.1", "figure6", "With a larger δ, DMR and Fixed-N match MCCH and BAMCP++.")
def larger_delta_catches_up(run: Reading) -> Iterator[Finding]:
    rivals = (_usual_reward(run, policy).mean("horizon") for policy in ("MCCH", _BAMCP))
    better = max(rivals, key=lambda reward: float(reward.mean()))
    for policy in ("DMR", "Fixed-N"):
        measure = f"net reward per step over all T, {policy} ÷ the better of the two"
        estimate = ratio(run.reward(policy).mean("horizon"), better)
        yield check(measure, estimate, above=1 - SAME, cells="some")
