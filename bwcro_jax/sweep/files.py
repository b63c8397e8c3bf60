"""The stored forms: the NetCDF result, the manifest and shards. None of them holds a pickle."""

import dataclasses
import hashlib
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bwcro_jax.atomic import write_atomically
from bwcro_jax.errors import InputError
from bwcro_jax.sweep.assembly import Shard
from bwcro_jax.sweep.layout import Layout

FORMAT_VERSION = 1
_DIGEST_BYTES = hashlib.sha256().digest_size


def _check_version(path: Path, version: Any) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade bwcro_jax to open it")


@dataclasses.dataclass(frozen=True)
class Manifest:
    """What a folder holds. `run` is a random name, which ties shards to their sweep."""

    spec: dict[str, Any]
    data: list[dict[str, Any]]
    layout: Layout
    versions: dict[str, str]
    run: str

    @property
    def attrs(self) -> dict[str, Any]:
        """The result's attributes."""
        texts = {"spec": self.spec, "versions": self.versions}
        if self.data:
            texts["data"] = self.data[0] if len(self.data) == 1 else {"by_cell": self.data}
        return {"format_version": FORMAT_VERSION} | {key: json.dumps(texts[key]) for key in texts}

    def write(self, path: Path) -> None:
        content = {"format_version": FORMAT_VERSION} | dataclasses.asdict(self)
        write_atomically(path, json.dumps(content, indent=1).encode())

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            content = json.loads(path.read_bytes())
            _check_version(path, content.pop("format_version"))
            return cls(**content | {"layout": Layout(**content["layout"])})
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {error}") from None


def write_result(path: Path, results: xr.Dataset) -> None:
    # Through memory, because HDF5 does not recover from a full disk.
    buffer = io.BytesIO()
    checked = {name: {"fletcher32": True} for name in results.data_vars}
    results.to_netcdf(buffer, engine="h5netcdf", encoding=checked)  # type: ignore[call-overload]
    write_atomically(path, buffer.getbuffer())


def read_result(path: Path) -> xr.Dataset:
    try:
        results = xr.load_dataset(path, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is not a NetCDF result: {error}") from None
    if "format_version" not in results.attrs:
        raise InputError(f"{path} is a NetCDF file, but not a result of bwcro_jax")
    _check_version(path, results.attrs["format_version"])
    return results.drop_encoding()


def _signature(run: str, payload: bytes) -> bytes:
    return hashlib.sha256(run.encode() + payload).digest()


def write_shard(folder: Path, shard: Shard, manifest: Manifest) -> None:
    """A SHA-256 digest of the run's name and the payload, then the payload, an `.npz` archive."""
    policy = list(manifest.layout.policies).index(shard.policy)
    buffer = io.BytesIO()
    fields: dict[str, Any] = shard._asdict() | {"policy": policy}
    np.savez(buffer, **fields.pop("values"), **fields)
    payload = buffer.getvalue()
    name = f"{policy:04}-{shard.cells[0]:07}-{shard.first_trial:010}.shard"
    write_atomically(folder / name, _signature(manifest.run, payload) + payload, durable=False)


def read_shard(path: Path, manifest: Manifest) -> Shard | None:
    """None if the file is damaged, or belongs to another sweep."""
    content = path.read_bytes()
    payload = content[_DIGEST_BYTES:]
    if content[:_DIGEST_BYTES] != _signature(manifest.run, payload):
        return None
    with np.load(io.BytesIO(payload)) as arrays:
        return Shard(
            list(manifest.layout.policies)[arrays["policy"]],
            arrays["cells"],
            int(arrays["first_trial"]),
            {name: arrays[name] for name in manifest.layout.variables},
            arrays["curve_means"],
            arrays["curve_squares"],
        )
