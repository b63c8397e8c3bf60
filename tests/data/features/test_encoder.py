"""New raw rows, through the encoder that was fitted to a table."""

import io
import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import bwcro_jax as bw
from bwcro_jax.data.features import kinds
from bwcro_jax.data.features.encoder import Encoder
from bwcro_jax.data.tables.columns import ParsedColumn
from bwcro_jax.envs import Classification
from bwcro_jax.errors import InputError

RNG = np.random.default_rng(0)
WORDS = np.array(
    [["lovely", "thanks", "wonderful", "谢谢你"], ["awful", "idiot", "terrible", "💩"]]
)
KINDS = np.arange(60) % 2
FRAME = pd.DataFrame(
    {
        "Age": np.where(RNG.random(60) < 0.2, np.nan, RNG.exponential(30, 60)),
        "fare": RNG.normal(size=60),
        "member": RNG.random(60) < 0.5,
        "city": RNG.choice(["Bern", "New York", None], 60),
        "post": [" ".join(RNG.choice(WORDS[kind], 3)) for kind in KINDS],
        "kind": KINDS,
    }
)


@pytest.fixture(scope="module")
def env():
    return Classification(table=FRAME, text=["post"]).load()


def test_the_tables_own_rows_come_out_exactly_in_every_form(env):
    records = FRAME.drop(columns="kind").to_dict("records")
    shuffled = FRAME.iloc[:, ::-1].rename(columns=str.upper).assign(spare=1)
    for rows in (FRAME, shuffled, records, FRAME.to_dict("list"), FRAME.to_numpy()[:, :-1]):
        np.testing.assert_array_equal(env.encoder.encode(rows), env.rows)
    for at in range(8):
        for row in (records[at], FRAME.iloc[at], list(records[at].values())):
            np.testing.assert_array_equal(env.encoder.encode(row), env.rows[at : at + 1])


def test_a_file_and_its_frame_encode_alike(tmp_path):
    content = "size;zip;ok;note;y\n1,5;007;TRUE;NA;a\n2,5;12;FALSE;b;b\n4;12;TRUE;c;a\n"
    (tmp_path / "t.csv").write_text(content)
    env = Classification(path=str(tmp_path / "t.csv"), decimal=",", categorical=["zip"]).load()
    for options in ({"decimal": ","}, {"dtype": str, "na_filter": False}):
        frame = pd.read_csv(io.StringIO(content), sep=";", **options)
        np.testing.assert_array_equal(env.encoder.encode(frame), env.rows)


def test_what_is_unseen_or_missing_counts_as_the_average():
    table = {"x": [-3, 3, -3, 3], "c": list("ppqq"), "y": [0, 1, 0, 1]}
    encoder = Classification(table=table).load().encoder
    for row in ({"x": None, "c": "new"}, {"x": "?", "c": None}, {"c": "new"}, {"x": 0}):
        assert encoder.encode(row).tolist() == [[1, 0, 0]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"Age": 3, "fair": 1}, "did you mean 'fare'"),
        ({"fare": "cheap"}, "row 0, column 'fare': 'cheap' is not a finite"),
        ({"fare": np.inf}, "not a finite"),
        ({"kind": 1}, "none of the table's features"),
        ([1, 2], "5 features in order, but has 2"),
        ("lovely", "give a dict"),
        (FRAME.iloc[:0], "no rows"),
    ],
)
def test_refusals(env, row, message):
    with pytest.raises(InputError, match=message):
        env.encoder.encode(row)


def test_an_encoder_survives_json_and_plain_arrays(env, tmp_path):
    data, arrays = env.encoder.to_parts()
    np.savez(tmp_path / "arrays.npz", **arrays)
    data = json.loads(json.dumps(data, allow_nan=False))
    with np.load(tmp_path / "arrays.npz", allow_pickle=False) as saved:
        np.testing.assert_array_equal(Encoder.from_parts(data, saved).encode(FRAME), env.rows)
    with pytest.raises(InputError, match="incomplete"):
        Encoder.from_parts(data, {})


