"""Traces a function of one trial, and compiles it to run on tiles of many, on one device."""

import copy
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.compiler import Program, Signature, Unsupported
from bwcro_jax.compiler.cache import get_cache_entry
from bwcro_jax.compiler.rewriting import as_words, is_key, with_keys
from bwcro_jax.compiler.tiles import Device, Target, map_tiles, native_program, to_tiles
from bwcro_jax.core.component import Tree
from bwcro_jax.engine.batch import sizing
from bwcro_jax.engine.scope import Scope
from bwcro_jax.errors import InputError

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True, eq=False)
class PerLane:
    """Marks a leaf that has a value for each trial, on its first axis. Trials share any other."""

    array: Any


def is_shared(leaf: np.ndarray | PerLane) -> bool:
    """Whether it is an array that all lanes read, such as a data set."""
    return not isinstance(leaf, PerLane) and leaf.ndim > 0


def per_lane(shapes: Tree) -> Tree:
    """Mark the shapes of one trial's arrays as those of an argument that each trial has."""

    def marked(leaf: jax.ShapeDtypeStruct) -> PerLane:
        return PerLane(jax.ShapeDtypeStruct((1, *leaf.shape), leaf.dtype))

    return jax.tree.map(marked, shapes)


def _one_trial(leaf: PerLane | np.ndarray) -> jax.ShapeDtypeStruct:
    if isinstance(leaf, PerLane):
        return jax.ShapeDtypeStruct(leaf.array.shape[1:], leaf.array.dtype)
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)


def compile_for(
    device: Device, function: Callable[..., object], *like: object, donated: Sequence[int] = ()
) -> jax.stages.Compiled:
    place = jax.sharding.make_single_device_sharding(device)
    jitted = jax.jit(function, in_shardings=place, out_shardings=place, donate_argnums=donated)
    return jitted.lower(*like).compile()


@dataclasses.dataclass(frozen=True)
class Kernel(Generic[Result]):
    """A compiled function of `tiles` tiles of `width` lanes. Its results stay on the device."""

    compiled: jax.stages.Compiled
    structure: jax.tree_util.PyTreeDef
    device: Device
    tiles: int
    width: int
    x64: bool
    scratch_bytes: int  # the temporaries of one call

    def tiled(self, leaf: PerLane | np.ndarray) -> np.ndarray:
        if not isinstance(leaf, PerLane):
            return leaf
        used = to_tiles(leaf.array, self.width)
        whole = np.zeros((self.tiles, *used.shape[1:]), used.dtype)
        whole[: len(used)] = used
        return whole

    def resident(self, arguments: Tree) -> Tree:
        """On the device, for many calls."""
        # The caller may be inside a `jit` of its own.
        with jax.ensure_compile_time_eval(), jax.enable_x64(self.x64):
            place = jax.sharding.make_single_device_sharding(self.device)
            return jax.device_put(jax.tree.map(self.tiled, arguments), place)

    def __call__(self, *arguments: object, count: int, order: ArrayLike | None = None) -> Result:
        """Run `count` lanes, as `Signature` describes, and wait for them."""
        leaves = map(self.tiled, jax.tree.leaves((order, arguments)))
        with jax.enable_x64(self.x64), sizing.explaining_lack_of_memory(self.scratch_bytes):
            results = jax.block_until_ready(self.compiled(np.int32(count), *leaves))
        return jax.tree.unflatten(self.structure, results)


class Traced(Generic[Result]):
    """A function, traced for arguments like these. Outside it, a random key is its raw data.

    If it `updates` the argument at some position, its result starts with that argument's new
    value, and a call consumes the old one.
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
        donated = range(*(len(jax.tree.leaves(like[:end])) for end in ends))
        self.signature = Signature(tuple(isinstance(leaf, PerLane) for leaf in leaves), donated)
        given = list(map(_one_trial, leaves))

        def flat(*arrays: Array) -> list[Array]:
            result = function(*jax.tree.unflatten(structure, with_keys(list(arrays), given)))
            self.shapes: Result = jax.tree.map(_one_trial, result)
            return jax.tree.leaves(as_words(result))

        words = [jax.eval_shape(jax.random.key_data, x) if is_key(x) else x for x in given]
        with scope.entered():
            traced = jax.make_jaxpr(flat)(*words)
            if any(isinstance(x, jax.core.Tracer) for x in traced.consts):
                raise InputError("a function closes over a traced value; keep that in the state")
            self.entry = get_cache_entry(traced)

    def with_per_tile(self, places: Sequence[int]) -> "Traced[Result]":
        """The same trace, for calls in which these leaves have one value in each tile."""
        per_trial = [own and i not in places for i, own in enumerate(self.signature.per_trial)]
        changed = copy.copy(self)
        changed.signature = self.signature._replace(per_trial=(*per_trial,), per_tile=(*places,))
        return changed

    @property
    def program(self) -> Program | Unsupported:
        """Its form for the native engine, or why it has none."""
        return native_program(self.entry, self.signature)

    def kernel(self, engine: str, device: Device, width: int, lanes: int) -> Kernel[Result]:
        """With room for so many `lanes`. Only XLA's thin wrapper of native code depends on that."""
        signature, tiles = self.signature, -(-lanes // width)

        def compile() -> tuple[jax.stages.Compiled, int]:
            target = Target(engine, device.platform == "cpu", width)
            types = signature.argument_types(self.entry.jaxpr.in_avals, tiles, width)
            compiled = compile_for(
                device,
                map_tiles(self.entry, signature, target, tiles),
                *(jax.ShapeDtypeStruct(*each) for each in types),
                donated=[signature.leading + place for place in signature.donated],
            )
            memory = compiled.memory_analysis()  # which a platform need not offer
            return compiled, memory.temp_size_in_bytes if memory else 0

        compiled, scratch = self.entry.compiled(engine, (signature, device, width, tiles), compile)
        structure = jax.tree.structure(self.shapes)
        return Kernel(compiled, structure, device, tiles, width, jax.enable_x64.value, scratch)


def signature(*arguments: object) -> Hashable:
    """All that a trace depends on, in one scope: the arguments' structure, shapes and dtypes."""

    def shape_of(leaf: Any) -> Hashable:
        if isinstance(leaf, PerLane):
            return leaf.array.shape[1:], leaf.array.dtype, PerLane
        return leaf.shape, leaf.dtype

    leaves, structure = jax.tree.flatten(arguments)
    return structure, *map(shape_of, leaves)


def traced_once(
    scope: Scope, function: Callable[..., Result], *like: object, updates: int | None = None
) -> Traced[Result]:
    key = function, signature(*like), updates
    return scope.once(key, lambda: Traced(scope, function, *like, updates=updates))


def kernels_within_memory(
    functions: Sequence[Traced[Any]], engine: str, device: Device, width: int, lanes: int
) -> list[Kernel[Any]]:
    """Kernels of one width: this one, or a narrower one if their temporaries are very large."""

    def compiled(width: int) -> tuple[list[Kernel[Any]], int]:
        kernels = [function.kernel(engine, device, width, lanes) for function in functions]
        return kernels, max(kernel.scratch_bytes for kernel in kernels)

    kernels, scratch = compiled(width)
    narrower = sizing.width_for_scratch(scratch, width, device)
    if narrower < width and (engine == "xla" or device.platform == "cpu"):
        others, less = compiled(narrower)
        if less < 0.75 * scratch:  # it is not, if all lanes share the large temporaries
            kernels, scratch = others, less
    sizing.check_scratch(scratch, device)
    return kernels
