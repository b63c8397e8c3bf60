"""An interrupted call has taken full effect or none, and its caller can tell which."""

import collections
import contextlib
import copy
import gc
import itertools
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bwcro_jax as bw
from bwcro_jax import atomic
from tests.agent.probes import Witness, all_of
from tests.marks import slow_except

PACKAGE = str(Path(bw.__file__).parent)
SOURCES = {"expert": {"delay": 9}, "crowd": {"price": 0.25, "delay": 3}}
KINDS = "act", "act_batch", "learn", "learn many", "skip", "skip many", "teach", "save"


@pytest.fixture(scope="module")
def fresh():
    labels = {"rounds": 10**5, "sources": SOURCES}
    problem = bw.Problem(arms=3, dim=2, rewards="real")
    return bw.Agent(Witness(), problem, horizon=10**6, cost=1, labels=labels)


def call_of(kind, agent, random, folder):
    """A call that this agent, or one in the same state, can take. It needs two open tickets."""
    contexts, rewards = random.normal(size=(2, 3, 2)), random.normal(size=2)
    two = random.choice(list(agent.tickets), 2, replace=False).tolist()
    return {
        "act": lambda agent: agent.act(contexts[0]),
        "act_batch": lambda agent: agent.act_batch(contexts),
        "learn": lambda agent: agent.learn(rewards[0], two[0]),
        "learn many": lambda agent: agent.learn(rewards, two),
        "skip": lambda agent: agent.skip(two[0]),
        "skip many": lambda agent: agent.skip(two),
        "teach": lambda agent: agent.teach(contexts, action=[0, 2], reward=rewards, source="crowd"),
        "save": lambda agent: agent.save(folder / str(id(agent))),
    }[kind]


def with_a_few_tickets(*agents):
    for agent in agents:
        agent.skip(list(agent.tickets)[:-4])
        while len(agent.tickets) < 2:
            agent.act(np.ones((3, 2)))


def interrupt():
    raise KeyboardInterrupt


def progress(agent):
    """What the manual says to look at."""
    return agent.steps, list(agent.tickets), agent.taught


def play(agent, interrupted, interrupts, folder):
    """Interrupt each kind of call so many times, beside a twin that is left in peace."""
    random, counts = np.random.default_rng(0), collections.Counter()
    agent, twin = copy.copy(agent), copy.copy(agent)
    files = [folder / str(id(one)) for one in (agent, twin)]
    agent.save(files[0])
    twin.save(files[1])
    while left := [kind for kind in KINDS if counts[kind] < interrupts]:
        with_a_few_tickets(agent, twin)
        kind = random.choice(KINDS if len(left) > 1 else [*left, "teach"])
        call, before = call_of(kind, twin, random, folder), all_of(twin)
        begun, saved, started = progress(twin), files[1].read_bytes(), time.perf_counter()
        expected = call(twin)
        seconds, after = time.perf_counter() - started, all_of(twin)
        # The next try is interrupted too, as it clears up after this one.
        while interrupted(lambda call=call: call(agent), random.random() * seconds):
            counts[kind] += 1
            seconds *= 1.1
            assert files[0].read_bytes() in (saved, files[1].read_bytes())
            if progress(agent) != begun:
                break
            assert all_of(agent) == before
        assert (all_of(agent), progress(agent)) == (after, progress(twin))
        if kind == "act":
            assert agent.last_decision.to_dict() == expected.to_dict()
        if kind == "act_batch":
            assert agent.last_decision.equals(expected)
        assert files[0].read_bytes() == files[1].read_bytes()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a POSIX timer")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_thousand_signals_lose_nothing_and_teach_nothing_twice(fresh, tmp_path):
    armed = []

    def interrupted(call, seconds):
        try:
            armed.append(True)
            signal.setitimer(signal.ITIMER_REAL, 1e-6 + 1.3 * seconds)
            call()
            armed.clear()
        except KeyboardInterrupt:
            return True
        finally:
            armed.clear()
            signal.setitimer(signal.ITIMER_REAL, 0)
        return False

    # As Ctrl-C does, but on a signal that can be timed to a microsecond.
    previous = signal.signal(signal.SIGALRM, lambda *_: armed and armed.pop() and interrupt())
    try:
        play(fresh, interrupted, 1000 // len(KINDS), tmp_path)
    finally:
        signal.signal(signal.SIGALRM, previous)
        gc.collect()  # the zip files that were left open, which complain as they go


@contextlib.contextmanager
def at_bytecode(number, action, files=(PACKAGE,)):
    """Do `action` before this one of the package's bytecodes. Yields a list, filled if it did."""
    counter, reached = itertools.count(), []

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(files):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and next(counter) == number:
            reached.append(number)
            action()
        return trace

    previous = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 reports none unless some frame asks first
    sys.settrace(trace)
    try:
        yield reached
    finally:
        sys.settrace(previous)


@pytest.mark.parametrize("kind", slow_except(KINDS[:-1], "act", "learn", "skip", "skip many"))
def test_an_interrupt_before_any_bytecode_leaves_all_or_nothing(kind, fresh):
    random, outcomes = np.random.default_rng(0), set()
    agent, twin = copy.copy(fresh), copy.copy(fresh)
    for number in itertools.count():
        with_a_few_tickets(agent, twin)
        call, before = call_of(kind, twin, random, None), all_of(twin)
        call(twin)
        with contextlib.suppress(KeyboardInterrupt), at_bytecode(number, interrupt) as reached:
            call(agent)
        outcomes.add(undone := all_of(agent) == before)
        if undone:
            call(agent)
        assert all_of(agent) == all_of(twin)
        if not reached:
            break
    assert outcomes == {True, False}


def test_an_interrupted_first_frame_does_not_fix_the_columns(fresh):
    frame = pd.DataFrame(np.ones((3, 2)), columns=["a", "b"])
    for call in (lambda agent: agent.act(frame), lambda agent: agent.act_batch([frame])):
        for number in itertools.count(step=40):
            agent = copy.copy(fresh)
            with contextlib.suppress(KeyboardInterrupt), at_bytecode(number, interrupt):
                call(agent)
            if agent.steps:
                break
            agent.act(frame.add_prefix("other "))
        with pytest.raises(bw.InputError, match="the first frame's columns"):
            agent.act(frame.add_prefix("other "))


@pytest.mark.parametrize(("kind", "stride"), [("act_batch", 101), ("save", 11)])
def test_a_signal_handler_can_save_in_the_middle_of_a_call(kind, stride, fresh, tmp_path):
    random, agent = np.random.default_rng(0), copy.copy(fresh)
    agent.act_batch(np.ones((9, 3, 2)))
    path = tmp_path / str(id(agent))
    files = (atomic.__file__,) if kind == "save" else (PACKAGE,)  # which holds the lock
    for number in itertools.count(step=stride):
        call, saves = call_of(kind, agent, random, tmp_path), []

        def save(saves=saves):
            agent.save(path)
            saves.append(path.read_bytes())

        save()
        with at_bytecode(number, save, files) as reached:
            call(agent)
        save()
        if not reached:
            break
        assert saves[1] in (saves[0], saves[2])
    assert number > 100
