"""Reads a classification table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bwcro_jax.data.columns import Column
from bwcro_jax.data.encoder import Encoder, encode_table
from bwcro_jax.data.files import Report, digest_of
from bwcro_jax.data.sheets import ColumnKey
from bwcro_jax.data.sources import TableInput
from bwcro_jax.data.tables import Role, as_arms, read_table
from bwcro_jax.data.text import Text
from bwcro_jax.errors import InputError


class Labelled(NamedTuple):
    """`[rows, components]` encoded rows, and `[rows]` indices into `classes`.

    `values` are the classes that occur, in the types that they were given in.
    """

    rows: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...]
    report: Report
    encoder: Encoder
    values: list[object]


def read_labelled(
    given: TableInput,
    label: ColumnKey,
    components: int | None = None,
    payoff_rows: pd.Index | None = None,
) -> Labelled:
    table = read_table(given, {"label": Role(label)})
    labels, classes = as_arms(
        table.roles["label"], "label", _unseen(table.roles["label"], payoff_rows)
    )
    if not table.features:
        raise InputError("the table has no feature columns beside its label")
    rows, encoder = encode_table(table, components)
    report = {
        "rows": len(labels),
        "label": table.roles["label"].name,
        "classes": list(classes),
        "class_counts": np.bincount(labels, minlength=len(classes)).tolist(),
        "rank": rows.shape[1],
    }
    # A stored sweep without these digests read the same bytes another way, and must not grow.
    if 0 in report["class_counts"]:
        table.report["sha256"]["classes"] = digest_of(classes)
    for feature in encoder.features:
        if isinstance(feature, Text) and feature.is_cjk:
            table.report["sha256"][f"column {feature.name!r}"] = digest_of("CJK")
    return Labelled(rows, labels, classes, report | table.report, encoder, table.values["label"])


def _unseen(column: Column, payoff_rows: pd.Index | None) -> Sequence[str]:
    """Classes that need not occur: those that payoffs has rows for, or else the column's type."""
    if payoff_rows is None:
        return column.unseen
    if not isinstance(payoff_rows, pd.RangeIndex):
        return list(payoff_rows)
    return column.unseen if len(payoff_rows) > len(column.levels or ()) else ()
