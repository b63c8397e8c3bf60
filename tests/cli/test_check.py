"""`bwcro check`."""

import re

import jax
import pytest

from bwcro_jax.compiler import trust
from bwcro_jax.debug import report


def test_a_gpu_that_fails_is_reported_and_not_timed_natively(bwcro, stand_in, monkeypatch):
    monkeypatch.setattr(trust, "_run_child", lambda x: "" if x.platform == "cpu" else "a fault")
    monkeypatch.setattr(report, "_timing", lambda *_, seconds: f"{seconds:g} s")
    monkeypatch.setenv("XLA_FLAGS", "")
    with stand_in.stand_in_gpu():
        status, out, _ = bwcro("check", "--seconds", 18)
    assert status == 1
    for line in ("stand-in GPU, with a driver for CUDA 13.0", "XLA_FLAGS=", "on cpu: passed"):
        assert line in out
    assert "Self-check on stand-in GPU: FAILED: a fault" in out
    engines = re.findall(r"UCB, k = 2 \| (.*) \| 2 s", out)
    assert engines == ["native on cpu", "xla on cpu", "xla on stand-in GPU"]


@pytest.mark.slow
def test_it_checks_and_times_this_machine(bwcro):
    status, out, _ = bwcro("check", "--seconds", 1)
    assert (status, f"JAX {jax.__version__}" in out, "on cpu: passed" in out) == (0, True, True)
    assert re.search(r"LinUCB, d = k = 5 \| native on cpu \| [\d.,]+ \| 256 \|", out)
