"""Labels that are late, batched, noisy or lost, or that come from several sources."""

import itertools

import xarray as xr

import bwcro_jax as bw
from benchmarks.leaderboard.order_and_wait import Design, least_regret
from benchmarks.leaderboard.page import NONE, Check, Estimate, Section, paragraphs, sweep, table
from benchmarks.refit import ORDERS

# From a separate float64 implementation.
REFERENCE = {
    Design(10_000, 1): 70.60,
    Design(10_000, 1, rounds=1): 122.35,
    Design(10_000, 1, rounds=2): 93.34,
    Design(10_000, 1, rounds=3): 83.95,
    Design(10_000, 10, rounds=2): 295.60,
    Design(1000, 1, delay=30): 33.08,
    Design(10_000, 1, delay=100): 92.76,
    Design(10_000, 1, delay=1000): 257.00,
    Design(10_000, 10, delay=100): 274.64,
    Design(10_000, 10, delay=1000): 448.28,
    Design(10_000, 1, flip=0.2): 143.09,
    Design(10_000, 10, flip=0.2): 459.90,
    Design(10_000, 2, delay=300, flip=0.1): 208.55,
}
FURTHER = [
    Design(10_000, 3, rounds=5),
    Design(10_000, 100, rounds=2),
    Design(10_000, 10, delay=500, flip=0.25, rounds=2),
    Design(10_000, 5, delay=100, rounds=1),
    Design(100, 0.1, delay=20),
    Design(1000, 0.3, delay=100),
    Design(1000, 2, delay=5),
    Design(1000, 1, delay=600),
    Design(1_000_000, 300, flip=0.05),
    Design(10_000, 10, flip=0.4),
]
_TRIALS = 100_000
_SOURCE_TRIALS = 50_000
_CROWD = {"price": [0.03, 0.1, 0.3], "flip": [0.1, 0.25, 0.35]}
_LINEAR_TRIALS = 512


def _ratio(ours: xr.DataArray, theirs: xr.DataArray) -> Estimate:
    """Of two means over the same trials."""
    ratio = float(ours.mean() / theirs.mean())
    return Estimate(ratio, Estimate.of((ours - ratio * theirs) / theirs.mean()).margin)


def against_order_and_wait() -> Section:
    rows, ratios = [], {}
    for design in [*REFERENCE, *FURTHER]:
        horizon, cost, delay, flip, rounds = design
        assert (horizon, cost, delay, rounds, 1) not in ORDERS
        labels = bw.Labels(delay=delay, flip=flip, rounds=rounds)
        results = sweep(
            "bernoulli_prior",
            {"voi": "voi"},
            horizon=horizon,
            cost=cost,
            labels=labels,
            trials=_TRIALS,
        )
        least = REFERENCE.get(design) or least_regret(design)
        regret = results.regret.sel(policy="voi", drop=True)
        ratios[design] = Estimate.of(regret / least)
        setting = (f"{horizon:,}", f"{cost:g}", f"{delay:,}", f"{flip:g}", f"{rounds or NONE}")
        figures = (
            f"{least:,.2f}",
            Estimate.of(regret),
            f"{results.labels.mean():.1f}",
            ratios[design],
        )
        rows.append([*setting, *map(str, figures)])
    header = ["T", "c", "delay", "flip", "rounds", "order and wait", "voi", "labels", "ratio"]
    text = paragraphs(
        "## Late, batched and noisy labels",
        f"Two arms from a uniform prior, {_TRIALS:,} trials. The baseline is the exact regret of "
        "the best design that labels both arms equally, waits for each order, and then stops or "
        f"orders again. Its first {len(REFERENCE)} values are a separate implementation's. No "
        "constant of voi was fitted on these cells.",
        table(header, rows, text_columns=0),
    )
    checks = []
    for name, designs in (("reference", REFERENCE), ("further", FURTHER)):
        worst = max((ratios[design] for design in designs), key=sum)
        target = f"voi is within 1.10 times order-and-wait in the {len(designs)} {name} cells"
        checks.append(Check(target, f"at most {worst}", worst.at_most(1.1)))
    return Section(text, checks)


