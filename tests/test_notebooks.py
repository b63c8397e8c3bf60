import os
import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
EVERY_NOTEBOOK = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)

# Runs after the notebook that has the sliders. A widget swallows its callback's errors, so this
# looks at what each move has produced.
MOVE_THE_SLIDERS = """
import jax

events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
for name, value in [("cost", 0.001), ("gap", 0.9), ("horizon", 1000), ("horizon", 100_000)]:
    before = panel.result
    sliders[name].value = value
    assert not panel.result.regret.equals(before.regret), name
assert (panel.result.horizon, panel.result.cost) == (100_000, 0.001)
assert not [name for name in events if "backend_compile" in name], events

jax.jit(lambda x: x + 1)(0)
assert [name for name in events if "backend_compile" in name], "the listener would miss a compile"
"""


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_plots(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def execute(notebook, folder):
    # With no folders to search, the only kernel is that of this interpreter.
    kernels = KernelSpecManager(kernel_dirs=[])
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=kernels, ip="127.0.0.1")
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    NotebookClient(notebook, manager, timeout=240).execute(
        cwd=str(folder), env=environment | {"IPYTHONDIR": str(folder)}, cleanup_kc=True
    )


def test_exactly_one_notebook_has_sliders():
    assert sum("ipywidgets" in path.read_text(encoding="utf-8") for path in NOTEBOOKS) == 1


@EVERY_NOTEBOOK
def test_a_notebook_is_stored_with_its_plots_and_no_noise(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert count_plots(notebook) > 0
    for output in outputs(notebook):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        text = output.get("text") or output.data.get("text/plain", "")
        assert not re.search(r"(?<![\w.])/\w+/\w+|\d%\|", text), "a path or a progress bar"


@EVERY_NOTEBOOK
def test_a_notebook_runs_and_its_sliders_compile_nothing(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    stored = count_plots(notebook)
    if any("ipywidgets" in cell.source for cell in notebook.cells):
        notebook.cells.append(nbformat.v4.new_code_cell(MOVE_THE_SLIDERS))
    execute(notebook, tmp_path)
    assert count_plots(notebook) == stored
