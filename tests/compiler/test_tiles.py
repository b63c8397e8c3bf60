"""Tiled calls through XLA, on each target: counts, packed orders, and arrays updated in place."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from bwcro_jax.compiler import Signature
from bwcro_jax.compiler.cache import get_cache_entry
from bwcro_jax.compiler.tiles import Target, from_tiles, map_tiles, to_tiles

LANES = 700
TARGETS = {
    "cpu": Target("native", True, 8),
    "threads": Target("native", True, 8, threads=5),
    "scalar": Target("native", True, 1),
    "xla": Target("xla", True, 8),
    "gpu": Target("native", False, 32),
}
TABLE, WEIGHTS = np.arange(50) * 7 % 50, np.float32([1, 2, 4])


def walk(counts, earlier, start, weights):
    """Two large arrays that change places, a loop of each trial's own length, and a constant."""

    def hop(position, counts):
        return counts.at[jnp.asarray(TABLE)[position % 50]].add(weights[position % 3])

    return earlier[::-1], lax.fori_loop(start, 2 * start, hop, counts), start + 1, counts[:40] > 1


def by_hand(counts, earlier, start):
    after = counts.copy()
    for position in range(start, 2 * start):
        after[TABLE[position % 50]] += WEIGHTS[position % 3]
    return earlier[::-1], after, start + 1, counts[:40] > 1


def mapped_walk(target, packed):
    """A jitted call, and its arguments by lane."""
    random = np.random.default_rng(0)
    rows = [
        *random.integers(4, size=(2, LANES, 50)).astype("f4"),
        np.arange(LANES, dtype="i4") % 90,
    ]
    entry = get_cache_entry(jax.make_jaxpr(walk)(*(x[0] for x in rows), WEIGHTS))
    signature = Signature((True, True, True, False), range(3), packed)
    return jax.jit(map_tiles(entry, signature, target, -(-LANES // target.width))), rows


@pytest.fixture(params=TARGETS)
def target(request):
    with contextlib.ExitStack() as stack:
        if request.param == "gpu" and jax.default_backend() == "cpu":
            stack.enter_context(request.getfixturevalue("stand_in").stand_in_gpu())
        elif request.param != "gpu":
            stack.enter_context(jax.default_device("cpu"))
        yield TARGETS[request.param]


@pytest.mark.parametrize("packed", [False, True])
def test_the_lanes_that_are_asked_for_run_and_packing_leaves_the_rest(target, packed, monkeypatch):
    monkeypatch.setattr("bwcro_jax.compiler.ffi._MAX_GPU_SCRATCH_BYTES", 1)  # so threads take turns
    call, rows = mapped_walk(target, packed)
    tiled = [to_tiles(x, target.width) for x in rows]
    # Whole tiles, a run that straddles them, scattered lanes, and a last tile that is not full.
    chosen = np.r_[64:128, 131:200, 200:LANES:3] if packed else np.arange(LANES - 3)
    order = [np.resize(chosen[::-1], tiled[2].size).astype("i4")] * packed
    if packed:
        order[0][: len(chosen)] = chosen
    found = [
        from_tiles(np.asarray(x), LANES)
        for x in call(np.int32(len(chosen)), *order, *tiled, WEIGHTS)
    ]
    expected = zip(*(by_hand(*(x[lane] for x in rows)) for lane in chosen), strict=True)
    for array, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(array[chosen], wanted)
    for array, before in zip(found, rows if packed else (), strict=False):
        np.testing.assert_array_equal(np.delete(array, chosen, 0), np.delete(before, chosen, 0))


def test_arrays_of_another_shape_never_reach_a_kernel():
    call, rows = mapped_walk(TARGETS["cpu"], packed=False)
    with pytest.raises(ValueError, match=r"expected float32\[88, 50, 8\], not float32\[1, 50, 8\]"):
        call(np.int32(8), *(to_tiles(x[:8], 8) for x in rows), WEIGHTS)


def test_a_launch_that_fails_is_an_error_with_the_drivers_name(stand_in):
    with stand_in.stand_in_gpu() as counts:
        call, rows = mapped_walk(TARGETS["gpu"], packed=False)
        counts.status = 701
        with pytest.raises(Exception, match="INTERNAL: CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"):
            jax.block_until_ready(call(np.int32(1), *(to_tiles(x, 32) for x in rows), WEIGHTS))
