import numpy as np
import pytest
import xarray as xr

from benchmarks.leaderboard.page import Estimate, board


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
