"""Assembles sweeps' kernels with NVIDIA's ptxas, which needs no GPU, and prints what they use."""

import importlib.metadata
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import bwcro_jax as bw
from bwcro_jax.compiler import Program
from bwcro_jax.compiler.ptx import compile_ptx, gpu_module
from bwcro_jax.engine.batch.job import as_batch, numerics
from bwcro_jax.engine.batch.program import programs_for
from bwcro_jax.engine.scope import BUILT_IN
from bwcro_jax.engine.trial.setting import Setting
from bwcro_jax.spec.cell import single_cell

_SWEEPS = {
    "UCB, k = 2": ("ucb", bw.envs.TwoArmed(gap=0.1)),
    "UCB, k = 100": ("ucb", bw.envs.BernoulliPrior(arms=100)),
    "Thompson sampling, k = 10": ("thompson", bw.envs.BernoulliPrior(arms=10)),
    "`voi`, k = 10": ("voi", bw.envs.BernoulliPrior(arms=10)),
    "LinUCB, d = k = 5": ("linucb", bw.envs.Linear()),
    "linear DMR, d = k = 5": ("linear_dmr", bw.envs.Linear()),
    "`linear_voi`, d = k = 5": ("linear_voi", bw.envs.Linear()),
    "linear DMR, d = 35, k = 20": ("linear_dmr", bw.envs.Linear(arms=20, dim=35)),
}


class Usage(NamedTuple):
    """Of one thread."""

    registers: int
    spilled_bytes: int
    scratch_bytes: int


def find_ptxas() -> str | None:
    installed = importlib.metadata.distributions(name="nvidia-cuda-nvcc")
    files = (file for package in installed for file in package.files or [])
    return next((str(file.locate()) for file in files if file.name == "ptxas"), None)


def assembled(setting: Setting, capabilities: Sequence[int], level: int = 3) -> dict[int, Usage]:
    """What the kernel that steps a trial uses, for each compute capability, at a `level` of -O."""
    if (ptxas := find_ptxas()) is None:
        raise FileNotFoundError("no ptxas: install nvidia-cuda-nvcc")
    with numerics("float32"):
        program = programs_for(as_batch(setting, "float32"), BUILT_IN).advance.program
    if not isinstance(program, Program):
        raise program
    module, usage = gpu_module(program), {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "run.ptx").write_text(compile_ptx(module, min(capabilities)))
        for capability in capabilities:
            command = [
                ptxas,
                "--verbose",
                f"-O{level}",
                f"--gpu-name=sm_{capability}",
                "run.ptx",
            ]
            said = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if said.returncode:
                raise RuntimeError(said.stderr)
            registers, spills = (
                int(re.findall(rf"(\d+) {what}", said.stderr)[0])
                for what in ("registers", "bytes spill stores")
            )
            usage[capability] = Usage(registers, spills, module.scratch_bytes)
    return usage


def main() -> None:
    print("| sweep | registers, sm_80 | sm_90 | bytes spilled, sm_80 | sm_90 | scratch bytes |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (policy, env) in _SWEEPS.items():
        cell = single_cell(policy, env=env, horizon=10**4, cost=1)
        old, new = assembled(cell.setting, (80, 90)).values()
        numbers = old.registers, new.registers, old.spilled_bytes, new.spilled_bytes
        print(f"| {name} | {' | '.join(f'{n:,}' for n in (*numbers, new.scratch_bytes))} |")


if __name__ == "__main__":
    main()
