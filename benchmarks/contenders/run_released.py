"""The same sweep or agent, by the released commit, which is taken from git's history."""

import subprocess
import sys
import tempfile

from benchmarks.contenders import Run
from benchmarks.workloads import RELEASED, Workload

_folder = tempfile.TemporaryDirectory()


def prepare(workload: Workload, trials: int) -> Run:
    archive = subprocess.run(["git", "archive", RELEASED, "bwcro_jax"], capture_output=True)
    if archive.returncode:
        raise FileNotFoundError(f"git has no commit {RELEASED}")
    subprocess.run(["tar", "-x", "-C", _folder.name], input=archive.stdout, check=True)
    sys.path.insert(0, _folder.name)
    from benchmarks.contenders import run_bwcro_jax

    assert sys.modules["bwcro_jax"].__path__[0].startswith(_folder.name)
    return run_bwcro_jax.prepare(workload, trials)
