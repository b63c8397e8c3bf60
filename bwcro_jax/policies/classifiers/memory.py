"""The latest labelled rows, in pages, so that a pass over them costs only the pages in use."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core.component import Tree

_PAGE = 64


class Labelled(NamedTuple):
    """`[..., d]` rows, their `[..., classes]` evidence and `[..., 1]` sharpness."""

    rows: Array
    evidence: Array
    sharpness: Array


class Memory(NamedTuple):
    """`[pages, rows]` labels, of all those ever `added`. An empty place holds no evidence."""

    pages: Labelled
    added: Array

    @classmethod
    def empty(cls, capacity: int, classes: int, features: int) -> "Memory":
        size = min(capacity, _PAGE)
        shape = (-(-capacity // size), size)
        rows, evidence = jnp.zeros((*shape, features)), jnp.zeros((*shape, classes))
        return cls(Labelled(rows, evidence, jnp.ones((*shape, 1))), jnp.int32(0))

    @property
    def full(self) -> Array:
        return self.added >= self.pages.sharpness.size

    @property
    def _next(self) -> tuple[Array, Array]:
        pages, size, _ = self.pages.rows.shape
        return self.added // size % pages, self.added % size

    def oldest(self) -> Labelled:
        """The label that `add` will overwrite."""
        return Labelled(*(values[self._next] for values in self.pages))

    def add(self, label: Labelled) -> "Memory":
        pairs = zip(self.pages, label, strict=True)
        return Memory(
            Labelled(*(old.at[self._next].set(new) for old, new in pairs)), self.added + 1
        )

    def fold(self, visit: Callable[[Tree, Labelled, Array], Tree], start: Tree) -> Tree:
        """Carry a value through `visit(value, page, page's number)`."""
        pages, size, _ = self.pages.rows.shape

        def turn(number: Array, value: Tree) -> Tree:
            def read(value: Tree) -> Tree:
                return visit(value, Labelled(*(values[number] for values in self.pages)), number)

            return lax.cond(number * size < self.added, read, lambda value: value, value)

        return lax.fori_loop(0, pages, turn, start)

    def total(self, term: Callable[[Labelled], Array], start: Array) -> Array:
        """`start` plus the term of each page."""
        return self.fold(lambda total, page, _: total + term(page), start)
