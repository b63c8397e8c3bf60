"""Sweeps on a machine with a GPU, which is a stand-in: where they run, and what crosses over."""

import dataclasses
import json
from unittest import mock

import jax
import numpy as np
import pytest
import xarray as xr

import bwcro_jax as bw
from bwcro_jax.compiler import trust
from bwcro_jax.debug import self_check
from bwcro_jax.engine.batch import devices
from bwcro_jax.engine.batch.sizing import Size
from bwcro_jax.sweep.tasks import Task

KEYS = {"env": bw.envs.TwoArmed(gap=0.5), "policies": "wiw", "horizon": 1000, "cost": 0.1}
SMALL, LARGE = 20, 600
GPU = "stand-in GPU"
SMALL_TRIAL, WIDE_TRIAL = Size(60, 60), Size(1_200_000, 1_200_000, wide=True)


@pytest.fixture
def child(monkeypatch):
    """The self-check's process. A sweep of `LARGE` trials counts as large."""
    monkeypatch.setattr(devices, "core_count", lambda: 2)
    monkeypatch.setattr(devices, "_GPU_WORK", 1)
    monkeypatch.setattr(trust, "_run_child", process := mock.Mock(return_value=""))
    return process


def where(trials, **keys):
    results = bw.run(**KEYS | keys, trials=trials)
    return json.loads(results.attrs["engine"])["wiw"], results.attrs["device"]


def test_a_gpu_gives_the_cpus_sweep_and_keeps_the_trials_to_itself(stand_in):
    keys = KEYS | {"trials": 8000, "engine": "native", "keep": "arm_counts", "horizon": 10**6}
    keys |= {"env": bw.envs.TwoArmed(gap=0.9)}
    with stand_in.stand_in_gpu() as counts:
        found = bw.run(**keys)
    # Totals with arms' counts, and curves in calls whose least room is four times this job's need.
    assert 8000 * 60 < counts.bytes_to_host < 8192 * 60 + 5 * 1024 * 64 + 1000
    xr.testing.assert_equal(found, bw.run(**keys))
    assert len(np.unique(found.labels)) > 1


def test_only_a_large_sweep_goes_to_the_gpu_and_it_is_checked_once(stand_in, child):
    with stand_in.stand_in_gpu():
        assert (where(SMALL), child.call_count) == (("native", "cpu"), 0)
        assert (where(LARGE), child.call_count) == (("native", GPU), 1)
        assert where(SMALL, engine="native") == ("native", GPU)
    with stand_in.stand_in_gpu():  # as in a later process
        assert (where(LARGE), child.call_count) == (("native", GPU), 1)


def test_another_gpu_driver_or_version_is_checked_again(stand_in, child, monkeypatch):
    with stand_in.stand_in_gpu():
        for gpu in (stand_in.Gpu(), stand_in.Gpu(), stand_in.Gpu(local_hardware_id=1)):
            trust.self_check(gpu)
        assert child.call_count == 2
        monkeypatch.setitem(stand_in._DRIVER, "cuDriverGetVersion", lambda: 13_010)
        trust.self_check(gpu)
        monkeypatch.setattr(trust, "toolchain", lambda: "a later release")
        trust.self_check(gpu)
        trust.self_check(gpu, again=True)
    assert child.call_count == 5


@pytest.mark.usefixtures("quick_xla")
def test_after_a_failed_self_check_xla_runs_with_one_warning(stand_in, child):
    child.return_value = "the curves are wrong"
    gpus = stand_in.Gpu(), stand_in.Gpu(local_hardware_id=1)
    with stand_in.stand_in_gpu(*gpus) as counts, pytest.warns(UserWarning) as caught:
        assert where(LARGE) == where(LARGE + 1) == ("xla", GPU)
    assert not counts.calls["cuLaunchKernel"]
    (warning,) = caught
    assert f"self-check on {GPU}: the curves are wrong" in str(warning.message)


