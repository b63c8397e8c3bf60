"""Random numbers as a function of (seed, trial, step) alone.

A trial therefore does not depend on its batch, and every policy faces the same draws. The
generator is Threefry-2x32 with 20 rounds, as in `jax.random`, written as straight-line code
because JAX's CPU version is a loop that XLA does not vectorise well.
"""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from bwcro_jax.engine.scope import BUILT_IN

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)
_MAX_ARMS_RANKED = 128  # by comparing all pairs, which vectorises where a sort does not
_STREAM_SLOTS = np.uint32(16)  # fixed, so that adding a stream changes no existing draw


class Stream(enum.IntEnum):
    """The independent streams of one trial."""

    INSTANCE = 0
    PRIORITY = 1
    REWARD = 2
    ROUND = 3
    POLICY = 4
    POLICY_START = 5
    REWARD_BY_ARM = 6
    REWARD_KEY = 7
    MOVE = 8
    COUNTS = 9
    LABEL_ERROR = 10
    DELIVERY = 11
    LABEL_BIAS = 12


@jax.jit  # for the cache: it is traced once for each shape
def threefry(key0: Array, key1: Array, count0: ArrayLike, count1: ArrayLike) -> tuple[Array, Array]:
    """Two random words from a key and a counter. All are uint32 and broadcast together."""
    shape = jnp.broadcast_shapes(*(jnp.shape(word) for word in (key0, count0, count1)))
    keys = [jnp.broadcast_to(key, shape) for key in (key0, key1, key0 ^ key1 ^ _PARITY)]
    low = lax.add(jnp.broadcast_to(count0, shape), keys[0])
    high = lax.add(jnp.broadcast_to(count1, shape), keys[1])
    for group in range(5):
        for bits in _ROTATIONS[group % 2]:
            low = lax.add(low, high)
            left = lax.shift_left(high, np.uint32(bits))
            right = lax.shift_right_logical(high, np.uint32(32 - bits))
            high = lax.bitwise_xor(lax.bitwise_or(left, right), low)
        low = lax.add(low, keys[(group + 1) % 3])
        high = lax.add(lax.add(high, keys[(group + 2) % 3]), np.uint32(group + 1))
    return low, high


def trial_keys(seed: int, trials: np.ndarray) -> np.ndarray:
    """The `[2, trials]` key words of these trials. Distinct (seed, trial) pairs never collide."""
    return np.stack([np.full(trials.shape, seed), trials]).astype(np.uint32)


def words(key: Array, stream: Stream, row: ArrayLike, column: ArrayLike = 0) -> tuple[Array, Array]:
    """The two words at a position of one stream. `key` is `[2]`, or `[2, lanes]`."""
    tagged = jnp.asarray(column, jnp.uint32) * _STREAM_SLOTS + np.uint32(stream)
    with BUILT_IN.entered():  # which has traced it before
        return threefry(key[0], key[1], jnp.asarray(row, jnp.uint32), tagged)


def jax_key(key: Array, stream: Stream, row: ArrayLike = 0) -> Array:
    """A `jax.random` key for one position of one trial's stream."""
    return jax.random.wrap_key_data(jnp.stack(words(key, stream, row)), impl="threefry2x32")


def uniform(word: Array) -> Array:
    """A word's top 23 bits as the midpoint of their interval, so never 0 or 1."""
    one_to_two = lax.bitcast_convert_type((word >> 9) | np.uint32(0x3F800000), jnp.float32)
    return one_to_two - np.float32(1 - 2.0**-24)


def priority(key: Array, arms: int) -> Array:
    """A uniformly random permutation of the arms, for one trial."""
    positions = jnp.arange(arms, dtype=jnp.uint32)
    draws, _ = words(key, Stream.PRIORITY, positions)
    if arms > _MAX_ARMS_RANKED:
        return jnp.argsort(draws).astype(jnp.int32)
    # Each draw's rank. The low bits settle equal draws, one pair in 2²⁵.
    ranked = (draws & np.uint32(2**32 - _MAX_ARMS_RANKED)) | positions
    return jnp.sum(ranked[:, None] < ranked[None], axis=0, dtype=jnp.int32)


def two_uniforms(key: Array, stream: Stream, row: ArrayLike, column: ArrayLike = 0) -> list[Array]:
    return [uniform(word).astype(float) for word in words(key, stream, row, column)]


def round_noise(key: Array, t: Array, draws: int) -> Array:
    """`[draws]` uniforms for the environment's round `t`."""
    if draws == 0:
        return jnp.zeros(0)
    pairs = jnp.arange((draws + 1) // 2, dtype=jnp.int32)
    return jnp.concatenate(two_uniforms(key, Stream.ROUND, t, pairs))[:draws]


def step_noise(key: Array, t: Array) -> Array:
    """The uniform that decides step `t`'s reward. Two steps share one hash."""
    low, high = words(key, Stream.REWARD, (t - 1) >> 1)
    return uniform(jnp.where(t & 1, low, high)).astype(float)


def block_noise(key: Array, done: Array, steps: int) -> Array:
    """`step_noise` for the `[steps]` steps after `done`. Both numbers must be even."""
    pairs = (done >> 1) + jnp.arange(steps // 2, dtype=jnp.int32)
    return jnp.stack(two_uniforms(key, Stream.REWARD, pairs), axis=1).reshape(steps)
