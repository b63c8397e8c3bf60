"""Rules that give `jax.random` the engine's vectorised Threefry. The numbers are JAX's own."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bwcro_jax.engine.lanes.registry import Call, rule
from bwcro_jax.engine.streams import threefry


def _is_default_key(call: Call) -> bool:
    """Whether the first argument is one Threefry key, used in JAX's default way."""
    default = str(jax.random.key_impl(call.args[0])) == "threefry2x32"
    return default and not call.shape(0) and bool(jax.threefry_partitionable.value)


def _hash(call: Call, counters: Array) -> tuple[Array, Array]:
    data = jax.random.key_data(call.wide(0))
    return threefry(data[:, 0], data[:, 1], np.uint32(0), counters)


def _counters(shape: tuple[int, ...]) -> Array:
    return lax.iota(jnp.uint32, math.prod(shape)).reshape(*shape, 1)


def _as_keys(words: tuple[Array, Array]) -> Array:
    return jax.random.wrap_key_data(jnp.stack(words, axis=-1), impl="threefry2x32")


@rule("random_bits")
def _bits(call: Call) -> Any:
    one_plain_stream = call.params["bit_width"] == 32 and call.params.get("num_streams", 1) == 1
    if not _is_default_key(call) or not one_plain_stream:
        return call.vmapped()
    bits = lax.bitwise_xor(*_hash(call, _counters(call.params["shape"])))
    return [bits] if call.eqn.primitive.multiple_results else bits  # JAX's releases differ


@rule("random_split")
def _split(call: Call) -> Any:
    if not _is_default_key(call):
        return call.vmapped()
    return _as_keys(_hash(call, _counters(call.params["shape"])))


@rule("random_fold_in")
def _fold_in(call: Call) -> Any:
    if not _is_default_key(call) or call.shape(1):
        return call.vmapped()
    return _as_keys(_hash(call, call.wide(1)))
