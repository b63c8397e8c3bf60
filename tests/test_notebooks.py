import asyncio
import os
import re
import time
from pathlib import Path

import nbformat
import pytest
import zmq
import zmq.asyncio
from jupyter_client import AsyncKernelClient, AsyncKernelManager
from jupyter_client.channels import AsyncZMQSocketChannel
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.session import Session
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


class WakefulChannel(AsyncZMQSocketChannel):
    """A shell channel that can send while it waits for a reply.

    nbclient does so to mimic an Output widget. A ZeroMQ socket signals a message only once, and a
    send can swallow that signal. jupyter_client sends behind the asyncio socket's back, so a reply
    that had just arrived would lie unread, and the kernel idle, until the cell's timeout.
    """

    def send(self, msg):
        super().send(msg)
        self.socket.get(zmq.EVENTS)  # as ZeroMQ asks after each send; it wakes whoever is waiting


class WakefulClient(AsyncKernelClient):
    shell_channel_class = WakefulChannel


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_plots(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def execute(notebook, folder):
    # With no folders to search, the only kernel is that of this interpreter.
    kernels = KernelSpecManager(kernel_dirs=[])
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=kernels, ip="127.0.0.1")
    manager.client_factory = WakefulClient
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    NotebookClient(notebook, manager, timeout=240).execute(
        cwd=str(folder), env=environment | {"IPYTHONDIR": str(folder)}, cleanup_kc=True
    )


def test_a_reply_that_arrives_just_before_a_send_is_read():
    async def is_read(kernel, client):
        session = Session()
        channel = WakefulChannel(client, session)
        waiting = asyncio.ensure_future(channel.get_msg())
        await asyncio.sleep(0.01)
        session.send(kernel, "execute_reply")
        time.sleep(0.01)  # a send looks for signals only if none has for a millisecond
        channel.send(session.msg("comm_msg"))
        for _ in range(100):
            await asyncio.sleep(0)
        return waiting.done()

    with (
        zmq.asyncio.Context() as context,
        context.socket(zmq.PAIR) as kernel,
        context.socket(zmq.PAIR) as client,
    ):
        kernel.bind("inproc://shell")
        client.connect("inproc://shell")
        assert asyncio.run(is_read(kernel, client))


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
    for cell in notebook.cells:  # the whole training is a slow test
        cell.source = cell.source.replace("generations=400", "generations=2")
    execute(notebook, tmp_path)
    assert count_plots(notebook) == stored


@pytest.mark.slow
def test_the_network_comes_within_3_percent_of_the_optimum(tmp_path):
    notebook = nbformat.read(NOTEBOOKS[6], as_version=4)
    check = "assert tuned.results.regret.sel(policy='tuned').mean() < 1.03 * 25.602"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    execute(notebook, tmp_path)
    assert any("200,000 fresh trials" in str(output) for output in outputs(notebook))
