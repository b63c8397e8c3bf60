import numpy as np
import pytest
from matplotlib.figure import Figure

import bwcro_jax as bw

# Every case has two arms and a pilot, so that all share one compiled program.
UNTRIED = [(0, 0), (0, 0)]


@pytest.fixture(scope="module")
def advice():
    return bw.plan(horizon=1000, label_cost=20, reward_value=20, pilot=UNTRIED, trials=8000)


def test_gains_are_the_known_regrets_in_money(advice):
    # A guess loses T/6 rewards and the optimum 25.6. With free labels a few are still lost.
    assert advice.way == "voi"
    assert advice.gain_over_nothing == pytest.approx(20 * (1000 / 6 - 25.6), rel=0.07)
    assert 20 * (1000 - 27) < advice.gain_over_everything < 20 * (1010 - 24)


def test_one_label_an_arm_gains_what_is_worked_by_hand(advice):
    # Half the time they differ, for a mean of 2/3; otherwise it is 2/3 or 1/3 alike.
    (row,) = advice.table.query("way == 'batch' and setting == 1").itertuples()
    assert row.labels == 2
    assert abs(row.gain - 20 * (998 * (7 / 12 - 1 / 2) - 2)) < 2 * row.gain_margin


def test_the_recommended_policy_buys_the_labels_promised(advice):
    keys = {"horizon": 1000, "cost": 1, "trials": 8000, "seed": 1}
    labels = bw.run(env="bernoulli_prior", policies=advice.policy, **keys).labels
    low, high = advice.labels_range
    assert labels.mean() == pytest.approx(advice.labels, rel=0.06)
    assert 0.89 < ((labels >= low) & (labels <= high)).mean() < 0.97


def test_the_plot_rings_the_recommendation(advice):
    ax = Figure().subplots()
    assert advice.plot(ax) is ax
    (ring,) = (line for line in ax.lines if line.get_label() == "recommended")
    assert ring.get_xydata().tolist() == [[advice.labels, advice.gain_over_nothing]]


def test_says_buy_none_when_labels_cost_more_than_they_could_earn():
    pilot = [(9, 400), (13, 400)]
    advice = bw.plan(horizon=1000, label_cost=5, rate=0.025, spread=0.01, pilot=pilot, trials=500)
    assert (advice.way, advice.labels_range, advice.gain_over_nothing) == ("nothing", (0, 0), 0)
    assert advice.gain_over_everything == pytest.approx(5000, abs=3)
    assert "Buy no labels, and use arm 1" in str(advice)
    # The prior is worth 242.75 labels, so (6.07 + 13) / 642.75.
    assert "arm 1 2.97%" in " ".join(str(advice).split())


def test_a_single_decision_needs_no_label():
    assert bw.plan(horizon=1, label_cost=1e-6, pilot=UNTRIED, trials=100).way == "nothing"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"arms": None}, "number of arms"),
        ({"arms": 1}, "arms = 1"),
        ({"horizon": 0}, "horizon = 0"),
        ({"horizon": [10, 20]}, "horizon"),
        ({"label_cost": 0}, "label_cost = 0"),
        ({"reward_value": float("nan")}, "reward_value = nan"),
        ({"label_cost": 1e9, "reward_value": 1e-9}, "label_cost"),
        ({"rate": 0.02}, "together"),
        ({"rate": 2.5, "spread": 1}, "rate = 2.5"),
        ({"rate": 0.02, "spread": 0.5}, "spread = 0.5"),
        ({"rate": 0.02, "spread": 0.01, "prior": (1, 1)}, "not both"),
        ({"prior": (1, 0)}, r"prior\[1\] = 0"),
        ({"pilot": [(400, 9), (400, 13)]}, "successes come first"),
        ({"pilot": [(1, 2)] * 3}, "the pilot has 3"),
        ({"horizon": 10**9, "label_cost": 1e-6}, "past the limit"),
        ({"trials": 3}, "trials = 3"),
    ],
)
def test_bad_questions_are_refused_by_name(keys, message):
    with pytest.raises(bw.InputError, match=message):
        bw.plan(**{"arms": 2, "horizon": 100, "label_cost": 1} | keys)


COMMAND = ("plan", "--horizon", "1e3", "--label-cost", 1, "--trials", 500, "--pilot", "3/5")


def test_the_command_prints_advice_and_saves_a_plot(bwcro, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = bwcro(*COMMAND, "--pilot", "2/5")
    assert status == 0
    for words in (
        "Use the voi policy",
        "9 runs in 10",
        "labelling nothing",
        "labelling everything",
    ):
        assert words in out
    assert (tmp_path / "bwcro-plan.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--pilot", "2 of 5"), "SUCCESSES/LABELS"),
        ((), "each arm"),
        (("--pilot", "2/5", "--plot", "mine.png"), "--overwrite"),
        (("--pilot", "2/5", "--plot", "plan.txt"), ".png, .pdf or .svg"),
        (("--pilot", "2/5", "--plot", "missing/plan.png"), "no folder"),
    ],
)
def test_the_command_refuses_in_one_line(bwcro, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.png").write_text("kept")
    status, _, errors = bwcro(*COMMAND, *arguments)
    assert (status, errors.count("\n")) == (2, 1)
    assert message in errors
    assert (tmp_path / "mine.png").read_text() == "kept"


def test_the_range_of_the_gain_is_worked_by_hand(advice):
    # One label an arm changes the choice in 1 run of 4. Only then can it gain, and by θ₂ − θ₁.
    random = np.random.default_rng(0)
    rates = random.random((400_000, 2))
    ones = random.random(rates.shape) < rates
    gains = 20 * ((ones[:, 1] > ones[:, 0]) * 998 * np.diff(rates)[:, 0] - 2)
    (row,) = advice.table.query("way == 'batch' and setting == 1").itertuples()
    assert row.gain_high == pytest.approx(np.quantile(gains, 0.95), rel=0.05)
    low, high = advice.gain_range
    assert low < 0 < advice.gain_over_nothing < high
    assert f"9 runs in 10 gain between {low:,.0f} and {high:,.0f}" in " ".join(str(advice).split())


def test_the_steps_followed_by_hand_buy_and_gain_what_is_promised(advice):
    random = np.random.default_rng(0)
    rates = random.random((20_000, 2))
    ones, bought, racing = np.zeros(rates.shape), np.zeros(len(rates)), np.ones(len(rates), bool)
    for each, lead in zip(advice.steps.labels_an_arm, advice.steps.lead, strict=True):
        more = racing * (each - bought).astype(int)
        ones, bought = ones + random.binomial(more[:, None], rates), bought + more
        racing &= np.ptp(ones, axis=1) / each <= lead
        assert f"at {each} labels an arm, " in str(advice)
    kept = np.take_along_axis(rates, ones.argmax(axis=1, keepdims=True), axis=1)[:, 0]
    gain = 20 * np.mean((1000 - 2 * bought) * (kept - rates.mean(axis=1)) - 2 * bought)
    assert 2 * bought.mean() == pytest.approx(advice.labels, rel=0.25)
    assert gain == pytest.approx(advice.gain_over_nothing, rel=0.1)
