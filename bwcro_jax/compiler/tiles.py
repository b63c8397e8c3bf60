"""Runs a jaxpr of one trial on tiles of many, as a JAX function, by either engine.

Both take and give the arrays that `Signature` describes, so a caller is the same for both.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from bwcro_jax.compiler import cpu, cuda, ffi
from bwcro_jax.compiler.cache import CacheEntry
from bwcro_jax.compiler.ir import Unsupported
from bwcro_jax.compiler.program import Program, Signature, lower
from bwcro_jax.compiler.rewriting import unbatch_lapack_calls
from bwcro_jax.errors import InputError

Device = Any  # JAX has no public type for one
Engine = Literal["auto", "native", "xla"]
AnyArray = TypeVar("AnyArray", Array, np.ndarray)


class Target(NamedTuple):
    """An engine on a kind of device, with tiles of `width` lanes. A native CPU uses `threads`."""

    engine: str
    on_cpu: bool
    width: int
    threads: int = 1


def to_tiles(rows: AnyArray, width: int) -> AnyArray:
    """From `[lanes, ...]`. The last lane fills the rest of its tile."""
    xp, tiles = rows.__array_namespace__(), -(-len(rows) // width)
    if missing := tiles * width - len(rows):
        rows = xp.concatenate([rows, xp.broadcast_to(rows[-1:], (missing, *rows.shape[1:]))])
    return xp.moveaxis(rows.reshape(tiles, width, *rows.shape[1:]), 1, -1)


def from_tiles(tiled: AnyArray, lanes: int) -> AnyArray:
    """The first `[lanes, ...]`."""
    *_, width = tiled.shape
    used = tiled.__array_namespace__().moveaxis(tiled[: -(-lanes // width)], -1, 1)
    return used.reshape(len(used) * width, *used.shape[2:])[:lanes]


def native_program(entry: CacheEntry, signature: Signature) -> Program | Unsupported:
    """A jaxpr's form for the native engine, or why it has none."""

    def lowered() -> Program | Unsupported:
        try:
            cpu.check_host()
            return lower(entry.jaxpr, signature)
        except Unsupported as obstacle:
            return obstacle

    return entry.compiled("native", (signature, jax.threefry_partitionable.value), lowered)


def no_native_rule(obstacle: object) -> InputError:
    return InputError(f'engine = "native" has no rule for {obstacle}; use "auto" or "xla"')


def warn_of_slow_engine(who: str, obstacle: str) -> None:
    warnings.warn(
        f"{who} runs on the xla engine, which is many times slower: the native engine has no rule "
        f'for {obstacle}. Set engine = "xla" to accept that without a warning',
        stacklevel=3,
    )


def map_tiles(
    entry: CacheEntry, signature: Signature, target: Target, tiles: int
) -> Callable[..., list[Array]]:
    """Raises `Unsupported` if the engine is native, and cannot compile it."""
    if target.engine == "xla":
        return functools.partial(_on_xla, entry.jaxpr, signature, target, tiles)
    if isinstance(program := native_program(entry, signature), Unsupported):
        raise program

    def compiled() -> cpu.CpuKernel | cuda.CudaKernel:
        return cpu.CpuKernel(program, target.width) if target.on_cpu else cuda.CudaKernel(program)

    kernel = entry.compiled("native", (signature, target.on_cpu, target.width), compiled)
    return lambda *arguments: ffi.launch(kernel, arguments, tiles, target.threads)


def plain_vmap(
    traced: ClosedJaxpr, mapped: Sequence[bool], lanes: int, axis: Literal[0, -1], on_cpu: bool
) -> Callable[..., list[Array]]:
    """`jax.vmap` over an axis. One lane runs without it, so a branch stays a branch."""
    one_trial = jaxpr_as_fun(traced)

    def one_lane(*arrays: Array) -> list[Array]:
        pairs = zip(arrays, mapped, strict=True)
        results = one_trial(*(x.squeeze(axis) if own else x for x, own in pairs))
        return [jnp.expand_dims(x, axis) for x in results]

    def run(*arrays: Array) -> list[Array]:
        axes = tuple(axis if own else None for own in mapped)
        function = one_lane if lanes == 1 else jax.vmap(one_trial, axes, axis, axis_size=lanes)
        batch = jax.make_jaxpr(function)(*arrays)
        return jaxpr_as_fun(unbatch_lapack_calls(batch) if on_cpu else batch)(*arrays)

    return run


def _on_xla(
    traced: ClosedJaxpr, signature: Signature, target: Target, tiles: int, *arguments: Array
) -> list[Array]:
    (count, *order), given = arguments[: signature.leading], list(arguments[signature.leading :])
    width = target.width
    function = plain_vmap(traced, signature.per_trial, width, -1, target.on_cpu)

    def one_tile(tile: Array, results: list[Array]) -> list[Array]:
        where: tuple[Any, ...] = (tile,)
        if order:
            lanes = order[0][jnp.minimum(tile * width + jnp.arange(width), count - 1)]
            where = lanes // width, ..., lanes % width
        current = given.copy()
        for place, result in zip(signature.donated, results, strict=False):
            current[place] = result

        def tile_of(x: Array) -> Array:  # indexing by lanes puts them first
            return jnp.moveaxis(x[where], 0, -1) if order else x[where]

        pairs = zip(current, signature.per_trial, strict=True)
        parts = function(*(tile_of(x) if own else x for x, own in pairs))
        return [
            result.at[where].set(jnp.moveaxis(part, -1, 0) if order else part)
            for result, part in zip(results, parts, strict=True)
        ]

    results = [given[place] for place in signature.donated]
    avals = list[Any](traced.out_avals)[len(results) :]
    results += [jnp.zeros((tiles, *aval.shape, width), aval.dtype) for aval in avals]
    if tiles == 1:
        return one_tile(jnp.int32(0), results)
    return lax.fori_loop(jnp.int32(0), -(-count // width), one_tile, results)
