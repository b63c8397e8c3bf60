"""Tables of ratings, wide and long."""

import numpy as np
import pandas as pd
import pytest

from bwcro_jax.data.scores import read_scores
from bwcro_jax.data.sources import TableInput
from bwcro_jax.errors import InputError

WIDE = pd.DataFrame({"item": [7, 3, 5], "small": [0.5, np.nan, 1], "Big one": [0.25, 1, 0]})
LONG = WIDE.melt("item", var_name="model", value_name="score")
RENAMED = LONG.set_axis(["q", "who", "how"], axis=1)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (WIDE.to_csv(index=False), {}),
        (WIDE.to_csv(sep=";", na_rep="NA"), {}),
        (WIDE.drop(columns="item").to_csv(index=False), {}),
        (
            WIDE.assign(item=["Why?", "How,\nthen?", "2"]).to_csv(header=["q", *WIDE.columns[1:]]),
            {},
        ),
        (WIDE.rename(columns={"item": "q"}).to_csv(index=False), {"item": "q"}),
        (WIDE.to_csv(index=False) + "9,,\n", {}),
        (LONG.to_csv(), {}),
        (LONG.dropna().iloc[[0, 2, 3, 1, 4]].assign(judge="j").to_csv(index=False), {}),
        (RENAMED.to_csv(index=False), {"item": "q", "candidate": "who", "score": "how"}),
    ],
    ids=range(9),
)
def test_every_form_gives_the_same_ratings(tmp_path, content, options):
    (tmp_path / "t.csv").write_text(content)
    scores = read_scores(TableInput(tmp_path / "t.csv"), **options)
    np.testing.assert_array_equal(scores.values, [[0.5, 0.25], [np.nan, 1], [1, 0]])
    assert (scores.candidates, scores.report["gaps"]) == (("small", "Big one"), 1)


def test_ratings_may_be_true_or_false():
    scores = read_scores(TableInput(table={"a": [True, None], "b": [False, True]}))
    np.testing.assert_array_equal(scores.values, [[1, 0], [np.nan, 1]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (WIDE.assign(small=[1, "good", 0]), "row 1, column 'small': 'good'"),
        (WIDE.assign(small=np.nan), "'small' has no ratings"),
        (WIDE.assign(small=1e30), "too large"),
        (WIDE[["item", "small"]], "two candidates or more"),
        (pd.DataFrame({"q": range(30), "a": 1, "b": 0}), "'q' numbers the rows"),
        (pd.concat([LONG, LONG.tail(1)]), "row 6 rates 'Big one' on item '5' again"),
        (LONG.drop(columns="item"), "set item_column"),
        (LONG.rename(columns={"score": "points"}), "set score_column"),
        (LONG.assign(model=["Small", *LONG.model[1:]]), "two spellings"),
        ({"a": [1, 0, 1, 2], "b": [1, np.nan, 0, 1]}, "row 3.* adds up the rows above"),
        ({"q": ["Why?", "How?", "Mean"], "a": [1, 0, 0.5], "b": [1, 1, 1]}, "'Mean' looks like a"),
    ],
)
def test_refusals(table, message):
    with pytest.raises(InputError, match=message):
        read_scores(TableInput(table=table))


def test_alpaca_eval_equals_its_file_in_both_forms(shared):
    path = shared / "data/alpaca_eval/scores.csv"
    frame = pd.read_csv(path)
    long = frame.melt("item", var_name="candidate", value_name="score")
    for given in (TableInput(path), TableInput(table=long)):
        scores = read_scores(given)
        np.testing.assert_array_equal(scores.values, frame.iloc[:, 1:])
        assert scores.candidates == tuple(frame.columns[1:])
