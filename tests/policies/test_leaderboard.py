from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from benchmarks.leaderboard import embeddings
from benchmarks.leaderboard.moderation import _METHOD, Cell, compared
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
    assert embeddings._METHOD in page


def test_features_are_compared_with_the_first_trial_by_trial():
    def cells(regrets):
        own = xr.Dataset({"regret": ("trial", regrets), "labels": ("trial", [4, 6])})
        return [Cell(0.5, 0.2, own, 2 * own)]

    assert embeddings.board({"a": cells([9, 11]), "b": cells([6, 8])}).splitlines()[2:] == [
        "| 0.5 | a | 10 ± 13 | 5 | – | 20 ± 25 | 10 | – | 0.2 |",
        "| 0.5 | b | 7 ± 13 | 5 | -3 ± 0 | 14 ± 25 | 10 | -6 ± 0 | 0.2 |",
    ]


def test_embeddings_are_computed_once_for_each_list_of_texts(monkeypatch, tmp_path):
    calls = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(embeddings, "embed", lambda texts: calls.append(texts) or np.eye(2))
    for texts in (["a", "b"], ["a", "b"], ["b", "a"]):
        np.testing.assert_array_equal(embeddings.cached_embeddings(texts), np.eye(2))
    assert calls == [["a", "b"], ["b", "a"]]
