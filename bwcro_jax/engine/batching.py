"""Runs a function of one trial on many, by either engine. Trials are on each array's last axis."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any, Generic, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bwcro_jax import compiler
from bwcro_jax.core.component import Tree
from bwcro_jax.engine.backends import Backend, Device, card_backend, cpu_backend, xla_backend

Engine = Literal["auto", "native", "xla"]
Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True, eq=False)
class PerLane:
    """Marks a leaf that has a value for each trial. Trials share any other leaf."""

    array: Any


def per_lane(shapes: Tree) -> Tree:
    """Mark the shapes of one trial's arrays as those of an argument that each trial has."""

    def marked(leaf: jax.ShapeDtypeStruct) -> PerLane:
        return PerLane(jax.ShapeDtypeStruct((*leaf.shape, 1), leaf.dtype))

    return jax.tree.map(marked, shapes)


def _is_key(leaf: Array | jax.ShapeDtypeStruct) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def with_keys(arrays: Tree, like: object) -> Tree:
    """The arrays, with words turned into a random key wherever `like` has one."""

    def typed(array: Array, model: Any) -> Array:
        return jax.random.wrap_key_data(array, dtype=model.dtype) if _is_key(model) else array

    return jax.tree.map(typed, arrays, like)


def as_words(arrays: Tree) -> Tree:
    """The arrays, with each random key turned into its words."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, arrays)


def _one_trial(leaf: PerLane | np.ndarray) -> jax.ShapeDtypeStruct:
    if isinstance(leaf, PerLane):
        return jax.ShapeDtypeStruct(leaf.array.shape[:-1], leaf.array.dtype)
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)


@dataclasses.dataclass(frozen=True)
class Kernel(Generic[Result]):
    """A compiled function. The number of lanes must be a multiple of its backend's width."""

    backend: Backend
    structure: jax.tree_util.PyTreeDef

    def __call__(self, *arguments: object, lanes: int, used: int) -> Result:
        """Lanes past the first `used` may be left unset."""
        leaves = [x.array if isinstance(x, PerLane) else x for x in jax.tree.leaves(arguments)]
        return jax.tree.unflatten(self.structure, self.backend(leaves, lanes, used))


class Traced(Generic[Result]):
    """A function, traced once for arguments like these. Outside it, a random key is its words.

    If it `updates` the argument at some position, its result starts with that argument's new
    value, and a call may write over the old one.
    """

    def __init__(
        self, function: Callable[..., Result], *like: object, updates: int | None = None
    ) -> None:
        leaves, structure = jax.tree.flatten(like)
        ends = (0, 0) if updates is None else (updates, updates + 1)
        self._overwritten = slice(*(len(jax.tree.leaves(like[:end])) for end in ends))
        self.per_trial = [isinstance(leaf, PerLane) for leaf in leaves]
        given = list(map(_one_trial, leaves))

        def flat(*arrays: Array) -> list[Array]:
            result = function(*jax.tree.unflatten(structure, with_keys(list(arrays), given)))
            self.shapes: Result = jax.tree.map(_one_trial, result)
            return jax.tree.leaves(as_words(result))

        words = [jax.eval_shape(jax.random.key_data, x) if _is_key(x) else x for x in given]
        self.jaxpr = jax.make_jaxpr(flat)(*words)
        self._kernels: dict[tuple[str, Device, int], Kernel[Result]] = {}
        self._compiling = threading.Lock()

    @functools.cached_property
    def program(self) -> compiler.Program | compiler.Unsupported:
        """Its form for the native engine, or why it has none."""
        try:
            return compiler.lower(self.jaxpr, self.per_trial)
        except compiler.Unsupported as obstacle:
            return obstacle

    def kernel(self, engine: str, device: Device, width: int) -> Kernel[Result]:
        with self._compiling:
            if (engine, device, width) not in self._kernels:
                if engine == "xla":
                    backend = xla_backend(self.jaxpr, self.per_trial, device, width)
                elif isinstance(self.program, compiler.Unsupported):
                    raise self.program
                elif device.platform == "cpu":
                    backend = cpu_backend(self.program, width, self._overwritten)
                else:
                    backend = card_backend(self.program, device)
                structure = jax.tree.structure(self.shapes)
                self._kernels[engine, device, width] = Kernel(backend, structure)
            return self._kernels[engine, device, width]
