"""Items as users have them: frames of contexts, and raw rows of a table."""

import json

import numpy as np
import pandas as pd
import pytest

import bwcro_jax as bw
from tests.agent.probes import Witness, all_of, refused

POSTS = pd.DataFrame(
    {
        "text": ["win cash now", "lunch at noon", "win a prize now", "see you at lunch"] * 5,
        "links": [3.0, 0.0, np.nan, 1.0] * 5,
        "site": ["shop", "home", "shop", "work"] * 5,
        "kind": ["spam", "fine", "scam", "fine"] * 5,
    },
    index=[f"post {number}" for number in range(20)],
)
PAYOFFS = [[1, 0, 0, 0.5], [-4, 1, 0, 0.5], [-1, 0, 1, 0.5]]  # fine, scam, spam; the last defers
TABLE = {"table": POSTS, "label": "kind", "text": "text", "components": 3, "order": "file"}
ENV = bw.envs.Classification(**TABLE, reveals="class", payoffs=PAYOFFS).load()
OPTIONS = {"horizon": 20, "cost": 1, "labels": {"delay": 3, "flip": 0.2}}
FRAME = pd.DataFrame({"price": [0.5, 0.25, -1.0], "new": [True, False, True]})


def moderator():
    return bw.Agent(Witness(), ENV, **OPTIONS)


def seen(agent, item):
    agent.act(item)
    return agent.state["contexts"]


def test_raw_rows_and_named_classes_repeat_a_trace_across_a_load(tmp_path):
    steps, agent = bw.trace(Witness(), ENV, **OPTIONS), moderator()
    classes, answers = ["fine", "scam", "spam"], ["fine", "scam", "spam", "answer 3"]
    for t, row in enumerate(POSTS.drop(columns="kind").to_dict("records"), 1):
        decision = agent.act(row)
        assert decision.answer == answers[steps.action.values[t - 1]]
        for ticket in steps.t.values[steps.arrives.values == t]:
            agent.learn(true_class=classes[int(steps.reported.values[ticket - 1])], ticket=ticket)
        if t == 10:
            agent.save(tmp_path / "agent")
            agent = bw.Agent.load(tmp_path / "agent", Witness())
    assert agent.labels > 5
    assert agent.state["hash"] == steps["state.hash"].values[-1]


def test_a_row_is_the_same_in_every_form():
    agent, expected = moderator(), np.kron(ENV.codes, ENV.rows[2])
    row = {"site": "shop", "text": "win a prize now", "links": None}
    forms = [row, POSTS.iloc[2], POSTS.iloc[[2], ::-1], [row], expected, pd.DataFrame(expected)]
    for form in forms:
        np.testing.assert_allclose(seen(agent, form), expected, atol=1e-6)
    unseen, other = (seen(agent, row | {"site": site}) for site in ("blog", "forum"))
    assert np.array_equal(unseen, other) and not np.allclose(unseen, expected)


@pytest.mark.parametrize(("policy", "reveals"), [("linucb", "reward"), ("margin", "class")])
def test_taught_a_table_of_text_it_answers_new_text_after_a_load(policy, reveals, tmp_path):
    env = bw.envs.Classification(**TABLE, drop=["links", "site"], reveals=reveals)
    agent = bw.Agent(policy, env, horizon=30, cost=1, labels={"delay": 3})
    agent.teach(POSTS.text, true_class=POSTS.kind)
    agent.save(tmp_path / "agent")
    agent = bw.Agent.load(tmp_path / "agent")
    assert agent.act("lunch at noon, see you").answer == "fine"
    assert agent.act_batch(["win cash now", "at lunch"]).answer.tolist() == ["spam", "fine"]


def test_a_batch_keeps_the_index_of_its_frame():
    single, batched = moderator(), moderator()
    answers = [single.act(row).answer for _, row in POSTS.iterrows()]
    assert batched.act_batch(POSTS[:0]).empty
    batch = batched.act_batch(POSTS)
    assert batch.answer.to_dict() == dict(zip(POSTS.index, answers, strict=True))
    assert list(batched.tickets) == list(single.tickets) == batch.ticket.dropna().tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent: agent.act(), "should be a row of the table"),
        (lambda agent: agent.act(POSTS[:4]), "these are 4: use `act_batch`"),
        (lambda agent: agent.act({"txet": "hi", "links": 1, "site": "a"}), "did you mean 'text'"),
        (
            lambda agent: agent.act_batch(POSTS[:3].assign(links=[1, 2, "x"])),
            "row 2, column 'links'",
        ),
        (lambda agent: agent.learn(1, 1), "give it as `true_class`"),
        (lambda agent: agent.learn(1, 1, true_class="spam"), "not both"),
        (lambda agent: agent.learn(true_class="spamm", ticket=1), "did you mean 'spam'"),
        (lambda agent: agent.learn(true_class=0, ticket=1), "unknown class '0'"),
    ],
)
def test_refusals(call, message):
    agent = bw.Agent(Witness(chance=1), ENV, **OPTIONS)
    agent.act(POSTS.iloc[0])
    refused(agent, lambda: call(agent), message)


def test_classes_that_are_numbers_are_found_by_name_not_position():
    table = {"x": [1.0, 2.0, 3.0], "stars": [1, 2, 3]}
    env = bw.envs.Classification(table=table, label="stars")
    agent = bw.Agent(Witness(chance=1), env, horizon=9, cost=1)
    for given in (2, 2.0, "2", np.int8(2)):
        answer = agent.act({"x": 1.5}).answer
        agent.learn(true_class=given)
        assert agent.state["last"].reward == (answer == 2)
    refused(agent, lambda: agent.teach([{"x": 1}], action=[2], reward=[1]), "position or its name")
    agent.teach([{"x": 1}], action=["2"], reward=[1])
    assert agent.state["last"].action == 1


