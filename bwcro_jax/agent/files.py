"""A saved agent: its header and its arrays, in the package's checksummed archive."""

from pathlib import Path
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bwcro_jax.archive import Archive, Json
from bwcro_jax.errors import InputError

Tree = TypeVar("Tree")

_ARCHIVE = Archive("agent", version=1, lasting=True)


def _is_key(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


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


def write(path: Path, header: Json, arrays: object) -> None:
    leaves = [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(arrays)]
    _ARCHIVE.write(path, header | {"layout": _layout(arrays)}, list(map(np.asarray, leaves)))


def read(path: Path) -> tuple[Json, list[np.ndarray]]:
    try:
        header, leaves = _ARCHIVE.read(path)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    if not isinstance(header, dict) or len(header.get("layout", ())) != len(leaves):
        raise InputError("it is damaged: its header does not list its arrays")
    return header, leaves


def restore(like: Tree, layout: list[str], leaves: list[np.ndarray]) -> Tree:
    """The saved arrays in the tree of `like`, which must have the same layout."""
    expected = _layout(like)
    if layout != expected:
        saved, needed = (
            ", ".join(entry for entry in ours if entry not in theirs) or "nothing else"
            for ours, theirs in ((layout, expected), (expected, layout))
        )
        raise InputError(f"its state does not fit the policy: it holds {saved}, for {needed}")

    def typed(model: Array, leaf: np.ndarray) -> Array:
        if _is_key(model):
            return jax.random.wrap_key_data(jnp.asarray(leaf), impl=jax.random.key_impl(model))
        # NumPy stores a type that it does not know, such as bfloat16, as raw bytes.
        known = leaf.view(model.dtype) if leaf.dtype.kind == "V" else leaf.astype(model.dtype)
        return jax.device_put(known.reshape(model.shape))

    return jax.tree.map(typed, like, jax.tree.unflatten(jax.tree.structure(like), leaves))
