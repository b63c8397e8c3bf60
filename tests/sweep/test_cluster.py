"""A real Dask scheduler and worker processes, on loopback."""

import threading
import time

import numpy as np
import psutil
import pytest
import xarray as xr

import bwcro_jax as bw

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        local_directory=str(tmp_path_factory.mktemp("dask")),
    )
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
        "horizon = 40\ncost = 1\ntrials = 9000\n"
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


def test_losing_a_worker_midway_changes_nothing(client, tmp_path):
    spec = {
        "env": bw.envs.Bernoulli(means=[0.4, 0.5]),
        "policies": "ucb",
        "horizon": 3000,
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


def test_a_bad_scheduler_is_named():
    spec = {"env": bw.envs.TwoArmed(gap=0.1), "policies": "ucb", "horizon": 5, "cost": 1}
    with pytest.raises(bw.InputError, match="cannot reach the scheduler 'nonsense://'"):
        bw.run(spec, scheduler="nonsense://")