def answers_of(env):
    """An agent that plays at random, and the answer that it gave for each arm."""
    agent = bw.Agent(Witness(), env, horizon=12, cost=1, labels={"delay": 1})
    batch = agent.act_batch([{"x": 1.0}] * 12)
    return agent, batch.drop_duplicates("action").sort_values("action").answer


@pytest.mark.parametrize(
    "classes",
    [
        [0, 1],
        [-1, 10],
        [0.5, 1.5],
        [False, True],
        ["0", "1"],
        ["01", "02"],
        pd.Categorical([3, 4]),
        np.array([np.int8(3), np.int8(4)], object),
    ],
    ids=str,
)
def test_an_answer_equals_the_class_that_was_given(classes, tmp_path):
    env = bw.envs.Classification(table={"x": [1.0, 2.0], "y": classes}, label="y")
    agent, answers = answers_of(env)
    assert answers.tolist() == list(classes)
    assert answers.dtype.kind == pd.Series(list(classes)).dtype.kind

    agent = bw.Agent(Witness(chance=1), env, horizon=12, cost=1, labels={"delay": 1})
    agent.save(tmp_path / "agent")
    agent = bw.Agent.load(tmp_path / "agent", Witness(chance=1))
    decision = agent.act({"x": 1.0})
    assert json.loads(json.dumps(decision.to_dict()))["answer"] == classes[decision.action]
    agent.learn(true_class=decision.answer, ticket=decision.ticket)
    assert agent.state["last"].reward == 1


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("t.csv", [0, 1]),
        ("t.csv", [False, True]),
        ("t.csv", ["no", "yes"]),
        ("t.parquet", [0, 1]),
        ("t.parquet", [False, True]),
        ("t.parquet", ["0", "1"]),
    ],
)
def test_a_files_classes_keep_the_type_that_pandas_reads(name, classes, tmp_path):
    write = pd.DataFrame.to_csv if name == "t.csv" else pd.DataFrame.to_parquet
    write(pd.DataFrame({"x": [1.0, 2.0], "y": classes}), tmp_path / name, index=False)
    _, answers = answers_of(bw.envs.Classification(path=str(tmp_path / name), label="y"))
    assert list(map(repr, answers.tolist())) == list(map(repr, classes))


def test_a_logs_actions_keep_their_type_and_can_be_taught():
    log = pd.DataFrame({"x": [1.0, 2.0] * 3, "action": [10, 20] * 3, "reward": [0, 1] * 3})
    agent, answers = answers_of(bw.envs.Replay(table=log))
    assert answers.tolist() == [10, 20]
    agent.teach([{"x": 1.0}], action=[20], reward=[1])
    assert agent.state["last"].action == 1


def test_a_row_without_its_text_is_not_answered():
    env = bw.envs.Classification(**TABLE, drop=["links", "site"], reveals="class", payoffs=PAYOFFS)
    agent, gappy = bw.Agent(Witness(), env, **OPTIONS), POSTS[:3].assign(text=["a", np.nan, "b"])
    for row in ({"text": None}, {"text": np.nan}, {"text": pd.NA}, gappy.iloc[1], [None]):
        refused(agent, lambda row=row: agent.act(row), "row 0 has no value for 'text'")
    for rows in (gappy, gappy.text, ["a", None]):
        refused(agent, lambda rows=rows: agent.act_batch(rows), "row 1 has no value for 'text'")
    agent.act({"text": ""})
    agent.teach(gappy, true_class=gappy.kind)
    assert (agent.steps, agent.taught) == (1, 3)

    agent, row = moderator(), {"text": None, "links": None, "site": None}
    refused(agent, lambda: agent.act(row), "no value for 'text' or any other feature")
    partly = row | {"links": 1}
    np.testing.assert_allclose(seen(agent, partly), seen(agent, partly | {"text": ""}), atol=1e-6)


def test_a_log_brings_its_encoder_too():
    log = pd.DataFrame({"age": [20, 50, 30, 60] * 3, "action": list("abcb" * 3), "reward": 0.5})
    env = bw.envs.Replay(table=log).load()
    agent = bw.Agent(Witness(chance=0), env, horizon=9, cost=1)
    np.testing.assert_allclose(seen(agent, {"age": 50}), np.kron(env.codes, env.rows[1]), atol=1e-6)
    decision = agent.act({"age": None})
    assert decision.answer == "abc"[decision.action]


def test_a_frame_of_contexts_is_read_by_column_name(tmp_path):
    agent = bw.Agent(Witness(chance=0), bw.Problem(arms=3, dim=2), horizon=9, cost=1)
    expected = [[0.5, 1], [0.25, 0], [-1, 1]]
    refused(agent, lambda: agent.act(FRAME[["new", "price"]][:2]), r"not of shape \(2, 2\)")
    assert seen(agent, FRAME).tolist() == expected
    agent.save(tmp_path / "agent")
    agent = bw.Agent.load(tmp_path / "agent", Witness(chance=0))
    for form in (FRAME[["new", "price"]], FRAME.assign(id="x"), FRAME.convert_dtypes()):
        assert seen(agent, form).tolist() == expected
    refused(agent, lambda: agent.act(FRAME.rename(columns={"new": "news"})), "'new'")
    refused(agent, lambda: agent.act(FRAME.assign(new="yes")), "column 'new' of contexts")
    refused(agent, lambda: agent.act(FRAME.assign(new=[1, None, 0])), r"contexts\[1, 1\] = nan")
    assert all_of(agent)[0][0] == 4
