"""The stored forms: the NetCDF result, the manifest and shards. None of them holds a pickle."""

import contextlib
import dataclasses
import io
import json
from pathlib import Path
from typing import Any

import xarray as xr

from bwcro_jax.archive import Archive, unsealed
from bwcro_jax.atomic import write_atomically
from bwcro_jax.errors import InputError
from bwcro_jax.sweep.store.assembly import Shard
from bwcro_jax.sweep.store.layout import Layout

FORMAT_VERSION = 1
_SHARD = Archive("shard", version=1, lasting=False)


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


def write_shard(folder: Path, shard: Shard, manifest: Manifest) -> None:
    policy = list(manifest.layout.policies).index(shard.policy)
    header = {"run": manifest.run, "policy": shard.policy, "first_trial": shard.first_trial}
    arrays = [shard.cells, shard.curve_means, shard.curve_squares, *shard.values.values()]
    name = f"{policy:04}-{shard.cells[0]:07}-{shard.first_trial:010}.shard"
    _SHARD.write(folder / name, header, arrays)


def read_shard(path: Path, manifest: Manifest) -> Shard | None:
    """None if the file is damaged, or belongs to another sweep."""
    layout = manifest.layout
    with contextlib.suppress(InputError):
        header, (cells, means, squares, *arrays) = _SHARD.read(path)
        values = dict(zip(layout.variables, arrays, strict=False))
        shard = Shard(header["policy"], cells, header["first_trial"], values, means, squares)
        return shard if header["run"] == manifest.run else None
    with contextlib.suppress(InputError):  # the first form, whose digest covers the run's name
        old = unsealed(path.read_bytes(), manifest.run.encode())
        policy, values = list(layout.policies)[old["policy"]], {v: old[v] for v in layout.variables}
        curves = old["curve_means"], old["curve_squares"]
        return Shard(policy, old["cells"], int(old["first_trial"]), values, *curves)
    return None
