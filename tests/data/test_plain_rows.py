"""The short way to encode one row gives what the encoder does, or leaves the row to it."""

import numpy as np
import pandas as pd
import pytest

import bwcro_jax as bw
from bwcro_jax.data.plain_rows import PlainRows

TABLE = pd.DataFrame(
    {
        "price": [1.5, -20.0, 300.0, 0.0] * 3,
        "site": ["shop", "home", "old shop", ""] * 3,
        "age": [30, np.nan, 41, 18] * 3,
        "text": ["win cash now", "lunch at noon", "win a prize now", "see you at lunch"] * 3,
        "constant": 7,
        "new": [True, False, False] * 4,
        "zip": [101, 102, 103] * 4,
        "kind": ["a", "b"] * 6,
    }
)
ENCODER = bw.envs.Classification(table=TABLE, text="text", categorical=["zip"]).load().encoder
ROW = TABLE.to_dict("records")[0]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"price": -3, "age": np.float32(2.5), "constant": 1e9, "new": False, "zip": "102"},
        {"price": True, "site": " Old  shop. ", "text": " cafe\u0301 lunch ", "id": [1]},
        {"site": "unseen", "text": "nan", "new": "TRUE"},
        {"site": "", "text": ""},
    ],
)
def test_it_agrees_with_the_encoder(changes):
    expected = ENCODER.encode([ROW | changes])[0]
    np.testing.assert_allclose(PlainRows(ENCODER).encode(ROW | changes), expected, atol=1e-7)


@pytest.mark.parametrize(
    "cell", [None, np.nan, np.inf, 10**400, "3", [1.0]], ids=lambda x: repr(x)[:9]
)
def test_a_cell_that_needs_reading_is_left_to_the_encoder(cell):
    assert PlainRows(ENCODER).encode(ROW | {"age": cell}) is None


def test_it_takes_a_row_in_every_form():
    row, plain = TABLE.drop(columns="kind").iloc[[2]], PlainRows(ENCODER)
    for form in (row, row.iloc[:, ::-1], row.iloc[0], row.to_numpy()[0], row.iloc[0].tolist()):
        np.testing.assert_allclose(plain.encode(form), ENCODER.encode(row)[0], atol=1e-7)
    assert plain.encode(TABLE[:2]) is plain.encode("text alone") is None
