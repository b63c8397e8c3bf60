"""Saved agents: what they keep, and how a wrong file is refused."""

import pickle
import sys
import typing
from pathlib import Path
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bwcro_jax as bw
from bwcro_jax.agent import files
from bwcro_jax.agent.files import saved_policy
from bwcro_jax.core.validation import alternatives
from bwcro_jax.planning.batch import Batch

TWO_ARMS = bw.Problem(arms=2)


class Keyed(bw.Policy):
    """Keeps types that NumPy has no name for."""

    rate: float = 0.5

    def init(self, problem):
        return jax.random.key(3), jnp.zeros((), jnp.bfloat16)

    def step(self, state, key, obs):
        kept, used = jax.random.split(state[0])
        coin = jax.random.uniform(used) < self.rate
        return (kept, state[1] + 1), (state[1].astype(int) + coin) % 2, False

    def update(self, state, action, reward):
        return state


@pytest.fixture
def saved(tmp_path):
    agent = bw.Agent("ucb", TWO_ARMS, horizon=10, cost=1)
    agent.act()
    agent.save(tmp_path / "agent")
    return tmp_path / "agent"


def rewrite(path, change):
    header, leaves, named, _ = files.read(path)
    change(header)
    path.write_bytes(files.packed(header, leaves, named))


def test_format_version_1_still_opens():
    """Budget(Thompson(), 6) after five labels, with arm 1 paying 1, and the sixth awaited."""
    agent = bw.Agent.load(Path(__file__).with_name("version_1.agent"))
    assert (agent.steps, agent.labels, agent.pending) == (6, 5, 1)
    assert agent.state.base.count.tolist() == [1, 4]
    assert agent.state.base.mean.tolist() == [0, 1]
    agent.learn(agent.pending)
    assert [agent.act() for _ in range(3)] == [(1, False)] * 3


def test_an_awaited_reward_can_arrive_after_a_load(saved):
    agent = bw.Agent.load(saved)
    action = agent.pending
    agent.learn(1)
    assert agent.state.count[action] == agent.labels == 1


def test_truncations_and_flipped_bits_are_refused(saved):
    whole = saved.read_bytes()
    places = [*range(64), *range(64, len(whole), 7), len(whole) - 1]
    cut = [whole[:length] for length in places]
    flipped = [
        whole[:index] + bytes([whole[index] ^ (1 << index % 8)]) + whole[index + 1 :]
        for index in places
    ]
    for content in (*cut, *flipped, whole + b"\n", whole.replace(b"\n", b"\r\n")):
        saved.write_bytes(content)
        with pytest.raises(bw.InputError, match=r"damaged|not a saved agent|format version"):
            bw.Agent.load(saved)


def test_foreign_and_missing_files(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"steps": 1}))
    np.savez(tmp_path / "a.npz", np.zeros(3))
    for name in ("a.pkl", "a.npz"):
        with pytest.raises(bw.InputError, match=f"{name}: it is not a saved agent"):
            bw.Agent.load(tmp_path / name)
    for path in (tmp_path, tmp_path / "missing"):
        with pytest.raises(bw.InputError, match="cannot read it"):
            bw.Agent.load(path)


def test_a_newer_format_says_to_upgrade(saved):
    saved.write_bytes(saved.read_bytes().replace(b"format 2\n", b"format 3\n", 1))
    with pytest.raises(bw.InputError, match="format version 3; upgrade"):
        bw.Agent.load(saved)


@pytest.mark.parametrize(
    "policy",
    [
        "planted:Policy",
        {"kind": "planted.Policy"},
        {"kind": "doubling", "base": "planted:Policy"},
        {"kind": "doubling", "base": {"kind": "planted:Policy"}},
    ],
)
def test_loading_imports_nothing_that_the_file_names(saved, policy, monkeypatch):
    saved.with_name("planted.py").write_text("Policy = None")
    monkeypatch.syspath_prepend(saved.parent)
    rewrite(saved, lambda header: header.update(policy=policy))
    with pytest.raises(bw.InputError, match="not built in; pass the policy"):
        bw.Agent.load(saved)
    assert "planted" not in sys.modules


def test_an_own_policy_is_passed_again_and_must_match(tmp_path):
    path, policy = tmp_path / "agent", bw.policies.Budget(base=Keyed(), max_labels=3)
    agent = bw.Agent(policy, TWO_ARMS, horizon=50, cost=1, engine="xla")
    agent.act()
    agent.save(path)
    with pytest.raises(bw.InputError, match=r"Keyed', which is not built in"):
        bw.Agent.load(path)
    with pytest.raises(bw.InputError, match=r"policy.base.rate = 0.5, not 0.25"):
        bw.Agent.load(path, policy=bw.policies.Budget(base=Keyed(rate=0.25), max_labels=3))
    with pytest.raises(bw.InputError, match=r"policy.kind = 'budget', not 'Keyed'"):
        bw.Agent.load(path, policy=Keyed())
    loaded = bw.Agent.load(path, policy=policy)
    assert [loaded.act() for _ in range(30)] == [agent.act() for _ in range(30)]
    assert loaded.state.base[1] == 31


def test_the_planners_batch_policy_need_not_be_passed_again(tmp_path):
    agent = bw.Agent(Batch(each=2), TWO_ARMS, horizon=10, cost=1)
    agent.save(tmp_path / "agent")
    agent, paid = bw.Agent.load(tmp_path / "agent"), []
    while (decision := agent.act()).pay:
        paid.append(decision.action)
        agent.learn(decision.action)
    assert (sorted(paid), decision.action) == ([0, 0, 1, 1], 1)


@pytest.mark.parametrize("kind", bw.policies.KINDS)
def test_no_built_in_mode_is_taken_for_an_import_path(kind):
    hints = typing.get_type_hints(bw.policies.KINDS[kind]).values()
    members = (member for hint in hints for member in alternatives(hint))
    modes = [m for h in members if typing.get_origin(h) is Literal for m in typing.get_args(h)]
    description = {"kind": kind} | dict(enumerate(modes))
    assert saved_policy(description, None) == description


def test_a_state_of_another_layout_is_refused(saved):
    rewrite(saved, lambda header: None)  # as a bare list, which loses the fields' names
    with pytest.raises(bw.InputError, match="state does not fit the policy"):
        bw.Agent.load(saved)


def test_saving_replaces_only_a_saved_agent_unless_asked(saved):
    agent, notes = bw.Agent.load(saved), saved.with_name("notes.txt")
    agent.learn(1)
    agent.save(saved)
    assert bw.Agent.load(saved).labels == 1
    notes.write_text("keep me")
    with pytest.raises(bw.InputError, match="overwrite=True"):
        agent.save(notes)
    assert notes.read_text() == "keep me"
    agent.save(notes, overwrite=True)
    assert bw.Agent.load(notes).labels == 1


def test_a_full_disk_leaves_the_last_save_whole(saved, monkeypatch):
    agent, before = bw.Agent.load(saved), saved.read_bytes()
    agent.learn(1)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space left"):
        agent.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
