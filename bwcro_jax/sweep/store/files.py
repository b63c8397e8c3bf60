"""The stored forms of the result and of shards. Neither holds a pickle."""

import dataclasses
import io
from pathlib import Path

import numpy as np
import xarray as xr

from bwcro_jax.archive import Archive
from bwcro_jax.atomic import write_atomically
from bwcro_jax.errors import InputError
from bwcro_jax.sweep.store import format_1
from bwcro_jax.sweep.store.assembly import Shard
from bwcro_jax.sweep.store.manifest import FORMAT_VERSION, Manifest, Stage, check_version

_SHARD = Archive("shard", FORMAT_VERSION, lasting=False)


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
    check_version(path, results.attrs["format_version"])
    return results.drop_encoding()


def write_shard(folder: Path, shard: Shard, manifest: Manifest) -> None:
    header = {key: getattr(shard, key) for key in ("block", "edges", "engine", "dims")}
    header |= {"run": manifest.last.run, "values": list(shard.values), "curves": list(shard.curves)}
    name = f"{len(manifest.stages):04}-{shard.block:04}-{shard.cells[0]:07}-{shard.edges[0]:010}"
    arrays = [shard.cells, *shard.values.values(), *shard.curves.values()]
    _SHARD.write(folder / f"{name}.shard", header, arrays)


def _as_written(path: Path, stages: list[Stage]) -> tuple[Shard, str]:
    if not _SHARD.begins(path):
        return format_1.shard(path.read_bytes(), stages[0].run, stages[0].layout), stages[0].run
    header, (cells, *arrays) = _SHARD.read(path)
    run, rest = header.pop("run"), iter(arrays)
    header |= {key: {name: next(rest) for name in header[key]} for key in ("values", "curves")}
    return Shard(cells=cells, **header), run


def read_shard(path: Path, manifest: Manifest) -> Shard | None:
    """The shard in its place in the last layout. None if it is damaged, or of another sweep."""
    try:
        shard, run = _as_written(path, manifest.stages)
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
        cells=placement.moved(shard.cells, layout),
        values={
            name: array[..., points] if shard.dims.get(name) == ["point"] else array
            for name, array in shard.values.items()
        },
        curves={name: moments[..., points] for name, moments in shard.curves.items()},
    )
