"""A real Dask scheduler and worker processes, on loopback."""

import asyncio
import contextlib
import importlib
import sys
import threading
import time
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest
import xarray as xr

import bwcro_jax as bw
from bwcro_jax.sweep.tasks import Task
from tests import edits
from tests.own_parts import FixedArm

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")
dask = pytest.importorskip("dask")


def local_cluster(folder, **keys):
    return distributed.LocalCluster(
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        local_directory=str(folder),
        **keys,
    )


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = local_cluster(tmp_path_factory.mktemp("dask"), n_workers=2)
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def test_a_users_policy_and_data_reach_workers_that_see_neither_file(client, tmp_path):
    (tmp_path / "only_on_the_client.py").write_text(
        "import bwcro_jax as bw\n"
        "class Frugal(bw.policies.UCB):\n"
        "    first: int = 0\n"
        "    def step(self, state, key, obs):\n"
        "        return state, self.greedy(state, obs), obs.t <= self.first\n"
    )
    rows = np.random.default_rng(0).normal(size=(300, 2))
    (tmp_path / "spec.toml").write_text(
        "horizon = 40\ncost = 1\ntrials = 40000\n"
        '[policies.a]\nkind = "only_on_the_client:Frugal"\nfirst = [3, 7]'
    )
    env = bw.envs.Classification(features=rows, labels=rows[:, 0] > 0.5)
    with distributed.get_task_stream(client) as stream:
        remote = bw.run(tmp_path / "spec.toml", env=env, scheduler=client.scheduler.address)
    xr.testing.assert_identical(remote, bw.run(tmp_path / "spec.toml", env=env))
    assert (remote.labels == remote["first"]).all()
    shards = [task for task in stream.data if "run_on_worker" in str(task["key"])]
    transfers = [
        span for task in shards for span in task["startstops"] if span["action"] == "transfer"
    ]
    assert len(shards) >= 6
    assert len(transfers) < len(shards)


def die_once_a_shard_is_stored(folder):
    """Makes one worker kill itself inside a task, and leave the number of shards in `lost`."""
    run = Task.run

    def die(steps):
        if stored := len(list(folder.glob("shards/*.shard"))):
            with contextlib.suppress(FileExistsError):  # the other worker has died
                with (folder / "lost").open("x") as file:
                    file.write(str(stored))
                psutil.Process().kill()

    Task.run = lambda task, device, progress: run(task, device, die)


def test_losing_a_worker_midway_changes_nothing(client, tmp_path):
    # Each horizon is a task or more. Four are submitted at a time, so some follow a stored shard.
    spec = {"env": bw.envs.Bernoulli(means=[0.4, 0.5]), "policies": "ucb", "cost": 1}
    spec |= {"horizon": list(range(50, 58)), "trials": 100}
    workers = set(client.nthreads())
    client.run(die_once_a_shard_is_stored, tmp_path)
    remote = bw.run(spec, scheduler=client, out=tmp_path)
    assert 0 < int((tmp_path / "lost").read_text()) < len(list(tmp_path.glob("shards/*.shard")))
    assert len(workers - set(client.nthreads())) == 1
    xr.testing.assert_identical(remote, bw.run(spec))
    assert client.status == "running"
    client.wait_for_workers(2)  # so that the replacement does not join during a later test


@pytest.mark.slow
def test_losing_a_worker_at_an_arbitrary_moment_of_a_long_sweep_changes_nothing(client, tmp_path):
    spec = {"env": bw.envs.Bernoulli(means=[0.4, 0.5]), "policies": "ucb", "cost": 1}
    spec |= {"horizon": 10_000, "trials": 80_000}
    victim = next(iter(client.cluster.workers.values())).pid
    killed_after = []

    def kill_midway():
        while (done := len(list(tmp_path.glob("shards/*.shard")))) < 3:
            time.sleep(0.005)
        psutil.Process(victim).kill()
        killed_after.append(done)

    threading.Thread(target=kill_midway, daemon=True).start()
    remote = bw.run(spec, scheduler=client, out=tmp_path)
    assert killed_after[0] < len(list(tmp_path.glob("shards/*.shard")))
    xr.testing.assert_identical(remote, bw.run(spec))
    assert client.status == "running"
    client.wait_for_workers(2)


def test_a_sweep_that_grows_on_the_cluster_is_the_one_run_at_once(client, tmp_path):
    spec = {"env": bw.envs.TwoArmed(gap=0.1), "policies": "ucb", "horizon": 50}
    bw.run(spec, cost=0.3, trials=77, out=tmp_path)
    spec |= {"cost": [0.1, 0.3], "trials": 500}
    xr.testing.assert_identical(bw.run(spec, scheduler=client, out=tmp_path), bw.run(spec))


def test_an_adaptive_cluster_that_has_no_worker_starts_one(tmp_path):
    spec = {"env": bw.envs.TwoArmed(gap=0.1), "policies": "ucb", "horizon": 5, "cost": 1}
    cluster = local_cluster(tmp_path, n_workers=0, processes=False)
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        xr.testing.assert_identical(bw.run(spec, scheduler=client), bw.run(spec))


