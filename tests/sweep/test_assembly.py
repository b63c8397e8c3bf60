"""Constructed shards, joined into a result."""

import itertools

import numpy as np
import pytest
import xarray as xr

from bwcro_jax.moments import join_subtrees
from bwcro_jax.sweep.store import formats
from bwcro_jax.sweep.store.assembly import ResultBuilder, Shard
from bwcro_jax.sweep.store.formats import Manifest, Stage
from bwcro_jax.sweep.store.layout import Block, ResultLayout


def layout_of(policies, trials, axis="gap"):
    blocks = [Block(name, "", {axis: ["env", axis]}, ["regret"]) for name in policies]
    coords = {"source": ["crowd", "expert"]}
    return ResultLayout(blocks, {axis: [1, 2]}, {"horizon": 3}, trials, 3, "linear", coords)


def subtree_moments(curves, start):
    sums = np.moveaxis(curves, -1, 0).astype(np.float64)
    edges = list(range(start, start + len(sums) + 1))
    return join_subtrees(edges, np.stack([sums, np.zeros_like(sums)], axis=1))


def joined(curves, cuts, random):
    """`curves` is `[cells, points, trials]`, and each cell is cut at its own places."""
    builder, shards = ResultBuilder(layout_of("a", curves.shape[-1])), []
    for cells, places in cuts:
        for start, stop in itertools.pairwise([0, *places, curves.shape[-1]]):
            edges, moments = subtree_moments(curves[cells, :, start:stop], start)
            values = {"regret": curves[cells, -1, start:stop]}
            shards.append(Shard(0, np.array(cells), edges, values, {"regret": moments}, "xla"))
    for index in random.permutation(len(shards)):
        builder.add(shards[index])
    return builder.dataset({})


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 0), (np.float64, 1e8)])
@pytest.mark.parametrize("trials", [7, 64, 301])
def test_curves_are_the_same_bits_however_trials_are_cut(trials, dtype, offset):
    random = np.random.default_rng(trials)
    curves = (offset + random.normal(size=(2, 3, trials))).astype(dtype)
    whole, exact = joined(curves, [([0, 1], [])], random), curves.astype(np.float64)
    np.testing.assert_allclose(whole.regret_curve[0], exact.mean(-1), rtol=1e-12)
    error = exact.std(-1, ddof=1) / trials**0.5
    np.testing.assert_allclose(whole.regret_curve_se[0], error, rtol=1e-7)
    for _ in range(10):
        cuts = [([cell], np.unique(random.integers(1, trials, 6)).tolist()) for cell in (0, 1)]
        xr.testing.assert_identical(joined(curves, cuts, random), whole)


def test_trials_that_come_twice_or_past_the_last_are_left_out():
    curves = np.broadcast_to([1.0, 2.0, 4.0, 9.0, 100.0], (2, 3, 5))
    builder = ResultBuilder(layout_of("a", trials=4))
    for start, stop in [(0, 2), (0, 2), (1, 3), (2, 5), (2, 4)]:
        edges, moments = subtree_moments(curves[..., start:stop], start)
        values = {"regret": curves[:, -1, start:stop]}
        builder.add(Shard(0, np.array([0, 1]), edges, values, {"regret": moments}, "xla"))
    results = builder.dataset({})
    np.testing.assert_array_equal(results.regret[0], [[1, 2, 4, 9]] * 2)
    np.testing.assert_array_equal(results.regret_curve, np.full((1, 2, 3), 4))


def test_equal_trials_have_no_standard_error():
    curves = np.full((2, 3, 1001), 0.1, np.float32)
    assert not joined(curves, [([0, 1], [77])], np.random.default_rng(0)).regret_curve_se.any()


@pytest.mark.parametrize(("axis", "arm"), [("gap", "arm"), ("arm", "arm_index")])
def test_variables_may_have_more_dimensions_and_belong_to_some_policies(axis, arm, tmp_path):
    layout = layout_of("ab", trials=1, axis=axis)
    manifest, builder = Manifest([Stage({}, [], layout, {}, "run")]), ResultBuilder(layout)
    dims = {"pulls": ["arm"], "bought": ["source"]}
    for block, cell in itertools.product((0, 1), (0, 1)):
        values = {"regret": np.zeros((1, 1)), "bought": np.array([[[block, cell]]])}
        values |= {"pulls": np.full((1, 1, 2 + cell), 7)} if block else {}
        shard = Shard(block, np.array([cell]), [0, 1], values, {}, "native", dims)
        formats.write_shard(tmp_path, shard, manifest)
    for path in tmp_path.iterdir():
        builder.add(shard := formats.read_shard(path, manifest))
        assert shard.engine == "native"
    results = builder.dataset({})
    assert results.bought.dtype == np.int64
    assert results.bought.sel(source="expert", trial=0).values.tolist() == [[0, 1], [0, 1]]
    assert results.pulls.dims == ("policy", axis, "trial", arm)
    assert results.pulls.sel(policy="a").isnull().all()
    np.testing.assert_array_equal(results.pulls[1, :, 0], [[7, 7, np.nan], [7, 7, 7]])