@pytest.mark.usefixtures("quick_xla")
def test_wide_trials_run_on_xla_on_a_gpu_and_natively_on_a_cpu(stand_in, child):
    keys = {"env": bw.envs.Linear(arms=2, dim=64), "policies": {"wiw": "linucb"}, "horizon": 2}
    with stand_in.stand_in_gpu():
        assert (where(SMALL, **keys), where(LARGE, **keys)) == (("native", "cpu"), ("xla", GPU))


def test_jaxs_own_settings_decide_first(stand_in, child, monkeypatch):
    with stand_in.stand_in_gpu():
        with jax.default_device("cpu"):
            assert where(LARGE) == where(SMALL, engine="native") == ("native", "cpu")
        with jax.default_device(stand_in.Gpu()):
            assert where(SMALL) == ("native", GPU)

        def without_a_cpu(backend=None):
            if backend == "cpu":
                raise RuntimeError("Unknown backend cpu")  # as under JAX_PLATFORMS=cuda
            return [stand_in.Gpu()]

        with mock.patch.object(jax, "local_devices", without_a_cpu):
            assert where(SMALL) == ("native", GPU)


def test_a_resumed_sweep_stays_where_it_began_if_it_can(stand_in, child, tmp_path):
    with stand_in.stand_in_gpu():
        for trials in (SMALL, LARGE):
            assert where(trials, out=tmp_path / "cpu") == ("native", "cpu")
        assert where(SMALL, engine="native", out=tmp_path / "gpu") == ("native", GPU)
        assert where(SMALL + 1, out=tmp_path / "gpu") == ("native", GPU)
    assert where(SMALL + 2, out=tmp_path / "gpu") == ("native", f"cpu and {GPU}")
    assert bw.load(tmp_path / "gpu").attrs["device"] == f"cpu and {GPU}"


@pytest.mark.parametrize(
    ("batches", "worth_it"),
    [
        ([(10**6, 10**4, SMALL_TRIAL)], True),
        ([(10**6, 10, SMALL_TRIAL)], False),
        ([(200, 10**9, SMALL_TRIAL)], False),
        ([(10**6, 10**4, SMALL_TRIAL), (100, 10**9, SMALL_TRIAL)], False),
        ([(200, 10**4, WIDE_TRIAL)], True),
        ([(32, 10**6, WIDE_TRIAL)], False),
    ],
    ids=["large", "short", "few", "mostly few", "many wide", "few wide"],
)
def test_a_gpu_needs_many_trials_and_much_work(batches, worth_it, monkeypatch):
    monkeypatch.setattr(devices, "core_count", lambda: 16)
    assert devices.is_worth_a_gpu(batches) == worth_it


@pytest.mark.parametrize(
    ("script", "failure"),
    [
        ("pass", ""),
        ("import sys; print('a log', file=sys.stderr); sys.exit('they differ')", "they differ"),
        ("import os; os.kill(os.getpid(), 9)", "it was killed by signal 9"),
        ("import time; time.sleep(60)", "it did not end in 1 s"),
    ],
)
def test_a_child_that_fails_in_any_way_is_reported(script, failure, monkeypatch):
    monkeypatch.setattr(trust, "_CHILD", ["-c", script])
    monkeypatch.setattr(trust, "_TIMEOUT_SECONDS", 1 if "sleep" in script else 60)
    assert trust.self_check(jax.local_devices(backend="cpu")[0]) == failure


def test_the_self_check_passes_on_a_sound_gpu_and_fails_on_one_that_differs(stand_in, monkeypatch):
    monkeypatch.setattr(self_check, "_SWEEPS", {"commitments": KEYS})
    monkeypatch.setattr(self_check, "_mapped_rollout", lambda *where: np.zeros(1))
    with stand_in.stand_in_gpu():
        assert list(self_check.faults(stand_in.Gpu())) == []
        run, cpu = Task.run, jax.local_devices(backend="cpu")[0]

        def other_trials(task, device, progress):
            job = dataclasses.replace(task.job, seed=int(device != cpu))
            return run(dataclasses.replace(task, job=job), device, progress)

        monkeypatch.setattr(Task, "run", other_trials)
        assert "of the trials agree with commitments" in next(self_check.faults(stand_in.Gpu()))
