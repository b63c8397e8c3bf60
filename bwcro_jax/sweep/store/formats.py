"""The files of a sweep's folder: the manifest (`sweep.json`), the result and the shards.

None holds a pickle. Files of format 1 are converted as they are read.
"""

import dataclasses
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bwcro_jax.archive import Archive, Json, read_checked_npz
from bwcro_jax.atomic import write_atomically
from bwcro_jax.errors import InputError
from bwcro_jax.sweep.store.assembly import Shard
from bwcro_jax.sweep.store.layout import Block, Placement, ResultLayout

FORMAT_VERSION = 2
_SHARD = Archive("shard", FORMAT_VERSION, compressed=False)


def _check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade bwcro_jax to open it")


@dataclasses.dataclass(frozen=True)
class Stage:
    """One spec that the folder has held. `run` is a random ID, which its shards carry.

    Once the sweep has grown, `placements` says where each of this layout's blocks lies in the last.
    """

    spec: Json
    data: list[Json]
    layout: ResultLayout
    versions: dict[str, str]
    run: str
    placements: list[Placement] | None = None

    @classmethod
    def from_json(cls, stored: Json) -> "Stage":
        blocks = [Block(**block) for block in stored["layout"]["blocks"]]
        layout = ResultLayout(**stored["layout"] | {"blocks": blocks})
        placements = [Placement(**item) for item in stored.get("placements") or ()] or None
        return dataclasses.replace(cls(**stored), layout=layout, placements=placements)


@dataclasses.dataclass(frozen=True)
class Fingerprints:
    """The fingerprints of the user's code in the last stage, which includes all earlier ones.

    Attributes:
        blocks: for each block, `[cell, digest]` of one cell of each group that shares a batch.
        traced_by: the versions of JAX and of this package, on which a jaxpr depends too.
    """

    blocks: list[list[list[Any]]]
    traced_by: str


@dataclasses.dataclass(frozen=True)
class Manifest:
    """What a folder holds. Growing adds a stage and rewrites no shard, so a kill loses nothing."""

    stages: list[Stage]
    fingerprints: Fingerprints | None = None
    format_version: int = FORMAT_VERSION

    @property
    def last(self) -> Stage:
        return self.stages[-1]

    @property
    def attrs(self) -> Json:
        """The result's attributes."""
        texts, data = {"spec": self.last.spec, "versions": self.last.versions}, self.last.data
        if data:
            texts["data"] = data[0] if len(data) == 1 else {"by_cell": data}
        return {"format_version": self.format_version} | {k: json.dumps(texts[k]) for k in texts}

    def write(self, path: Path) -> None:
        content = dataclasses.asdict(self)
        for layout in (stage["layout"] for stage in content["stages"]):
            if not layout["along"]:  # which earlier readers of format 2 would refuse
                del layout["along"]
        write_atomically(path, json.dumps(content, indent=1).encode())

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            content = json.loads(path.read_bytes())
            _check_version(path, version := content.pop("format_version"))
            first, *later = [_format_1_stage(content)] if version == 1 else content["stages"]
            fingerprints = (found := content.get("fingerprints")) and Fingerprints(**found)
            return cls([Stage.from_json(stage) for stage in (first, *later)], fingerprints, version)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {error}") from None


def write_result(path: Path, results: xr.Dataset) -> None:
    # Through memory, because HDF5 does not recover from a full disk.
    buffer = io.BytesIO()
    checked = {name: {"fletcher32": True} for name in results.data_vars}
    # `to_netcdf` would ask a user's Dask client for a lock on the buffer, which fails.
    with xr.backends.H5NetCDFStore.open(buffer, mode="w", lock=False) as store:
        results.dump_to_store(store, encoding=checked)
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
    header = {key: getattr(shard, key) for key in ("block", "edges", "dims")}
    header["engine"] = f"{shard.engine} on {shard.device}"  # format 2 has no key for the device
    header |= {"run": manifest.last.run, "values": list(shard.values), "curves": list(shard.curves)}
    name = f"{len(manifest.stages):04}-{shard.block:04}-{shard.cells[0]:07}-{shard.edges[0]:010}"
    arrays = [shard.cells, *shard.values.values(), *shard.curves.values()]
    # A shard has a checksum and can be run again, so it needs no fsync.
    write_atomically(folder / f"{name}.shard", _SHARD.pack(header, arrays), durable=False)


