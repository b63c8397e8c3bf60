"""The state is updated in place, so a failed call is undone from a checkpoint and a log."""

import contextlib
import copy
import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from tests.agent.probes import Witness, all_of, refused
from tests.agent.test_interrupts import at_bytecode, interrupt
from tests.marks import slow_except

PROBLEM = bw.Problem(arms=3, dim=2, rewards="real")
POISON = 13.0


class Large(Witness):
    """A context or a reward of 13 gives a NaN, after the rest of the state has changed too."""

    chance: float = 1.0

    def init(self, problem):
        return super().init(problem) | {"a": jnp.zeros(2**15), "b": jnp.ones(2**15)}

    def step(self, state, key, obs):
        state, action, label = super().step(state, key, obs)
        return self.marked(state, obs.contexts[0, 0]), action, label

    def learn(self, state, feedback):
        return self.marked(super().learn(state, feedback), feedback.reward)

    def marked(self, state, number):
        place, value = state["hash"] % 2**15, jnp.where(number == POISON, jnp.nan, number)
        return state | {"a": state["b"].at[place].add(value), "b": state["a"]}


def made(policy, engine="native"):
    return bw.Agent(policy, PROBLEM, horizon=10**6, cost=1, labels={"delay": 9}, engine=engine)


@pytest.fixture(scope="module")
def fresh():
    return made(Large())


def go_on(agents, calls):
    """So many calls of each, which leave at least one ticket open."""
    random = np.random.default_rng(calls)
    for contexts in random.normal(size=(calls, 3, 2)):
        for agent in agents:
            if len(tickets := list(agent.tickets)) > 2:
                agent.learn(contexts[0, 0], tickets[0])
            else:
                agent.act(contexts)


def poisoned(size):
    return np.concatenate([np.ones((size - 1, 3, 2)), np.full((1, 3, 2), POISON)])


FAILURES = {
    "act": lambda agent: agent.act(poisoned(1)[0]),
    "learn": lambda agent: agent.learn(POISON, min(agent.tickets)),
    "short batch": lambda agent: agent.act_batch(poisoned(3)),
    "long batch": lambda agent: agent.act_batch(poisoned(300)),
    "teach": lambda agent: agent.teach(np.ones((2, 2)), action=[0, 1], reward=[1, POISON]),
}


@pytest.mark.parametrize("calls", slow_except([1, 200, 255, 256, 257, 300], 200, 257))
@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_at_any_distance_from_a_checkpoint_changes_nothing(failure, calls, fresh):
    agent, twin = copy.copy(fresh), copy.copy(fresh)
    assert agent._runner._room == 256
    go_on([agent, twin], calls)
    refused(agent, lambda: FAILURES[failure](agent), "NaN")
    go_on([agent, twin], 5)
    assert all_of(agent) == all_of(twin)


@pytest.mark.parametrize("size", slow_except([20, 300], 300))
def test_a_failure_keeps_the_batch_before_it_in_copies_and_files_too(size, fresh, tmp_path):
    agent, twin = copy.copy(fresh), copy.copy(fresh)
    contexts = np.random.default_rng(0).normal(size=(size, 3, 2))
    agent.act_batch(contexts)
    list(map(twin.act, contexts))
    refused(agent, lambda: FAILURES["act"](agent), "NaN")
    agent.save(tmp_path / "agent")
    others = [pickle.loads(pickle.dumps(agent)), bw.Agent.load(tmp_path / "agent", Large())]
    for other in others:
        refused(other, lambda other=other: FAILURES["act"](other), "NaN")
    go_on([agent, twin, *others], 5)
    assert all(all_of(one) == all_of(twin) for one in (agent, *others))


@pytest.mark.slow
def test_a_failure_keeps_what_was_taught_under_a_budget():
    agent = made(bw.policies.Budget(base=Large(), max_labels=50))
    go_on([agent], 4)
    agent.teach(np.ones((2, 2)), action=[0, 1], reward=[1, 2])
    go_on([agent], 2)
    for failure in FAILURES.values():
        refused(agent, lambda failure=failure: failure(agent), "NaN")


@pytest.mark.slow
def test_a_replay_can_be_interrupted(fresh):
    agent, twin = copy.copy(fresh), copy.copy(fresh)
    for number in itertools.count(step=37):
        go_on([agent, twin], 3)
        with pytest.raises(bw.InputError):
            FAILURES["act"](agent)
        with contextlib.suppress(KeyboardInterrupt), at_bytecode(number, interrupt) as reached:
            agent._runner.recover()
        np.testing.assert_equal(agent.state, twin.state)
        if not reached:
            break
    assert number > 100


def test_on_xla_no_callback_is_repeated():
    steps = []

    class Noting(Large):
        def step(self, state, key, obs):
            jax.debug.callback(lambda t: steps.append(int(t)), obs.t)
            return super().step(state, key, obs)

    agent, twin = made(Noting(), "xla"), made(Large())
    for failure in ("act", "short batch"):
        go_on([agent, twin], 1)
        refused(agent, lambda failure=failure: FAILURES[failure](agent), "NaN")
    go_on([agent, twin], 4)
    jax.effects_barrier()
    assert steps == [1, 2, 2, 3, 4, 5, 3, 4]
    assert all_of(agent) == all_of(twin)


def test_the_arrays_start_on_cache_lines_and_the_state_is_a_copy(fresh):
    agent = copy.copy(fresh)
    assert not any(array.ctypes.data % 64 for array in agent._runner._memory)
    agent.state["b"][:] = 5
    assert (agent.state["b"] == 1).all()
