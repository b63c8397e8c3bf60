"""A saved agent: a line with the format's version, a SHA-256 digest, then an `.npz` archive.

The archive holds a JSON header and plain arrays. Reading it unpickles and imports nothing.
"""

import hashlib
import io
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bwcro_jax.atomic import write_atomically
from bwcro_jax.errors import InputError

FORMAT_VERSION = 1
_MAGIC = b"bwcro_jax agent, format "
_DIGEST_BYTES = hashlib.sha256().digest_size


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _layout(arrays: Any) -> list[str]:
    """Each array's place, type and shape, which is what gives its bytes a meaning."""
    return [
        f"{jax.tree_util.keystr(path, simple=True, separator='.')}: {leaf.dtype}{list(leaf.shape)}"
        for path, leaf in jax.tree.leaves_with_path(arrays)
    ]


def holds_something_else(path: Path) -> bool:
    """Whether writing here would destroy a file that is not a saved agent."""
    if not path.is_file():
        return path.exists()
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) not in (_MAGIC, b"")


def write(path: Path, header: dict[str, Any], arrays: Any) -> None:
    leaves = [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(arrays)]
    text = json.dumps(header | {"layout": _layout(arrays)}).encode()
    buffer = io.BytesIO()
    np.savez_compressed(buffer, *map(np.asarray, leaves), header=np.frombuffer(text, np.uint8))
    payload = buffer.getvalue()
    first_line = b"%s%d\n" % (_MAGIC, FORMAT_VERSION)
    write_atomically(path, first_line + hashlib.sha256(payload).digest() + payload)


def _payload(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise InputError("it is not a saved agent")
            version, digest, payload = file.readline(16), file.read(_DIGEST_BYTES), file.read()
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    if version.strip().isdigit() and int(version) > FORMAT_VERSION:
        raise InputError(f"it has format version {int(version)}; upgrade bwcro_jax to open it")
    if version != b"%d\n" % FORMAT_VERSION or digest != hashlib.sha256(payload).digest():
        raise InputError("it is damaged: its content does not match its checksum")
    return payload


def read(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    payload = _payload(path)
    try:
        with np.load(io.BytesIO(payload), allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            return header, [archive[f"arr_{index}"] for index in range(len(header["layout"]))]
    except Exception as error:  # its checksum is right, so another program wrote it
        raise InputError(f"it is damaged: {error}") from None


def restore(like: Any, layout: list[str], leaves: list[np.ndarray]) -> Any:
    """The saved arrays in the tree of `like`, which must have the same layout."""
    expected = _layout(like)
    if layout != expected:
        saved, needed = (
            ", ".join(entry for entry in ours if entry not in theirs) or "nothing else"
            for ours, theirs in ((layout, expected), (expected, layout))
        )
        raise InputError(f"its state does not fit the policy: it holds {saved}, for {needed}")

    def typed(model: Any, leaf: np.ndarray) -> Any:
        if _is_key(model):
            return jax.random.wrap_key_data(jnp.asarray(leaf), impl=jax.random.key_impl(model))
        # NumPy stores a type that it does not know, such as bfloat16, as raw bytes.
        known = leaf.view(model.dtype) if leaf.dtype.kind == "V" else leaf.astype(model.dtype)
        return jax.device_put(known.reshape(model.shape))

    return jax.tree.map(typed, like, jax.tree.unflatten(jax.tree.structure(like), leaves))