def test_text_alone_is_repeatable_and_places_new_words_by_their_ngrams():
    one, other = (
        Classification(features=FRAME[["post"]], labels=KINDS, text="post").load() for _ in range(2)
    )
    np.testing.assert_array_equal(one.rows, other.rows)
    assert jax.tree.structure(one) == jax.tree.structure(other)
    np.testing.assert_array_equal(one.encoder.encode(FRAME.post[3])[0], one.rows[3])
    new = one.encoder.encode(["Wonderfull!", "what IDIOTS", "💩"])
    assert KINDS[np.argmax(new @ one.rows.T, axis=1)].tolist() == [0, 1, 1]


def made_up_posts(rows, letters):
    random = np.random.default_rng(1)
    words = ["".join(random.choice(list(letters), size)) for size in random.integers(1, 8, 150)]
    gaps = [" ", "\t", " \n", "\u3000"]
    return [gaps[row % 4].join(random.choice(words, row % 7)) for row in range(rows)]


@pytest.mark.parametrize(
    ("rows", "letters", "sizes", "fitted"),
    [
        (100, "abcDÉİß💩\0", (3, 5), 100),  # fewer rows than n-grams
        (600, "abC", (3, 5), 600),  # and more
        (100, "这家很好吃又便宜", (1, 3), 100),
        (200, "abcd", (3, 5), 80),
    ],
)
def test_text_has_the_features_of_scikit_learn(monkeypatch, rows, letters, sizes, fitted):
    """Stored sweeps were encoded by this pipeline, and resume with today's features."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

    monkeypatch.setattr(kinds, "_MAX_NGRAMS", 200)
    monkeypatch.setattr(kinds, "_MAX_FITTED_ROWS", fitted)
    posts = np.array(made_up_posts(rows, letters), object)
    text, scores = kinds.Text.fit(ParsedColumn("post", posts), width=20, variance=1)
    sample = posts[np.random.RandomState(0).permutation(rows)[:fitted]] if fitted < rows else posts
    tfidf = TfidfVectorizer(analyzer="char_wb", ngram_range=sizes, sublinear_tf=True)
    counter = CountVectorizer(analyzer="char_wb", ngram_range=sizes, min_df=2, max_features=200)
    assert text.ngrams == tuple(counter.fit(sample).get_feature_names_out())
    svd = TruncatedSVD(20, random_state=0)
    known = svd.fit_transform(tfidf.set_params(vocabulary=text.ngrams).fit_transform(sample))
    wanted = (svd.transform(tfidf.transform(posts)) - known.mean(0)) / np.sqrt(known.var(0).sum())
    np.testing.assert_allclose(scores, wanted, atol=1e-6)
    np.testing.assert_array_equal(text.transform(posts), scores)


def test_text_of_low_rank_gets_no_features_of_noise():
    posts = np.array(["red apple", "green pear", "ripe red plum"] * 40, object)
    text, scores = kinds.Text.fit(ParsedColumn("post", posts), width=100, variance=1)
    assert text.width == 3 and scores.var(axis=0).sum() == pytest.approx(1)


def test_a_constant_column_does_not_change_the_weight_of_text(env):
    padded = Classification(table=FRAME.assign(same=1), label="kind", text=["post"]).load()
    np.testing.assert_allclose(padded.rows @ padded.rows.T, env.rows @ env.rows.T, atol=1e-5)


def test_text_that_cannot_be_used():
    with pytest.raises(InputError, match="share no words"):
        Classification(table={"t": ["aa", "bb", ""], "y": [0, 1, 0]}, text=["t"]).load()
    constant = Classification(table={"t": ["the same"] * 3, "y": [0, 1, 0]}, text=["t"]).load()
    assert constant.rows.tolist() == [[1]] * 3
    with pytest.raises(InputError, match=r'text = \["t"\]'):
        Classification(table={"t": [f"post {i}" for i in range(60)], "y": KINDS}).load()


VECTORS = RNG.normal(size=(60, 5)).astype(np.float32) * [1, 5, 0, 1, 1]
EMBEDDED = pd.DataFrame({"emb": list(VECTORS), "fare": FRAME.fare, "kind": KINDS})
REVIEWS = {"post": ["这家很好吃", "好吃又便宜", "菜太难吃了", "难吃又贵"], "kind": [1, 1, 0, 0]}


def test_a_column_of_vectors_is_as_many_columns_of_numbers(tmp_path):
    spread = Classification(features=np.column_stack([VECTORS, FRAME.fare]), labels=KINDS).load()
    lists = EMBEDDED.assign(emb=VECTORS.tolist())
    lists.to_parquet(tmp_path / "t.parquet")
    lists.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    paths = [{"path": str(path)} for path in tmp_path.iterdir()]
    for given in ({"table": EMBEDDED}, {"table": lists}, *paths):
        env = Classification(**given).load()
        np.testing.assert_allclose(env.rows, spread.rows, atol=1e-5)
        assert env.report()["vectors"] == ["emb"]


def test_a_frames_fingerprint_covers_every_entry_of_a_vector():
    def digest(middle):
        vectors = np.arange(2200.0).reshape(2, -1)
        vectors[0, 500] = middle
        return Classification(table={"v": list(vectors), "y": [0, 1]}).load().report()["sha256"]

    assert digest(1) == digest(1) != digest(2)


def test_new_vectors_come_in_every_form():
    env = Classification(table=EMBEDDED).load()
    records = EMBEDDED.to_dict("records")
    for rows in (EMBEDDED, records, {"EMB": VECTORS.tolist(), "fare": FRAME.fare}):
        np.testing.assert_array_equal(env.encoder.encode(rows), env.rows)
    for encode in (env.encoder.encode, env.encoder.encode_plain_row):
        for row in (records[3], EMBEDDED.iloc[3], EMBEDDED.iloc[[3]]):
            np.testing.assert_allclose(encode(row).ravel(), env.rows[3], atol=1e-6)
    alone = Classification(table=EMBEDDED[["emb", "kind"]]).load()
    for rows in (VECTORS, VECTORS.tolist(), EMBEDDED.emb):
        np.testing.assert_array_equal(alone.encoder.encode(rows), alone.rows)
    for encode in (alone.encoder.encode, alone.encoder.encode_plain_row):
        np.testing.assert_allclose(encode(VECTORS[3]).ravel(), alone.rows[3], atol=1e-6)
    assert alone.encoder.encode([{"emb": None}, {"emb": []}]).tolist() == [[1, 0, 0, 0, 0]] * 2


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([1, 2], "lists 2 numbers, and should list 5"),
        ([1, 2, None, 4, 5], "is not a list of finite"),
        ([1, 2, "n/a", 4, 5], "is not a list of finite"),
    ],
)
def test_a_faulty_vector_is_named(cell, message):
    table = EMBEDDED.assign(emb=[cell, *VECTORS[1:]])
    with pytest.raises(InputError, match=f"row 0, column 'emb' {message}"):
        Classification(table=table).load()
    encoder = Classification(table=EMBEDDED).load().encoder
    assert encoder.encode_plain_row({"emb": cell, "fare": 1}) is None
    with pytest.raises(InputError, match=message):
        encoder.encode({"emb": cell, "fare": 1})


def test_chinese_is_cut_into_ngrams_as_short_as_its_words():
    env = Classification(table=REVIEWS, text="post").load()
    new = env.encoder.encode(["真的好吃", "有点难吃"])
    assert env.labels[np.argmax(new @ env.rows.T, axis=1)].tolist() == [1, 0]
    assert list(env.report()["sha256"]) == ["table", "column 'post'"]


def test_a_saved_agent_takes_raw_vectors_and_chinese(tmp_path):
    table = pd.DataFrame(REVIEWS).assign(emb=list(VECTORS[:4]))
    env = Classification(table=table, label="kind", text="post").load()
    agent = bw.Agent("linucb", env, horizon=10, cost=0.1)
    agent.teach(table, true_class=table.kind)
    agent.save(tmp_path / "agent")
    agent = bw.Agent.load(tmp_path / "agent")
    actions = []
    for row in table.to_dict("records"):
        actions.append(agent.act(row).action)
        agent.learn(true_class=row["kind"])
    assert actions == REVIEWS["kind"]


def test_what_an_earlier_release_fitted_and_fingerprinted_is_unchanged():
    """Version 0.1.0 gave this file's encoder, rows and digest, for its table and options."""
    saved = json.loads(
        Path(__file__).parents[1].joinpath("released_encoder.json").read_text("utf-8")
    )
    table = pd.DataFrame(saved["table"]).astype(
        {"city": pd.CategoricalDtype(["Rome", "Bern", "Oslo"])}
    )
    arrays = {name: np.array(values, dtype) for name, (dtype, values) in saved["arrays"].items()}
    encoder = Encoder.from_parts(saved["encoder"], arrays)
    np.testing.assert_allclose(encoder.encode(table), saved["rows"], atol=1e-6)
    assert (
        Classification(table=table, **saved["options"]).load().report()["sha256"].items()
        >= saved["sha256"].items()
    )


