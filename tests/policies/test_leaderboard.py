from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from benchmarks.leaderboard.moderation import _METHOD, compared
from benchmarks.leaderboard.page import Estimate, board, with_section
from benchmarks.leaderboard.refitted import refitted_margin


@pytest.mark.parametrize(
    ("mean", "verdict"), [(0.8, "met"), (0.95, "**undecided**"), (1.2, "**missed**")]
)
def test_the_interval_decides_a_target(mean, verdict):
    assert Estimate(mean, 0.1).at_most(1) == verdict


def test_a_board_marks_the_lowest_and_leaves_out_what_did_not_run():
    values = (("policy", "trial"), [[9.0, 11.0], [20.0, 20.0], [np.nan, np.nan]])
    cell = xr.Dataset({"regret": values, "labels": values}, {"policy": ["a", "b", "c"]})
    assert board({"x": cell}, {"x": 8.0}).splitlines()[2:] == [
        "| a | **10 ± 13** | 10.0 | 1.25 |",
        "| b | 20 ± 0 | 20.0 | 2.50 |",
        "| c | – | – | – |",
    ]


def test_a_section_replaces_its_namesake_and_no_other():
    page = "# Top\n\n## A\n\nold\n\n### A part\n\n## B\n\nkept\n"
    assert with_section(page, "## A\n\nnew") == "# Top\n\n## A\n\nnew\n\n## B\n\nkept\n"
    assert with_section(page, "## C") == page + "\n## C\n"


def test_margin_gets_the_best_threshold_of_each_cost():
    voi = xr.Dataset({"regret": (("cost", "trial"), [[25.0], [70.0]])}, {"cost": [0.1, 2.0]})
    counts = {"action_regret": [[50.0], [10.0]], "labels": [[5], [100]]}
    margins = xr.Dataset(
        {name: (("threshold", "trial"), values) for name, values in counts.items()},
        {"threshold": [0.1, 0.6]},
    )
    found = [(cell.threshold, cell.excess.item()) for cell in compared(voi, margins)]
    assert found == [(0.6, 25 - 20), (0.1, 70 - 60)]


def test_the_refitted_rule_stops_buying_once_it_is_sure():
    rows, classes = np.array([[1.0], [-1.0]] * 10), np.array([1, 0] * 10)
    # It errs on the first row of each class, and on no other.
    assert refitted_margin(rows, classes, threshold=0.5, prior_var=100) == (2, 6)
    assert refitted_margin(rows, classes, threshold=1.0, prior_var=100) == (2, 20)


def test_the_page_has_the_method_that_the_code_writes_with_its_caveat_on_the_digits():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "leaderboard.md").read_text("utf-8")
    assert "not a blind test" in _METHOD and _METHOD in page