def _read_stored_shard(path: Path, first: Stage) -> tuple[Shard, str]:
    """A shard in the layout of its own stage, and that stage's `run`."""
    if not _SHARD.has_magic(path):
        return _format_1_shard(path.read_bytes(), first), first.run
    with path.open("rb") as file:
        header, (cells, *arrays) = _SHARD.unpack(file)
    run, rest = header.pop("run"), iter(arrays)
    header |= {key: {name: next(rest) for name in header[key]} for key in ("values", "curves")}
    header["engine"], _, header["device"] = header["engine"].partition(" on ")
    return Shard(cells=cells, **header), run


def read_shard(path: Path, manifest: Manifest) -> Shard | None:
    """Read a shard into the last layout. Returns None if it is damaged or of another sweep."""
    try:
        shard, run = _read_stored_shard(path, manifest.stages[0])
    except InputError:
        return None
    stage = next((stage for stage in manifest.stages if stage.run == run), None)
    if stage is None or stage.placements is None:
        return shard if stage else None
    layout, placement = manifest.last.layout, stage.placements[shard.block]
    # A longer horizon may have added points, on which a short one repeats its last step.
    points = np.minimum(np.arange(layout.points), stage.layout.points - 1)
    return dataclasses.replace(
        shard,
        block=placement.block,
        cells=placement.map_cells(shard.cells, layout),
        values={
            name: array[..., points] if shard.dims.get(name) == ["point"] else array
            for name, array in shard.values.items()
        },
        curves={name: moments[..., points] for name, moments in shard.curves.items()},
    )


def _find_lists(table: Json, path: list[str]) -> Iterator[tuple[list[str], object]]:
    """The lists in a table, in the order that axes were named: its own, then nested ones."""
    yield from (([*path, key], item) for key, item in table.items() if isinstance(item, list))
    for key, item in table.items():
        if isinstance(item, dict):
            yield from _find_lists(item, [*path, key])


def _format_1_axes(spec: Json, policy: str, axes: Json) -> dict[str, list[str]]:
    """Infer the key path of each axis of one policy, which format 1 did not record."""
    own = {key: spec[key] for key in ("horizon", "cost", "env")}
    paths: dict[str, list[str]] = {}
    for path, values in _find_lists(own | {"policy": spec["policies"][policy]}, []):
        pattern = rf"({path[0]}_)?{re.escape(path[-1])}(_\d+)?"
        fitting = [
            n for n in axes if n not in paths and axes[n] == values and re.fullmatch(pattern, n)
        ]
        if fitting:
            paths[min(fitting, key=lambda name: (len(name), name))] = path
    return {name: paths[name] for name in axes}


def _format_1_stage(manifest: Json) -> Json:
    layout = dict(manifest["layout"])
    policies, variables = layout.pop("policies"), layout.pop("variables")
    blocks = []
    for policy, names in policies.items():
        axes = _format_1_axes(
            manifest["spec"], policy, {name: layout["axes"][name] for name in names}
        )
        blocks.append({"policy": policy, "env": "", "axes": axes, "variables": variables})
    return manifest | {"layout": layout | {"blocks": blocks}}


def _format_1_shard(content: bytes, stage: Stage) -> Shard:
    """Its checksum is salted with the `run`, and each curve has one mean for all its trials."""
    arrays = read_checked_npz(content, stage.run.encode())
    index, first = int(arrays["policy"]), int(arrays["first_trial"])
    block, count = stage.layout.blocks[index], arrays["labels"].shape[1]
    moments = np.array([[count * arrays["curve_means"], arrays["curve_squares"]]], np.float64)
    curves = {
        name: moments[:, :, :, position] for position, name in enumerate(block.curve_variables)
    }
    values = {name: arrays[name] for name in block.variables}
    return Shard(index, arrays["cells"], [first, first + count], values, curves, engine="xla")
