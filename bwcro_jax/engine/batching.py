"""Runs a function of one trial on many, by either engine. Trials are on each array's last axis."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bwcro_jax import compiler
from bwcro_jax.compiler.cache import Made, entry_for
from bwcro_jax.core.component import Tree
from bwcro_jax.engine import sizing
from bwcro_jax.engine.backends import Backend, Device, card_backend, cpu_backend, xla_backend
from bwcro_jax.engine.scope import Scope

Engine = Literal["auto", "native", "xla"]
Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True, eq=False)
class PerLane:
    """Marks a leaf that has a value for each trial. Trials share any other leaf."""

    array: Any


def is_shared(leaf: np.ndarray | PerLane) -> bool:
    """Whether it is an array that all lanes read, such as a data set."""
    return not isinstance(leaf, PerLane) and leaf.ndim > 0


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
    """A compiled function. The number of lanes must be a multiple of its width."""

    backend: Backend
    structure: jax.tree_util.PyTreeDef
    width: int

    def resident(self, arguments: Tree) -> Tree:
        """With each shared array copied to the device."""
        return jax.tree.map(lambda x: self.backend.put(x) if is_shared(x) else x, arguments)

    def __call__(self, *arguments: object, lanes: int, used: int) -> Result:
        """Lanes past the first `used` may be left unset."""
        leaves = [x.array if isinstance(x, PerLane) else x for x in jax.tree.leaves(arguments)]
        with sizing.explaining_lack_of_memory(self.backend.scratch_bytes):
            return jax.tree.unflatten(self.structure, self.backend.run(leaves, lanes, used))


class Traced(Generic[Result]):
    """A function, traced for arguments like these. Outside it, a random key is its words.

    If it `updates` the argument at some position, its result starts with that argument's new
    value, and a call may write over the old one.
    """

    def __init__(
        self,
        scope: Scope,
        function: Callable[..., Result],
        *like: object,
        updates: int | None = None,
    ) -> None:
        leaves, structure = jax.tree.flatten(like)
        ends = (0, 0) if updates is None else (updates, updates + 1)
        self._overwritten = range(*(len(jax.tree.leaves(like[:end])) for end in ends))
        self.per_trial = tuple(isinstance(leaf, PerLane) for leaf in leaves)
        given = list(map(_one_trial, leaves))

        def flat(*arrays: Array) -> list[Array]:
            result = function(*jax.tree.unflatten(structure, with_keys(list(arrays), given)))
            self.shapes: Result = jax.tree.map(_one_trial, result)
            return jax.tree.leaves(as_words(result))

        words = [jax.eval_shape(jax.random.key_data, x) if _is_key(x) else x for x in given]
        with scope.entered():
            traced = jax.make_jaxpr(flat)(*words)
        self._entry = entry_for(traced)
        self.jaxpr, self.fingerprint = self._entry.jaxpr, self._entry.fingerprint

    def compiled(self, engine: str, how: Hashable, compile: Callable[[], Made]) -> Made:
        """What `compile` makes of this program, for every function that traces to it."""
        return self._entry.compiled(engine, (how, self.per_trial, self._overwritten), compile)

    @property
    def program(self) -> compiler.Program | compiler.Unsupported:
        """Its form for the native engine, or why it has none."""

        def lowered() -> compiler.Program | compiler.Unsupported:
            try:
                return compiler.lower(self.jaxpr, self.per_trial)
            except compiler.Unsupported as obstacle:
                return obstacle

        return self.compiled("native", "lowered", lowered)

    def kernel(self, engine: str, device: Device, width: int) -> Kernel[Result]:
        def backend() -> Backend:
            if engine == "xla":
                return xla_backend(self.jaxpr, self.per_trial, device, width)
            if isinstance(program := self.program, compiler.Unsupported):
                raise program
            if device.platform == "cpu":
                return cpu_backend(program, width, self._overwritten)
            return card_backend(program, device)

        compiled = self.compiled(engine, (device, width), backend)
        return Kernel(compiled, jax.tree.structure(self.shapes), width)


def signature(*arguments: object) -> Hashable:
    """All that a trace depends on, in one scope: the arguments' structure, shapes and dtypes."""

    def shape_of(leaf: Any) -> Hashable:
        if isinstance(leaf, PerLane):
            return leaf.array.shape[:-1], leaf.array.dtype, PerLane
        return leaf.shape, leaf.dtype

    leaves, structure = jax.tree.flatten(arguments)
    return structure, *map(shape_of, leaves)


def traced_once(scope: Scope, function: Callable[..., Result], *like: object) -> Traced[Result]:
    return scope.once((function, signature(*like)), lambda: Traced(scope, function, *like))


def kernels_within_memory(
    functions: Sequence[Traced[Any]], engine: str, device: Device, width: int
) -> list[Kernel[Any]]:
    """Kernels of one width: this one, or a narrower one if their temporaries are very large."""

    def compiled(width: int) -> tuple[list[Kernel[Any]], int]:
        kernels = [function.kernel(engine, device, width) for function in functions]
        return kernels, max(kernel.backend.scratch_bytes for kernel in kernels)

    kernels, scratch = compiled(width)
    if (narrower := sizing.width_for_scratch(scratch, width, device)) < width:
        others, less = compiled(narrower)
        if less < 0.75 * scratch:  # it is not, if all lanes share the large temporaries
            kernels, scratch = others, less
    sizing.check_scratch(scratch, device)
    return kernels
