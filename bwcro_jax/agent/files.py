"""A saved agent: its header and its arrays, in the package's checksummed archive."""

import io
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from bwcro_jax.archive import Archive, Json
from bwcro_jax.atomic import call_with_lock, write_atomically
from bwcro_jax.compiler.rewriting import as_words, with_keys
from bwcro_jax.core.component import Tree
from bwcro_jax.errors import InputError

_ARCHIVE = Archive("agent", version=2, compressed=True)

# For each file that an agent loaded or saved, the digests of its own states that may be there.
Versions = dict[Path, tuple[bytes | None, ...]]


class SavedAgent(NamedTuple):
    """The `leaves` of the tree that the header's "layout" lists, and other arrays by name."""

    header: Json
    leaves: list[np.ndarray]
    named: dict[str, np.ndarray]
    versions: Versions


def _layout(arrays: object) -> list[str]:
    """Each array's place, type and shape, which is what gives its bytes a meaning."""
    return [
        f"{jax.tree_util.keystr(path, simple=True, separator='.')}: {leaf.dtype}{list(leaf.shape)}"
        for path, leaf in jax.tree.leaves_with_path(arrays)
    ]


def packed(header: Json, tree: object, named: Mapping[str, np.ndarray]) -> bytes:
    arrays = [*map(np.asarray, jax.tree.leaves(as_words(tree))), *named.values()]
    return _ARCHIVE.pack(header | {"layout": _layout(tree), "named": list(named)}, arrays)


def _place(path: Path) -> Path:
    """The entry that a save replaces, which may be a link."""
    return path.parent.resolve() / path.name


def _saved_digest(path: Path) -> bytes | None:
    """None if there is no file, or an empty one. Anything but a saved agent is refused."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return None
    if not path.is_file() or not _ARCHIVE.has_magic(path):
        raise InputError(f"{path} is not a saved agent; pass overwrite=True to replace it")
    with path.open("rb") as file:
        return _ARCHIVE.digest(file)


def write(path: Path, content: bytes, versions: Versions, overwrite: bool) -> None:
    """Replace the file, unless it has changed since `versions` saw it, and add to them."""
    place, digest = _place(path), _ARCHIVE.digest(io.BytesIO(content))

    def update() -> None:
        found = None if overwrite else _saved_digest(path)
        if found not in (None, digest) and not any(found in own for own in versions.values()):
            if place in versions:
                raise InputError(
                    f"{path} has changed since this agent loaded or saved it. Load it again and "
                    "go on from there, save to another path, or pass overwrite=True to discard it"
                )
            warnings.warn(
                f"replacing the agent in {path}, which this one was not loaded from. Use "
                "Agent.load to go on from a saved agent, or overwrite=True to start afresh",
                stacklevel=5,
            )
        # Noted first, since after an interrupt the file may be the old one or the new.
        versions[place] = (*versions.get(place, ()), found, digest)
        write_atomically(path, content)
        versions[place] = (digest,)

    try:
        call_with_lock(place, update)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def read(path: Path) -> SavedAgent:
    try:
        with path.open("rb") as file:
            (header, arrays), digest = _ARCHIVE.unpack(file), _ARCHIVE.digest(file)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    if isinstance(header, dict) and "named" not in header:
        header |= {"layout": list(map(_without_lane, header.get("layout", ()))), "named": []}
    if not isinstance(header, dict) or len([*header["layout"], *header["named"]]) != len(arrays):
        raise InputError("it is damaged: its header does not list its arrays")
    count = len(header["layout"])
    named = dict(zip(header["named"], arrays[count:], strict=True))
    versions: Versions = dict.fromkeys([_place(path), path.resolve()], (digest,))
    return SavedAgent(header, arrays[:count], named, versions)


def _without_lane(entry: str) -> str:
    """Format 1 gave the state's arrays, and a solved policy's numbers, a last axis of 1."""
    if entry.startswith("state"):
        return re.sub(r"(, )?1\]$", "]", entry)
    return re.sub(r"\.array(: \w+)\[1\]$", r"\1[]", entry)


def restore(like: Tree, layout: list[str], leaves: list[np.ndarray]) -> Tree:
    """The saved arrays in the tree of `like`, which must have the same layout.

    A solved policy may have gained a numeric field since it was saved, and keeps that one's value.
    """
    expected = _layout(like)
    if layout != expected:
        today = zip(expected, jax.tree.leaves(as_words(like)), strict=True)
        found = {entry: leaf for entry, leaf in today if re.fullmatch(r"solved\..*\[\]", entry)}
        found.update(zip(layout, leaves, strict=True))
        if found.keys() != set(expected):
            saved, needed = (
                ", ".join(entry for entry in ours if entry not in theirs) or "nothing else"
                for ours, theirs in ((found, expected), (expected, found))
            )
            raise InputError(f"its state does not fit the policy: it holds {saved}, for {needed}")
        leaves = [found[entry] for entry in expected]

    def typed(model: np.ndarray, leaf: np.ndarray) -> np.ndarray:
        # NumPy stores a type that it does not know, such as bfloat16, as raw bytes.
        known = leaf.view(model.dtype) if leaf.dtype.kind == "V" else leaf.astype(model.dtype)
        return known.reshape(model.shape)

    saved_tree = jax.tree.unflatten(jax.tree.structure(like), leaves)
    return with_keys(jax.tree.map(typed, as_words(like), saved_tree), like)