def two_sources() -> Section:
    horizon, cost = 3000, 3
    expert: dict[str, object] = {"expert": {}}
    offers = {"expert": expert, "crowd": {"crowd": _CROWD}, "both": {"crowd": _CROWD, **expert}}
    keys = {"horizon": horizon, "cost": cost, "trials": _SOURCE_TRIALS}
    runs = {
        name: sweep("bernoulli_prior", {"voi": "voi"}, labels={"sources": sources}, **keys)
        for name, sources in offers.items()
    }
    rows, ratios, winners = [], [], set()
    for price, flip in itertools.product(*_CROWD.values()):
        place = {"policy": "voi", "crowd_price": price, "crowd_flip": flip}
        cells = {
            name: run.sel({axis: place[axis] for axis in place if axis in run.dims}, drop=True)
            for name, run in runs.items()
        }
        winner = min(("expert", "crowd"), key=lambda name: float(cells[name].regret.mean()))
        ratios.append(_ratio(cells["both"].regret, cells[winner].regret))
        winners.add(winner)
        regrets = (str(Estimate.of(cell.regret)) for cell in cells.values())
        bought = " + ".join(f"{n:.1f}" for n in cells["both"].labels_by_source.mean("trial").values)
        rows.append([f"{price:g}", f"{flip:g}", *regrets, bought, str(ratios[-1])])
    assert len(winners) == 2, "each source must win somewhere"
    header = ["crowd's price", "flip", *offers, "crowd + expert labels", "both ÷ the better"]
    text = paragraphs(
        "## Two sources",
        f"voi's regret with an exact expert at c = {cost}, a cheaper crowd, or both. Two arms from "
        f"a uniform prior, T = {horizon:,}, {_SOURCE_TRIALS:,} trials.",
        table(header, rows, text_columns=0),
    )
    worst = max(ratios, key=sum)
    target = "With two sources, voi is within 1.05 times the better one alone"
    return Section(text, [Check(target, f"at most {worst}", worst.at_most(1.05))])


def late_linear_labels() -> Section:
    delay, horizon = 100, 10_000
    env = {"kind": "linear", "arms": 5, "dim": 5, "noise_var": [0.01, 0.1, 1]}
    keys = {"horizon": horizon, "cost": [1, 10], "trials": _LINEAR_TRIALS}
    late = sweep(env, {"voi": "linear_voi"}, labels={"delay": [0, delay]}, **keys).regret
    # Arms are exchangeable and no label tells them apart, so this plays as if at random.
    never = {"voi": {"kind": "budget", "base": "linucb", "max_labels": 0}}
    guesses = sweep("linear", never, horizon=delay, cost=1, trials=_LINEAR_TRIALS).regret
    rows, ratios = [], []
    for cost, variance in itertools.product(late.cost.values, late.noise_var.values):
        cell = late.sel(cost=cost, noise_var=variance, policy="voi", drop=True)
        now, later = (cell.sel(delay=steps, drop=True) for steps in (0, delay))
        ratios.append(_ratio(later, now + guesses.sel(policy="voi", drop=True)))
        figures = (Estimate.of(now), Estimate.of(later), ratios[-1])
        rows.append([f"{cost:g}", f"{variance:g}", *map(str, figures)])
    text = paragraphs(
        "## Late labels with contexts",
        f"linear_voi's regret at d = k = 5, T = {horizon:,}, {_LINEAR_TRIALS} trials. The ratio is "
        f"to its regret without delay plus that of {delay} random steps, {guesses.mean():.1f}.",
        table(["c", "σ²", "no delay", f"delay {delay}", "ratio"], rows, text_columns=0),
    )
    worst = max(ratios, key=sum)
    target = f"A delay of {delay} costs linear_voi {delay} random steps, within 1.15 times in all"
    return Section(text, [Check(target, f"at most {worst}", worst.at_most(1.15))])
