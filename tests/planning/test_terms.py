"""Plans under `[labels]`, against exact designs. Plans with the same keys share one program."""

import functools

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bwcro_jax as bw

HORIZON = 10_000
UNTRIED = [(0, 0), (0, 0)]
# By rounds, the regret of order-and-wait for two uniform arms, from shared/expected/rounds.csv.
LEAST = {1: 122.35, 2: 93.34, 3: 83.95}


@functools.cache
def last_order(labels, left):
    """`[more, ones, ones]`: the reward to come if each arm has had `labels`, and gets `more`."""
    ones, values = np.arange(labels + 1)[:, None], []
    for more in range(80):
        total = np.arange(labels + more + 1)
        moves = stats.betabinom.pmf(total - ones, more, 1 + ones, 1 + labels - ones)
        before, after = (1 + ones) / (2 + labels), (1 + total) / (2 + labels + more)
        best = moves @ np.maximum.outer(after, after) @ moves.T
        values.append(more * (before + before.T - 2) + (left - 2 * more) * best)
    return np.array(values)


def regret_of_two_orders(first):
    """Under a uniform prior, every number of ones is equally likely."""
    later = last_order(first, HORIZON - 2 * first).max(axis=0).mean()
    return HORIZON * 2 / 3 - first * (1 - 2) - later


def planned(horizon=HORIZON, pilot=UNTRIED, trials=4096, **labels):
    keys = {"horizon": horizon, "label_cost": 3, "reward_value": 3, "trials": trials}
    return bw.plan(**keys, pilot=pilot, labels=labels)


@pytest.fixture(scope="module")
def advice():
    return planned(rounds=2)


def test_the_induction_gives_the_known_regrets():
    one = HORIZON * 2 / 3 - last_order(0, HORIZON).max()
    two = min(map(regret_of_two_orders, range(8, 16)))
    assert [one, two] == pytest.approx([LEAST[1], LEAST[2]], rel=0.003)


@pytest.mark.slow
def test_two_orders_lose_little_more_than_the_best_design(advice):
    assert advice.way == "voi"
    assert 0.85 * LEAST[2] < advice.choice["loss"] / 3 < 1.1 * LEAST[2]
    assert advice.gain_over_nothing / 3 == pytest.approx(HORIZON / 6 - LEAST[2], rel=0.06)
    assert advice.spent == pytest.approx(3 * advice.labels)


def test_each_batch_loses_what_is_exact(advice):
    exact = HORIZON * 2 / 3 - last_order(0, HORIZON).ravel()
    rows = advice.table.query("way == 'batch' and setting < 80")
    assert len(rows) > 8
    assert (abs(rows.loss - 3 * exact[rows.setting.astype(int)]) < 2 * rows.loss_margin).all()


def test_the_first_order_is_nearly_the_best(advice):
    assert advice.order.arm.tolist() == [0, 1]
    assert advice.order.cost.tolist() == (3 * advice.order.labels).tolist()
    assert max(map(regret_of_two_orders, advice.order.labels)) < 1.05 * LEAST[2]


def test_it_stops_near_the_lead_at_which_the_induction_does(advice):
    assert len(advice.stop_at) > 1
    for each, lead in zip(advice.stop_at.labels_an_arm, advice.stop_at.lead, strict=True):
        stops = last_order(each, HORIZON - 2 * each).argmax(axis=0) == 0
        exact = next(d for d in range(each) if stops[(each + d) // 2, (each + d) // 2 - d])
        assert lead * each == pytest.approx(exact, abs=1.5)


def test_one_more_round_is_worth_what_the_designs_differ_by(advice):
    (row,) = advice.what_if.itertuples()
    assert row.change == "one more round"
    assert abs(row.worth - 3 * (LEAST[2] - LEAST[3])) < 2 * row.worth_margin < 3 * 12


def test_the_next_order_follows_the_counts():
    left = HORIZON - 24
    close = planned(left, [(7, 12), (6, 12)], 1024, rounds=1)
    rewards = last_order(12, left)[:, 7, 6]
    assert rewards.max() - rewards[round(close.order.labels.mean())] < 5
    assert close.labels_range == (close.order.labels.sum(),) * 2
    assert close.stop_at.empty
    assert "When they are in, keep to" in str(close)

    clear = planned(left, [(2, 12), (11, 12)], 1024, rounds=1)
    assert last_order(12, left)[:, 2, 11].argmax() == 0
    assert clear.order.empty
    assert "Buy no labels, and use arm 1" in str(clear)


def test_the_words_answer_the_buyers_questions(advice):
    text, total = " ".join(str(advice).split()), advice.order.labels.sum()
    for words in (
        "At most 2 orders",
        f"Order {total} labels now, costing {3 * total}",
        "Drop an arm when its share of successes",
        "gain over labelling nothing",
        "one more round: ",
    ):
        assert words in text


def test_the_plot_is_against_the_money_spent(advice):
    lines = advice.plot(Figure().subplots()).lines
    (ring,) = (line for line in lines if line.get_label() == "recommended")
    assert ring.get_xydata().tolist() == [[advice.spent, advice.gain_over_nothing]]


def test_late_and_flipped_labels_lose_no_more_than_the_known_design():
    labels = {"delay": 300, "flip": 0.1}
    advice = bw.plan(horizon=HORIZON, label_cost=2, arms=2, labels=labels, trials=1024)
    assert 0.7 * 208.55 < advice.choice["loss"] < 1.1 * 208.55
    worth = advice.what_if.set_index("change").worth
    # While nothing is known, a step of waiting loses E|θ₁ − θ₂|/2 = 1/6, and never more.
    assert 0.7 * 300 / 6 < worth["no delay"] < 2 * 300 / 6
    assert 0 < worth["half the delay"] < worth["no delay"]
    assert 0 < worth["half the errors"] < worth["no errors"]
