"""A labelled table as a bandit: the arms are its classes, and a label is a paid check."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from bwcro_jax.core import Env, InputError, Problem, Round, static
from bwcro_jax.data.codes import arm_codes
from bwcro_jax.data.encoder import Encoder
from bwcro_jax.data.formats import Format
from bwcro_jax.data.frames import InMemory, join_labels
from bwcro_jax.data.labelled import read_labelled
from bwcro_jax.data.span import row_batches
from bwcro_jax.envs.from_data import DataEnv, Facts, kronecker, take


class Classification(DataEnv):
    """Each step draws a row at random, and pays 1 for naming its class.

    Give a CSV, TSV or Parquet file as `path`, a DataFrame as `table`, or `features` and `labels`
    as arrays. `label` is the class column's name or position. `components` keeps that many
    features, a constant and the leading principal components: a context has
    (classes − 1) · components entries. docs/data.md has the other options.

    >>> table = {"size": [1.0, 8.0, 2.0, 9.0], "kind": ["cat", "dog", "cat", "dog"]}
    >>> pets = Classification(table=table, label="kind").load()
    >>> pets.report()["classes"], pets.problem().dim
    (['cat', 'dog'], 2)
    """

    label: str | int = static(-1)
    features: InMemory | None = static(None)
    labels: InMemory | None = static(None)
    format: Format | None = static(None)
    text: Sequence[str | int] | str | int = static(())

    def load(self) -> "LabelledRows":
        text = [self.text] if isinstance(self.text, str | int) else self.text
        given = self.table_input(self.label, *text)
        given = dataclasses.replace(given, text=text, format=self.format)
        if self.features is not None or self.labels is not None:
            if self.features is None or self.labels is None:
                raise InputError("features and labels go together; a column is named by label")
            if self.path is not None or self.table is not None or self.label != -1:
                raise InputError("features and labels replace path, table and label")
            given = dataclasses.replace(given, table=join_labels(self.features, self.labels))
        data = read_labelled(given, self.label, self.components)
        arms, components = len(data.classes), data.rows.shape[1]
        codes = arm_codes(arms, self.coding, components)
        return LabelledRows(
            rows=data.rows,
            labels=data.labels,
            codes=codes,
            baseline=1 / arms if self.coding == "contrast" else 0.0,
            facts=Facts(data.report | {"dim": codes.shape[1] * components}, data.encoder),
        )


class LabelledRows(Env):
    """A loaded `Classification`. Rows and codes have length 1, and so has every context."""

    rows: np.ndarray
    labels: np.ndarray
    codes: np.ndarray
    baseline: float
    facts: Facts = static()

    def problem(self) -> Problem:
        arms, width = self.codes.shape
        return Problem(arms=arms, dim=width * self.rows.shape[1], baseline=self.baseline)

    def report(self) -> dict[str, Any]:
        return self.facts.report()

    @property
    def encoder(self) -> Encoder:
        """What turned the table's rows into `rows`, and can do the same for new ones."""
        assert self.facts.encoder is not None
        return self.facts.encoder

    @property
    def draws(self) -> int:
        return 2

    def round(self, instance: Any, t: Array, noise: Array) -> Round:
        # One uniform has 23 bits, too few to reach every row of a long table evenly.
        halves = (noise * 2**16).astype(jnp.uint32)
        index = ((halves[0] << 16) | halves[1]) % np.uint32(len(self.rows))
        label = take(self.labels, index).astype(jnp.int32)
        means = jnp.arange(len(self.codes), dtype=jnp.int32) == label
        return Round(means.astype(float), kronecker(self.codes, take(self.rows, index)))

    def examples(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rows, labels, codes = map(np.asarray, (self.rows, self.labels, self.codes))
        for batch in row_batches(len(rows), codes.shape[1] * rows.shape[1]):
            for arm, code in enumerate(codes):
                yield np.kron(code, rows[batch]), (labels[batch] == arm).astype(np.float32)
