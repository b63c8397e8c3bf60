import pytest

from bwcro_jax.sweep.tasks import Task


@pytest.fixture
def ran(monkeypatch):
    """The jobs that are simulated from here on."""
    jobs, run = [], Task.run
    monkeypatch.setattr(Task, "run", lambda task, *args: jobs.append(task.job) or run(task, *args))
    return jobs
