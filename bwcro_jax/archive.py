"""The checksummed archive of saved agents and shards. Reading it unpickles and imports nothing.

It is a line that names its subject and format, a SHA-256 digest, then an `.npz` of a JSON header
and plain arrays.
"""

import dataclasses
import hashlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bwcro_jax.atomic import write_atomically
from bwcro_jax.errors import InputError

Json = dict[str, Any]

_DIGEST_BYTES = hashlib.sha256().digest_size
_DAMAGED = "it is damaged: its content does not match its checksum"


def unsealed(content: bytes, salt: bytes = b"") -> dict[str, np.ndarray]:
    """The arrays of an `.npz` that follows the digest of `salt` and itself."""
    payload = content[_DIGEST_BYTES:]
    if content[:_DIGEST_BYTES] != hashlib.sha256(salt + payload).digest():
        raise InputError(_DAMAGED)
    try:
        with np.load(io.BytesIO(payload), allow_pickle=False) as arrays:
            return dict(arrays)
    except Exception as error:  # its checksum is right, so another program wrote it
        raise InputError(f"it is damaged: {error}") from None


@dataclasses.dataclass(frozen=True)
class Archive:
    """One sort of file. A `lasting` one is compressed, and is on the disk once it is written."""

    subject: str
    version: int
    lasting: bool

    @property
    def magic(self) -> bytes:
        return f"bwcro_jax {self.subject}, format ".encode()

    def begins(self, path: Path) -> bool:
        """Whether a file starts as one of this sort does."""
        with path.open("rb") as file:
            return file.read(len(self.magic)) == self.magic

    def digest(self, file: BinaryIO) -> bytes:
        """The digest that a file of this sort states, which tells it from any other."""
        file.seek(len(self.magic))
        file.readline(16)
        return file.read(_DIGEST_BYTES)

    def pack(self, header: Json, arrays: Sequence[np.ndarray]) -> bytes:
        buffer, save = io.BytesIO(), np.savez_compressed if self.lasting else np.savez
        try:
            save(buffer, *arrays, header=np.frombuffer(json.dumps(header).encode(), np.uint8))
        except Exception as error:
            # An interrupted zip file fails to close, which would hide the Ctrl-C from the caller.
            if isinstance(error.__context__, KeyboardInterrupt | SystemExit):
                raise error.__context__ from None
            raise
        payload = buffer.getvalue()
        return b"%s%d\n%s%s" % (self.magic, self.version, hashlib.sha256(payload).digest(), payload)

    def write(self, path: Path, header: Json, arrays: Sequence[np.ndarray]) -> None:
        write_atomically(path, self.pack(header, arrays), durable=self.lasting)

    def read(self, path: Path) -> tuple[Json, list[np.ndarray]]:
        with path.open("rb") as file:
            return self.unpack(file)

    def unpack(self, file: BinaryIO) -> tuple[Json, list[np.ndarray]]:
        if file.read(len(self.magic)) != self.magic:
            raise InputError(f"it is not a saved {self.subject}")
        line, content = file.readline(16), file.read()
        version = int(line) if line.removesuffix(b"\n").isdigit() else 0
        if version > self.version:
            raise InputError(f"it has format version {version}; upgrade bwcro_jax to open it")
        if not version:
            raise InputError(_DAMAGED)
        arrays = unsealed(content)
        try:
            header = json.loads(arrays.pop("header").tobytes())
            return header, [arrays[f"arr_{index}"] for index in range(len(arrays))]
        except (KeyError, ValueError) as error:
            raise InputError(f"it is damaged: {error}") from None