def test_a_result_is_saved_while_a_client_is_dasks_default(client, tmp_path):
    spec = {"env": bw.envs.TwoArmed(gap=0.1), "policies": "ucb", "horizon": 50}
    with distributed.Client(client.scheduler.address):
        results = bw.run(spec, cost=0.3, trials=77, out=tmp_path)
        xr.testing.assert_identical(bw.load(tmp_path / "results.nc"), results)


def test_a_bad_scheduler_is_named():
    spec = {"env": bw.envs.TwoArmed(gap=0.1), "policies": "ucb", "horizon": 5, "cost": 1}
    with pytest.raises(bw.InputError, match="cannot reach the scheduler 'nonsense://'"):
        bw.run(spec, scheduler="nonsense://")


def import_from(folder):
    sys.path.insert(0, folder)
    importlib.import_module("edited_helpers")


def forget(folder):
    sys.path.remove(folder)
    del sys.modules["edited_helpers"]


@pytest.fixture(params=["an older helper", "no helper"])
def workers_with(request, client, tmp_path_factory):
    if request.param == "no helper":
        yield client
        return
    folder = str(tmp_path_factory.mktemp("older"))
    Path(folder, "edited_helpers.py").write_text(edits.HELPERS.replace("1", "9"))
    client.run(import_from, folder)
    yield client
    client.run(forget, folder)


@pytest.mark.parametrize("count", [2, pytest.param(len(edits.EDITS), marks=pytest.mark.slow)])
def test_workers_run_the_clients_code_as_it_is_edited(workers_with, count, tmp_path):
    with edits.world_in(tmp_path) as world:
        for name in world.edited_at_random(40, count):
            keys = world.keys | {"policies": world.notebook.policy(), "trials": 3}
            remote = bw.run(scheduler=workers_with, **keys)
            assert (remote.labels == world.labels).all(), name
            xr.testing.assert_identical(remote, bw.run(**keys))


SHORT = {"env": bw.envs.TwoArmed(gap=0.1), "horizon": 9, "cost": 1, "trials": 2}


def test_a_worker_that_would_run_another_program_stops_the_sweep(client, monkeypatch):
    class Local(FixedArm):
        def step(self, state, key, obs):
            import os

            return state, 0, obs.t <= int(os.environ.get("PAID_STEPS", 1))

    monkeypatch.setenv("PAID_STEPS", "5")
    with pytest.raises(bw.InputError, match=r"Local cannot run on .*tcp://.* another program"):
        bw.run(policies=Local(), scheduler=client, **SHORT)


def test_a_module_that_cannot_travel_must_be_on_the_workers(client, tmp_path, monkeypatch):
    module = "import threading\nLOCK, PAID = threading.Lock(), {}\n"
    for place, paid in (("here", 3), ("same", 3), ("older", 2)):
        (tmp_path / place).mkdir()
        (tmp_path / place / "edited_helpers.py").write_text(module.format(paid))
    import_from(str(tmp_path / "here"))
    helpers = sys.modules["edited_helpers"]

    class Locked(FixedArm):
        def step(self, state, key, obs):
            return state, 0, obs.t <= helpers.PAID

    def labels_with(place):
        client.run(import_from, str(tmp_path / place))
        try:
            return bw.run(policies=Locked(), scheduler=client, **SHORT).labels
        finally:
            client.run(forget, str(tmp_path / place))

    try:
        with pytest.raises(bw.InputError, match=r"Locked cannot run .* 'edited_helpers'.*lock"):
            bw.run(policies=Locked(), scheduler=client, **SHORT)
        with pytest.raises(bw.InputError, match=r"another program.*could not be sent"):
            labels_with("older")
        assert (labels_with("same") == 3).all()
    finally:
        forget(str(tmp_path / "here"))


def test_a_worker_with_another_version_is_named(client, monkeypatch):
    monkeypatch.setattr("bwcro_jax.sweep.cluster.toolchain", lambda: "JAX 0.1")
    with pytest.raises(bw.InputError, match=f"has JAX {jax.__version__} .* the client JAX 0.1;"):
        bw.run(policies="ucb", scheduler=client, **SHORT)


def test_workers_in_this_process_leave_the_users_classes_alone(tmp_path):
    cluster = local_cluster(tmp_path, n_workers=1, processes=False)
    with cluster, edits.world_in(tmp_path) as world:
        keys = world.keys | {"policies": world.notebook.policy(), "trials": 1}
        assert bw.run(scheduler=cluster.scheduler_address, **keys).labels == world.labels
        world.edit("a global", 3)
        assert bw.run(**keys).labels == world.labels


def test_a_scheduler_that_goes_is_named_and_the_sweep_can_go_on(tmp_path):
    spec = SHORT | {"policies": "ucb", "horizon": 2000, "trials": 100_000, "out": tmp_path / "out"}
    impatient = dask.config.set({"distributed.comm.timeouts.connect": "1s"})
    with impatient, local_cluster(tmp_path, n_workers=1, processes=False) as cluster:

        def stop_midway():
            while not list(tmp_path.glob("out/shards/*.shard")):
                time.sleep(0.002)
            asyncio.run_coroutine_threadsafe(cluster.scheduler.close(), cluster.loop.asyncio_loop)

        threading.Thread(target=stop_midway, daemon=True).start()
        with pytest.raises(ConnectionError, match=r"scheduler has gone.*run the sweep again"):
            bw.run(scheduler=cluster.scheduler_address, **spec)
    assert (bw.run(**spec).labels == 2000).all()
