"""A real Dask scheduler and worker processes, on loopback."""

import threading
import time

import numpy as np
import psutil
import pytest
import xarray as xr

import bwcro_jax as bw

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")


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
        "horizon = 40\ncost = 1\ntrials = 20000\n"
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


@pytest.mark.slow
def test_losing_a_worker_midway_changes_nothing(client, tmp_path):
    spec = {
        "env": bw.envs.Bernoulli(means=[0.4, 0.5]),
        "policies": "ucb",
        "horizon": 10_000,
        "cost": 1,
        "trials": 80_000,
    }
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


def test_a_sweep_that_grows_on_the_cluster_is_the_one_run_at_once(client, tmp_path):
    spec = {"env": bw.envs.Bernoulli(means=[0.4, 0.5]), "policies": "ucb", "horizon": 50}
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
    spec = {"env": bw.envs.Bernoulli(means=[0.4, 0.5]), "policies": "ucb", "horizon": 50}
    with distributed.Client(client.scheduler.address):
        results = bw.run(spec, cost=0.3, trials=77, out=tmp_path)
        xr.testing.assert_identical(bw.load(tmp_path / "results.nc"), results)


def test_a_bad_scheduler_is_named():
    spec = {"env": bw.envs.TwoArmed(gap=0.1), "policies": "ucb", "horizon": 5, "cost": 1}
    with pytest.raises(bw.InputError, match="cannot reach the scheduler 'nonsense://'"):
        bw.run(spec, scheduler="nonsense://")
