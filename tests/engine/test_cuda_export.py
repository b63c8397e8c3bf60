"""What would be compiled for a GPU, checked without one."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax.engine import tiling
from bwcro_jax.engine.job import numerics, stack_cells
from bwcro_jax.engine.lanes import Target
from bwcro_jax.engine.program import capacity_on, kernels
from bwcro_jax.spec.cell import single_cell

FEATURES = np.random.default_rng(0).normal(size=(40, 3))
ENVS = (
    bw.envs.BernoulliPrior(arms=2),
    bw.envs.OneArmed(mean=0.6),
    bw.envs.Classification(features=FEATURES, labels=FEATURES[:, 0] > 0),
)
WRAPPERS = {
    "fixed_n": {"base": "ucb"},
    "doubling": {"base": "wiw"},
    "budget": {"base": "ucb", "max_labels": 5},
}


def first_fitting(policy):
    for env in ENVS:
        try:
            return single_cell(policy, env=env, horizon=20, cost=0.5)
        except bw.InputError as error:
            refusal = error
    raise refusal


def cuda_text(policy):
    cell = first_fitting(policy)
    setting = stack_cells([cell.setting], "float32")
    with numerics("float32"):
        exports = [
            jax.export.export(function, platforms=["cuda"])(*arguments)
            for function, arguments in kernels(
                setting, tiling.Tiling(1024, 1024), Target.ACCELERATOR
            )
        ]
    assert all(export.platforms == ("cuda",) for export in exports)
    return [export.mlir_module() for export in exports]


def faults(text):
    code = [line.partition(" loc(")[0] for line in text.splitlines() if not line.startswith("#loc")]
    patterns = {
        "host or library call": r"custom_call|callback|\.send|\.recv|infeed|outfeed",
        "branch that waits for the device": r"stablehlo\.(case|if)\b",
        "TF32 dot": r"stablehlo\.(dot|convolution)(?!.*HIGHEST)",
        "float64": r"xf64>",
        "CPU-only hint": r"xla_cpu_|inlineable",
    }
    return [
        name for name, pattern in patterns.items() if any(re.search(pattern, line) for line in code)
    ]


@pytest.mark.parametrize("kind", bw.policies.KINDS)
def test_every_policy_exports_cleanly(kind):
    start, advance = cuda_text({"kind": kind, **WRAPPERS.get(kind, {})})
    assert "stablehlo.while" in advance  # the time loop stays on the device
    assert faults(start + advance) == []


class BatchedDots(bw.policies.LinUCB):
    def step(self, state, key, obs):
        return state, obs.argmax(jnp.einsum("kd,kd->k", obs.contexts, obs.contexts)), True


def test_a_users_dots_are_full_precision_too():
    _, advance = cuda_text(BatchedDots())
    assert "dot_general" in advance
    assert faults(advance) == []


def test_the_check_sees_faults():
    def careless(x):
        return jax.lax.cond(x[0, 0] > 0, lambda: x @ x, lambda: x)

    text = jax.export.export(jax.jit(careless), platforms=["cuda"])(jnp.eye(3)).mlir_module()
    assert faults(text) == ["branch that waits for the device", "TF32 dot"]


class Card:
    platform = "gpu"

    def __init__(self, free):
        self.memory_stats = lambda: {"bytes_limit": free + 10**9, "bytes_in_use": 10**9}


def test_batches_follow_the_free_memory():
    assert capacity_on(Card(60 * 10**9), 64) == 2**20
    small, large = (capacity_on(Card(free), 25_000) for free in (4 * 10**9, 64 * 10**9))
    assert large == 16 * small
    assert 8 * 25_000 * small < 4 * 10**9 / 2
    assert tiling.accelerator_tiling(100, small) == (1024, 1024)
    assert tiling.accelerator_tiling(small, small).width == small


def test_the_accelerators_program_gives_the_cpus_results(monkeypatch):
    def run():
        env = bw.envs.TwoArmed(gap=[0.1, 0.4])
        return bw.run(env=env, policies=["wiw"], horizon=2000, cost=1, trials=150)

    on_cpu = run()
    monkeypatch.setattr(
        "bwcro_jax.engine.program._tilings",
        lambda job, device: {Target.ACCELERATOR: tiling.Tiling(1024, 1024)},
    )
    np.testing.assert_allclose(run().regret, on_cpu.regret, rtol=1e-6)