def test_tweets_give_features_as_good_as_word_tfidf(shared):
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import normalize

    tweets = pd.read_csv(shared / "data/davidson/labeled_data.csv.gz").sample(4000, random_state=0)
    env = Classification(table=tweets[["tweet", "class"]], text=["tweet"]).load()
    words = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(tweets.tweet)
    usual = normalize(TruncatedSVD(100, random_state=0).fit_transform(words))

    def accuracy(rows):
        model = LogisticRegression(C=10, max_iter=500).fit(rows[:1000], env.labels[:1000])
        return model.score(rows[1000:], env.labels[1000:])

    assert accuracy(env.rows) > accuracy(usual) > np.mean(env.labels == 1)


TABLE = pd.DataFrame(
    {
        "price": [1.5, -20.0, 300.0, 0.0] * 3,
        "site": ["shop", "home", "old shop", ""] * 3,
        "age": [30, np.nan, 41, 18] * 3,
        "text": ["win cash now", "lunch at noon", "win a prize now", "see you at lunch"] * 3,
        "constant": 7,
        "new": [True, False, False] * 4,
        "zip": [101, 102, 103] * 4,
        "kind": ["a", "b"] * 6,
    }
)
ENCODER = Classification(table=TABLE, text="text", categorical=["zip"]).load().encoder
ROW = TABLE.to_dict("records")[0]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"price": -3, "age": np.float32(2.5), "constant": 1e9, "new": False, "zip": "102"},
        {"price": True, "site": " Old  shop. ", "text": " cafe\u0301 lunch ", "id": [1]},
        {"site": "unseen", "text": "nan", "new": "TRUE"},
        {"site": "", "text": ""},
    ],
)
def test_a_plain_row_is_encoded_as_in_a_frame(changes):
    expected = ENCODER.encode([ROW | changes])[0]
    np.testing.assert_allclose(ENCODER.encode_plain_row(ROW | changes), expected, atol=1e-7)


@pytest.mark.parametrize(
    "cell", [None, np.nan, np.inf, 10**400, "3", [1.0]], ids=lambda x: repr(x)[:9]
)
def test_a_row_with_a_cell_that_needs_parsing_is_not_plain(cell):
    assert ENCODER.encode_plain_row(ROW | {"age": cell}) is None


def test_a_plain_row_comes_in_every_form():
    row = TABLE.drop(columns="kind").iloc[[2]]
    for form in (row, row.iloc[:, ::-1], row.iloc[0], row.to_numpy()[0], row.iloc[0].tolist()):
        np.testing.assert_allclose(
            ENCODER.encode_plain_row(form), ENCODER.encode(row)[0], atol=1e-7
        )
    assert ENCODER.encode_plain_row(TABLE[:2]) is ENCODER.encode_plain_row("text alone") is None
