"""A saved agent: its header and its arrays, in the package's checksummed archive."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from bwcro_jax.archive import Archive, Json
from bwcro_jax.core.component import Tree
from bwcro_jax.engine.batching import as_words, with_keys
from bwcro_jax.errors import InputError

_ARCHIVE = Archive("agent", version=2, lasting=True)


class Contents(NamedTuple):
    """The `leaves` of the tree that the header's "layout" lists, and other arrays by name."""

    header: Json
    leaves: list[np.ndarray]
    named: dict[str, np.ndarray]


def _layout(arrays: object) -> list[str]:
    """Each array's place, type and shape, which is what gives its bytes a meaning."""
    return [
        f"{jax.tree_util.keystr(path, simple=True, separator='.')}: {leaf.dtype}{list(leaf.shape)}"
        for path, leaf in jax.tree.leaves_with_path(arrays)
    ]


def holds_something_else(path: Path) -> bool:
    """Whether writing here would destroy a file that is not a saved agent."""
    if not path.is_file():
        return path.exists()
    return path.stat().st_size > 0 and not _ARCHIVE.begins(path)


def write(path: Path, header: Json, tree: object, named: Mapping[str, np.ndarray]) -> None:
    arrays = [*map(np.asarray, jax.tree.leaves(as_words(tree))), *named.values()]
    _ARCHIVE.write(path, header | {"layout": _layout(tree), "named": list(named)}, arrays)


def read(path: Path) -> Contents:
    try:
        header, arrays = _ARCHIVE.read(path)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    if isinstance(header, dict) and "named" not in header:
        header |= {"layout": list(map(_without_lane, header.get("layout", ()))), "named": []}
    if not isinstance(header, dict) or len([*header["layout"], *header["named"]]) != len(arrays):
        raise InputError("it is damaged: its header does not list its arrays")
    count = len(header["layout"])
    return Contents(header, arrays[:count], dict(zip(header["named"], arrays[count:], strict=True)))


def _without_lane(entry: str) -> str:
    """Format 1 gave the state's arrays, and a solved policy's numbers, a last axis of 1."""
    if entry.startswith("state"):
        return re.sub(r"(, )?1\]$", "]", entry)
    return re.sub(r"\.array(: \w+)\[1\]$", r"\1[]", entry)


def restore(like: Tree, layout: list[str], leaves: list[np.ndarray]) -> Tree:
    """The saved arrays in the tree of `like`, which must have the same layout."""
    expected = _layout(like)
    if layout != expected:
        saved, needed = (
            ", ".join(entry for entry in ours if entry not in theirs) or "nothing else"
            for ours, theirs in ((layout, expected), (expected, layout))
        )
        raise InputError(f"its state does not fit the policy: it holds {saved}, for {needed}")

    def typed(model: np.ndarray, leaf: np.ndarray) -> np.ndarray:
        # NumPy stores a type that it does not know, such as bfloat16, as raw bytes.
        known = leaf.view(model.dtype) if leaf.dtype.kind == "V" else leaf.astype(model.dtype)
        return known.reshape(model.shape)

    saved_tree = jax.tree.unflatten(jax.tree.structure(like), leaves)
    return with_keys(jax.tree.map(typed, as_words(like), saved_tree), like)
