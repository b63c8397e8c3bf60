"""Reads a classification table."""

from typing import NamedTuple

import numpy as np

from bwcro_jax.data.encoder import Encoder, encode_table
from bwcro_jax.data.files import Report
from bwcro_jax.data.sheets import ColumnKey
from bwcro_jax.data.sources import TableInput
from bwcro_jax.data.tables import Role, as_arms, read_table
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


def read_labelled(given: TableInput, label: ColumnKey, components: int | None = None) -> Labelled:
    table = read_table(given, {"label": Role(label)})
    labels, classes = as_arms(table.roles["label"], "label")
    if not table.features:
        raise InputError("the table has no feature columns beside its label")
    rows, encoder = encode_table(table, components)
    report = {
        "rows": len(labels),
        "label": table.roles["label"].name,
        "classes": list(classes),
        "class_counts": np.bincount(labels).tolist(),
        "rank": rows.shape[1],
    }
    return Labelled(rows, labels, classes, report | table.report, encoder, table.values["label"])
