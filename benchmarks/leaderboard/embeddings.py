"""Moderation on sentence embeddings, beside `text`. The model needs the `benchmarks` extra."""

import hashlib
import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.leaderboard.moderation import Cell, measure_cells
from benchmarks.leaderboard.page import NONE, Estimate, Section, paragraphs, table
from bwcro_jax.atomic import write_atomically
from bwcro_jax.envs.classification import Classification

_MODEL, _MAX_TOKENS, _BATCH = "Xenova/all-MiniLM-L6-v2", 256, 32
_HORIZON, _TRIALS = 10_000, 16
# What the tweets are read from, and `components`. The first is what the others are compared with.
_FEATURES = [("text", None), ("text", 384), ("embeddings", 100), ("embeddings", None)]


def embed(texts: Sequence[str]) -> np.ndarray:
    """`[texts, 384]`: the mean of the tokens' vectors at length 1, as the model card says."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json")).compile()
    model = InferenceSession(hf_hub_download(_MODEL, "onnx/model.onnx"))
    encoded = tokenizer.encode_batch(texts, padding=None, truncation=Truncation(_MAX_TOKENS))
    lengths = np.array([len(one.ids) for one in encoded])
    means = np.empty((len(texts), 384), np.float32)
    # The texts of a batch are equally long, so that none is padded.
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        for batch in np.split(rows, range(_BATCH, len(rows), _BATCH)):
            ids = np.array([encoded[row].ids for row in batch], np.int64)
            mask = np.ones_like(ids)
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}
            means[batch] = model.run(["last_hidden_state"], inputs)[0].mean(axis=1)
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def cached_embeddings(texts: Sequence[str]) -> np.ndarray:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bwcro_jax")
    digest = hashlib.sha256(ascii([_MODEL, *texts]).encode()).hexdigest()[:16]
    if not (file := folder / f"embeddings-{digest}.npy").exists():
        np.save(content := io.BytesIO(), embed(texts))
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(file, content.getvalue())
    return np.load(file)


def board(measured: dict[str, list[Cell]]) -> str:
    """A row for each cost and kind of features, with the paired difference from the first kind."""
    rows = []
    for cells in zip(*measured.values(), strict=True):
        for name, cell in zip(measured, cells, strict=True):
            row = [f"{cell.cost:g}", name]
            for own, first in ((cell.voi, cells[0].voi), (cell.margin, cells[0].margin)):
                excess = NONE if own is first else str(Estimate.of(own.regret - first.regret))
                row += [str(Estimate.of(own.regret)), f"{float(own.labels.mean()):,.0f}", excess]
            rows.append([*row, f"{cell.threshold:g}"])
    beside = ["labels", "minus `text`"]
    header = ["c", "features", "logistic_voi", *beside, "margin", *beside, "threshold"]
    return table(header, rows, text_columns=2)


def sentence_embeddings(davidson: Path, horizon: int = _HORIZON, trials: int = _TRIALS) -> Section:
    tweets = pd.read_csv(davidson, keep_default_na=False)
    texts = tweets.tweet.to_numpy(object)
    columns = {"text": texts, "embeddings": cached_embeddings(list(texts))}
    measured = {}
    for source, components in _FEATURES:
        env = Classification(
            table={source: columns[source], "class": tweets["class"]},
            text=[source] if source == "text" else [],
            components=components,
            reveals="class",
            order="shuffle",
        ).load()
        name = "`text`" if source == "text" else source
        name += f", `components = {components}`" if components else ""
        measured[name] = measure_cells(env, horizon, trials)
    return Section(paragraphs("## Moderation: sentence embeddings", _METHOD, board(measured)))


_METHOD = (
    "The Davidson tweets, read by [`text`](data.md#text) or given as the 384 numbers of "
    "`sentence-transformers/all-MiniLM-L6-v2`: the mean "
    "of a tweet's token vectors, scaled to length 1. The model is not fine-tuned, and the tweets "
    'are not cleaned. `reveals = "class"`, `order = "shuffle"`, '
    f"T = {_HORIZON:,}, {_TRIALS} trials. A trial meets the same tweets in the same order with "
    "every kind of features, so the differences from `text` at its default of 100 features are "
    "paired. In each row `margin` has the best of the thresholds above. This section needs the "
    "`benchmarks` extra. Its first run downloads the model's ONNX export, "
    f"`{_MODEL}`, and keeps the embeddings in `~/.cache/bwcro_jax`."
)
