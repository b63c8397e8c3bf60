"""Made-up embeddings of length 1, from an array or a file to a sweep and an agent."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bwcro_jax as bw
from bwcro_jax.envs import Classification

KINDS = np.array(["fine", "rude"] * 100)
# As a model's do, they share a direction that says nothing of the class.
VECTORS = np.random.default_rng(0).normal(2, size=(200, 24)).astype(np.float32)
VECTORS[KINDS == "rude", :6] += 3
VECTORS /= np.linalg.norm(VECTORS, axis=1, keepdims=True)
OPTIONS = {"components": 6, "reveals": "class"}


@pytest.fixture(scope="module")
def job():
    return Classification(features=VECTORS, labels=KINDS, **OPTIONS).load()


def test_every_form_gives_the_same_rows(job, tmp_path):
    fixed = pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 24)
    pq.write_table(pa.table({"vector": fixed, "kind": KINDS}), tmp_path / "posts.parquet")
    for given in (
        {"path": str(tmp_path / "posts.parquet")},
        {"table": {"vector": VECTORS, "kind": KINDS}},
        {"features": jnp.asarray(VECTORS), "labels": KINDS},
        {"features": pd.Series(list(VECTORS)), "labels": KINDS},
    ):
        np.testing.assert_array_equal(Classification(**given, **OPTIONS).load().rows, job.rows)


def test_a_dict_of_columns_holds_new_vectors_as_an_array():
    columns = {"vector": VECTORS, "hour": np.arange(200) % 24}
    env = Classification(features=columns, labels=KINDS).load()
    np.testing.assert_array_equal(env.encoder.encode(columns), env.rows)


def test_one_vector_needs_no_frame(job):
    for row in (VECTORS[3], VECTORS[3:4], jnp.asarray(VECTORS[3]), VECTORS[3].tolist()):
        np.testing.assert_allclose(job.encoder.encode_plain_row(row), job.rows[3], atol=1e-6)
    for rows in (VECTORS[:24], VECTORS[3, :23], VECTORS[3, 0], np.ma.masked_less(VECTORS[:1], 1)):
        assert job.encoder.encode_plain_row(rows) is None


def test_a_sweep_learns_from_a_column_of_lists(bwcro, tmp_path):
    posts = pd.DataFrame({"vector": VECTORS.tolist(), "kind": KINDS})
    posts.to_json(tmp_path / "posts.jsonl", orient="records", lines=True)
    (tmp_path / "posts.toml").write_text(
        """
        trials = 2
        horizon = 200
        cost = 0.1
        env = { kind = "classification", path = "posts.jsonl", label = "kind", components = 6 }
        policies = { linucb = { kind = "linucb" } }
        """
    )
    status, _, errors = bwcro("sweep", tmp_path / "posts.toml", "--out", tmp_path / "out")
    assert status == 0, errors
    assert bw.load(tmp_path / "out").action_regret.max() < 20


def test_an_agent_takes_one_vector_at_a_time(job):
    agent = bw.Agent("linucb", job, horizon=100, cost=0.1)
    agent.teach(VECTORS[:100], true_class=KINDS[:100])
    for vector, kind in zip(VECTORS[100:120], KINDS[100:], strict=False):
        assert agent.act(vector).answer == kind
        agent.learn(true_class=kind)
