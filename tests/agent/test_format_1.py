"""Agents that release d6babd5 saved with a label pending go on as they did there."""

import json
from pathlib import Path

import pytest

import bwcro_jax as bw

SAVED = sorted(Path(__file__).with_name("format_1").glob("*.agent"))


def test_every_type_of_state_is_there():
    assert len(SAVED) == 11


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_it_loads_and_makes_the_decisions_of_the_release(path):
    agent = bw.Agent.load(path)
    (_, awaited, _, reward), *steps = json.loads(path.with_suffix(".json").read_text())
    assert agent.pending == awaited
    agent.learn(reward)
    assert len(steps) >= 10
    for contexts, action, pay, reward in steps:
        assert tuple(agent.act(contexts)) == (action, pay)
        if pay:
            agent.learn(reward)
