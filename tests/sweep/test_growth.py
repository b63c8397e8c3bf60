"""A sweep that has grown is the same sweep run at once, bit for bit."""

import numpy as np
import pytest
import xarray as xr

import bwcro_jax as bw
from bwcro_jax.sweep.store import Store

TWO = {"kind": "two_armed", "gap": [0.1, 0.6]}
UCB = {"kind": "ucb", "delta": [0.1, 0.9]}
SPEC = {"trials": 13, "horizon": 40, "cost": 0.3, "env": TWO, "policies": {"a": UCB}}
# Each with the number of cells that it then has. There were four.
GROWN = {
    "a policy in front": ({"policies": {"new": UCB | {"delta": [0.2, 0.3]}, "a": UCB}}, 8),
    "values anywhere": ({"env": TWO | {"gap": [0.9, 0.6, 0.3, 0.1]}}, 8),
    "a scalar becomes an axis": ({"cost": [0.1, 0.3, 0.7]}, 12),
    "a horizon that adds points": ({"horizon": [70, 40]}, 8),
    "the same with log spacing": ({"horizon": [40, 500], "curve_spacing": "log"}, 8),
    "another environment": ({"env": {"one": TWO | {"gap": 0.5}, "two": TWO}}, 6),
    "more trials": ({"trials": 45}, 4),
    "only the order": ({"policies": {"a": UCB | {"delta": [0.9, 0.1]}}, "engine": "xla"}, 4),
}


@pytest.mark.parametrize("way", GROWN)
def test_only_what_is_missing_runs(way, tmp_path, ran):
    change, cells = GROWN[way]
    bw.run(SPEC, curve_spacing=change.get("curve_spacing"), out=tmp_path)
    grown = bw.run(SPEC | change, out=tmp_path)
    assert sum(job.lanes for job in ran) == cells * grown.sizes["trial"]
    xr.testing.assert_identical(grown, bw.run(SPEC | change, engine="native"))
    xr.testing.assert_identical(bw.load(tmp_path), grown)


def test_it_may_be_stopped_at_each_stage_and_grow_before_it_has_finished(tmp_path, monkeypatch):
    save, spec = Store.save_shard, SPEC

    def save_and_stop(store, shard):
        save(store, shard)
        raise KeyboardInterrupt

    bw.run(spec, out=tmp_path)
    for way in ("a horizon that adds points", "a policy in front", "another environment"):
        spec = spec | GROWN[way][0] | {"trials": spec["trials"] + 3}
        with monkeypatch.context() as patch:
            patch.setattr(Store, "save_shard", save_and_stop)
            with pytest.raises(KeyboardInterrupt):
                bw.run(spec, out=tmp_path)
    whole = bw.run(spec)
    with pytest.warns(UserWarning, match="the rest is NaN"):
        partial = bw.load(tmp_path)
    assert partial.regret.sel(policy="a", env="two", horizon=40, trial=range(13)).notnull().all()
    xr.testing.assert_equal(partial.regret, whole.regret.where(partial.regret.notnull()))
    xr.testing.assert_identical(bw.run(spec, out=tmp_path), whole)


def test_a_named_environment_cannot_be_removed_or_changed(tmp_path):
    envs = {"one": TWO | {"gap": 0.5}, "two": TWO}
    bw.run(SPEC, env=envs, out=tmp_path)
    for env, message in (
        ({"two": TWO}, "env.one was removed"),
        (envs | {"one": TWO | {"gap": 0.4}}, "env.one.gap was 0.5 and is now 0.4"),
    ):
        with pytest.raises(bw.InputError, match=message):
            bw.run(SPEC, env=env, out=tmp_path)


def test_labels_grow_along_an_axis_but_their_sources_stay(tmp_path, ran):
    sources = {"b": {"price": 2}, "a": {}}
    bw.run(SPEC, labels={"sources": sources}, out=tmp_path)
    bw.run(SPEC, labels={"sources": sources | {"b": {"price": [1, 2]}}}, out=tmp_path)
    assert sum(job.lanes for job in ran) == 13 * 8
    for labels, message in (
        ({"sources": {"a": {}, "b": {"price": [1, 2]}}}, r"sources was \['b', 'a'\]"),
        (None, r"labels\.delay was removed"),
    ):
        with pytest.raises(bw.InputError, match=message):
            bw.run(SPEC, labels=labels, out=tmp_path)


def test_named_environments_are_a_dimension_and_keep_their_own_axes_and_variables(tmp_path):
    log = bw.envs.Replay(table={"action": [0, 1, 1, 0] * 100, "reward": [0, 1, 1, 1] * 100})
    results = bw.run(SPEC, env={"coins": TWO, "log": log}, out=tmp_path)
    assert results.regret.dims == ("policy", "env", "gap", "delta", "trial")
    np.testing.assert_array_equal(results.regret.sel(env="coins"), bw.run(SPEC).regret)
    for gap in TWO["gap"]:
        replayed = results.sel(env="log", gap=gap)
        np.testing.assert_array_equal(replayed.reward, bw.run(SPEC, env=log).reward)
    assert replayed.regret.isnull().all() and replayed.regret_curve.isnull().all()
    assert results.steps.sel(env="coins").isnull().all()
    xr.testing.assert_identical(bw.load(tmp_path), results)
