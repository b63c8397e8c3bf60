"""Whole files under two writers, and the locks and leftovers of result folders."""

import errno
import os
from pathlib import Path

import pytest

import bwcro_jax as bw
from bwcro_jax.atomic import write_atomically

SWEEP = {"env": bw.envs.TwoArmed(gap=0.2), "policies": "ucb", "horizon": 9, "cost": 1, "trials": 2}


def test_a_write_in_the_middle_of_another_harms_neither(tmp_path, monkeypatch):
    path = tmp_path / ("long" * 60)

    def second_writer(descriptor):
        write_atomically(path, b"second", durable=False)
        assert path.read_bytes() == b"second"

    monkeypatch.setattr(os, "fsync", second_writer)
    write_atomically(path, b"the first, which ends last")
    assert path.read_bytes() == b"the first, which ends last"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["shards/0001-0000.shard", "results.nc", "sweep.json"])
def test_a_sweep_removes_what_a_killed_writer_left(name, tmp_path, monkeypatch):
    (tmp_path / "shards").mkdir()
    with monkeypatch.context() as killed:
        for method in ("replace", "unlink"):
            killed.setattr(Path, method, lambda *args, **keys: None)
        write_atomically(tmp_path / name, b"half")
    (leftover,) = tmp_path.rglob("*.partial")
    bw.run(**SWEEP, out=tmp_path)
    assert not leftover.exists()


def test_a_folder_that_cannot_be_locked_is_refused_by_name(tmp_path, monkeypatch):
    def no_locks(descriptor, operation):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", no_locks)
    with pytest.raises(bw.InputError, match=r"cannot lock files in .*such as a local disk"):
        bw.run(**SWEEP, out=tmp_path)
