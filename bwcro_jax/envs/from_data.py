"""What the environments that are built from data have in common."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Annotated, Literal

import jax.numpy as jnp
import numpy as np
from annotated_types import Interval
from jax import Array

from bwcro_jax.core import Env, Problem, static
from bwcro_jax.data.codes import Coding
from bwcro_jax.data.encoder import Encoder
from bwcro_jax.data.files import Report
from bwcro_jax.data.frames import InMemory
from bwcro_jax.data.numerals import Dialect
from bwcro_jax.data.sources import TableInput
from bwcro_jax.data.span import row_batches
from bwcro_jax.limits import MAX_DIM


class DataEnv(Env):
    """The options of an environment whose `load` reads a table. docs/reference/data.md has them."""

    path: str | Sequence[str] | None = static(None)
    table: InMemory | None = static(None)
    header: bool | None = static(None)
    separator: str | None = static(None)
    quote: str | None = static(None)
    decimal: str = static(".")
    thousands: str | None = static(None)
    encoding: str = static("utf-8")
    skip_rows: Annotated[int, Interval(ge=0, le=1_000_000_000)] = static(0)
    categorical: Sequence[str | int] = static(())
    drop: Sequence[str | int] = static(())
    merge_spellings: bool = static(False)
    components: Annotated[int, Interval(ge=1, le=MAX_DIM)] | None = static(None)
    coding: Coding = static("contrast")

    def problem(self) -> Problem:
        return self.load().problem()

    def load(self) -> Env:
        raise NotImplementedError

    def table_input(self, *keys: str | int | None) -> TableInput:
        """The table and its options. Any column given by name implies a header."""
        named = any(isinstance(key, str) for key in (*keys, *self.categorical, *self.drop))
        dialect = Dialect(
            header=True if self.header is None and named else self.header,
            separator=self.separator,
            quote=self.quote,
            decimal=self.decimal,
            thousands=self.thousands,
            encoding=self.encoding,
            skip_rows=self.skip_rows,
        )
        return TableInput(
            self.path,
            self.table,
            dialect,
            self.categorical,
            self.drop,
            merge_spellings=self.merge_spellings,
        )


@dataclasses.dataclass(frozen=True)
class Facts:
    """A loaded environment's report and encoder. All compare equal, so none causes a recompile.

    `values` are the table's classes or actions, in the types that they were given in.
    """

    entries: Report = dataclasses.field(compare=False)
    encoder: Encoder | None = dataclasses.field(default=None, compare=False, repr=False)
    values: Sequence[object] = dataclasses.field(default=(), compare=False, repr=False)

    def report(self) -> Report:
        return copy.deepcopy(self.entries)


def reward_kind(rewards: np.ndarray) -> Literal["binary", "unit", "real"]:
    """`Problem.rewards` for these `[n]` rewards."""
    if rewards.min() < 0 or rewards.max() > 1:
        return "real"
    has_fractions = any(np.any(rewards[batch] % 1) for batch in row_batches(len(rewards), 1))
    return "unit" if has_fractions else "binary"


def take(array: np.ndarray | Array, index: Array) -> Array:
    """`array[index]` for an index that is known to be in range."""
    return jnp.asarray(array).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def kronecker(codes: np.ndarray | Array, row: Array) -> Array:
    """`[arms, width · components]` contexts from `[arms, width]` codes and one encoded row."""
    return (jnp.asarray(codes)[:, :, None] * row[None, None, :]).reshape(len(codes), -1)
