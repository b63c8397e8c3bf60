"""A save never erases another in silence, and never leaves a broken file."""

import copy
import errno
import multiprocessing
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import bwcro_jax as bw

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RACES = 300
CHANGED = "has changed since this agent loaded or saved it. Load it again"


def ucb():
    return bw.Agent("ucb", bw.Problem(arms=2), horizon=10, cost=1, labels={"delay": 5})


@pytest.fixture
def path(tmp_path):
    ucb().save(tmp_path / "agent")
    return tmp_path / "agent"


def race(arm, path, barrier):
    """Teach a label of one's own arm and save it, again and again. Returns which saves stood."""
    agent, won = bw.Agent.load(path), []
    for _ in range(RACES):
        agent.teach(action=[arm], reward=[1])
        barrier.wait(120)
        try:
            agent.save(path)
            won.append(True)
        except bw.InputError as error:
            assert CHANGED in str(error)
            agent = bw.Agent.load(path)
            won.append(False)
    return won


def check_races(pool, barrier, path):
    first, second = pool.map(race, (0, 1), [path] * 2, [barrier] * 2)
    assert first == [not won for won in second]
    assert bw.Agent.load(path).state.count.tolist() == [sum(first), sum(second)]
    assert list(path.parent.iterdir()) == [path]


def test_of_two_threads_that_save_at_once_one_wins_and_the_other_is_told(path):
    with ThreadPoolExecutor(2) as pool:
        check_races(pool, threading.Barrier(2), path)


@pytest.mark.slow
def test_so_it_is_with_two_processes(path):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:
        check_races(pool, manager.Barrier(2), path)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))]
)
def test_a_stale_copy_is_refused_until_it_overwrites(duplicate, path):
    agent = bw.Agent.load(path)
    stale = duplicate(agent)
    agent.act_batch(2)
    agent.save(path)
    stale.act()
    for _ in range(2):
        with pytest.raises(bw.InputError, match=CHANGED):
            stale.save(path)
    stale.save(path.with_name("other"))
    assert bw.Agent.load(path).steps == 2

    stale.save(path, overwrite=True)
    stale.act_batch(2)
    stale.save(path)
    with pytest.raises(bw.InputError, match=CHANGED):
        agent.save(path)
    assert bw.Agent.load(path).steps == 3


def test_a_file_is_known_by_any_of_its_paths(path, monkeypatch):
    link = path.with_name("link")
    link.symlink_to(path)
    monkeypatch.chdir(path.parent)
    stale, agent = [bw.Agent.load(name) for name in (link, path.name)], bw.Agent.load(path)
    agent.act()
    agent.save(path)
    monkeypatch.chdir(path.parent.parent)
    for one in stale:
        with pytest.raises(bw.InputError, match=CHANGED):
            one.save(f"{path.parent.name}/../{path.parent.name}/agent")


def test_a_file_that_was_moved_or_removed_can_be_saved_again(path):
    agent = bw.Agent.load(path)
    moved = path.rename(path.with_name("moved"))
    agent.act()
    for place in (moved, path):
        agent.save(place)
        assert bw.Agent.load(place).steps == 1


def test_a_new_agent_replaces_a_saved_one_with_a_warning(path):
    ucb().save(path)  # which loses nothing
    agent = ucb()
    agent.act()
    with pytest.warns(UserWarning, match="which this one was not loaded from") as caught:
        agent.save(path)
    assert caught[0].filename == __file__
    assert bw.Agent.load(path).steps == 1
    ucb().save(path, overwrite=True)
    assert bw.Agent.load(path).steps == 0


def test_a_file_system_without_locks_still_takes_a_save(path, monkeypatch):
    def no_locks(descriptor, operation):
        raise OSError(errno.ENOLCK, "No locks available")

    agent, stale = bw.Agent.load(path), bw.Agent.load(path)
    agent.act()
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", no_locks)
    with pytest.warns(UserWarning, match="No locks available.*a local disk"):
        agent.save(path)
        with pytest.raises(bw.InputError, match=CHANGED):
            stale.save(path)
    assert bw.Agent.load(path).steps == 1


def test_a_missing_folder_is_named_by_the_path_that_was_given(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        ucb().save(tmp_path / "missing" / "agent")
    assert caught.value.filename == str(tmp_path / "missing" / "agent")
