"""A sweep's output folder: locking it, resuming from it, and reading it at any time."""

import contextlib
import dataclasses
import json
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import xarray as xr

from bwcro_jax.atomic import PARTIAL_SUFFIX, lock_error_message
from bwcro_jax.errors import InputError, naming
from bwcro_jax.sweep.store import formats
from bwcro_jax.sweep.store.assembly import ResultBuilder, Shard
from bwcro_jax.sweep.store.formats import Manifest

RESULT, MANIFEST, SHARDS, LOCK = "results.nc", "sweep.json", "shards", ".lock"
_ADVICE = "choose another folder, or replace it with --overwrite (overwrite=True)"

# Maps the stored manifest to one that includes the wanted sweep, or raises `InputError`.
Grow = Callable[[Manifest], Manifest]


@dataclasses.dataclass(frozen=True)
class Store:
    """A folder that this process has locked."""

    folder: Path
    manifest: Manifest

    def complete_result(self) -> xr.Dataset | None:
        """The stored result, or None if it is absent, damaged or out of date."""
        with contextlib.suppress(InputError):
            results = formats.read_result(self.folder / RESULT)
            if _is_current(results, self.manifest):
                return results
        return None

    def resume(self) -> ResultBuilder:
        builder, damaged = _read_shards(self.folder, self.manifest)
        for path in damaged:
            warnings.warn(f"{path} is damaged; running its trials again", stacklevel=3)
            path.unlink()
        return builder

    def save_shard(self, shard: Shard) -> None:
        formats.write_shard(self.folder / SHARDS, shard, self.manifest)

    def save_result(self, results: xr.Dataset) -> None:
        formats.write_result(self.folder / RESULT, results)


def _is_current(results: xr.Dataset, manifest: Manifest) -> bool:
    """A sweep that has grown keeps its smaller result until it has finished."""
    return results.attrs.get("spec") == manifest.attrs["spec"]


def _shard_paths(folder: Path) -> list[Path]:
    return sorted((folder / SHARDS).glob("*.shard"))


def _read_shards(folder: Path, manifest: Manifest) -> tuple[ResultBuilder, list[Path]]:
    """The folder's valid shards, and the paths of the damaged ones."""
    builder, damaged = ResultBuilder(manifest.last.layout), []
    for path in _shard_paths(folder):
        with contextlib.suppress(FileNotFoundError):  # the running sweep has just removed it
            if (shard := formats.read_shard(path, manifest)) is None:
                damaged.append(path)
            else:
                builder.add(shard)
    return builder, damaged


def _update_manifest(folder: Path, wanted: Manifest, grow: Grow, overwrite: bool) -> Manifest:
    """Record the wanted sweep in the folder, or refuse. Returns the folder's manifest."""
    if overwrite:
        for path in (folder / RESULT, *_shard_paths(folder), folder / MANIFEST):
            path.unlink(missing_ok=True)
    manifest = wanted
    if (folder / MANIFEST).exists():
        try:
            stored = Manifest.read(folder / MANIFEST)
            with naming(f"{folder} holds a different sweep"):
                manifest = grow(stored)
        except InputError as error:
            raise InputError(f"{error}; {_ADVICE}") from None
        same_spec = json.dumps(stored.last.spec) == json.dumps(wanted.last.spec)
        if same_spec and stored.fingerprints == wanted.fingerprints:
            return stored
        in_order = all(placed.keeps_order for placed in manifest.stages[-2].placements or ())
        same_cells = in_order and stored.last.layout.has_same_cells(wanted.last.layout)
        if same_cells and Store(folder, stored).complete_result() is not None:
            return stored
    elif (folder / RESULT).exists() or _shard_paths(folder):
        raise InputError(f"{folder} holds a result without its {MANIFEST}; {_ADVICE}")
    manifest.write(folder / MANIFEST)
    return manifest


@contextlib.contextmanager
def open_store(folder: Path, wanted: Manifest, grow: Grow, overwrite: bool) -> Iterator[Store]:
    """Lock a folder for one sweep. The system frees the lock even if the process is killed."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; the output must be a folder")
    (folder / SHARDS).mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another process is running a sweep in {folder}") from None
    except OSError as error:
        raise InputError(lock_error_message(folder, error)) from None
    with lock:
        manifest = _update_manifest(folder, wanted, grow, overwrite)
        for pattern in (f"{SHARDS}/*.shard", "results.*nc", "sweep.*json"):
            for leftover in folder.glob(pattern + PARTIAL_SUFFIX):
                leftover.unlink()
        yield Store(folder, manifest)


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Open a sweep's folder, or a result file, as an `xarray.Dataset`.

    A sweep that is still running gives what has finished, with NaN for the rest, and a warning.

    >>> import tempfile, bwcro_jax as bw
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = bw.run(env=bw.envs.TwoArmed(gap=[0.1, 0.2]), policies="ucb", horizon=100, cost=1,
    ...                trials=5, out=folder)
    ...     bw.load(folder).regret.dims
    ('policy', 'gap', 'trial')
    """
    path = Path(path)
    if path.is_file():
        return formats.read_result(path)
    if not (path / MANIFEST).exists() and not (path / RESULT).exists():
        raise InputError(f"{path} holds no result" if path.exists() else f"{path} does not exist")
    results = formats.read_result(path / RESULT) if (path / RESULT).exists() else None
    try:
        manifest = Manifest.read(path / MANIFEST)
    except (InputError, FileNotFoundError):
        if results is None:
            raise
        return results
    if results is not None and _is_current(results, manifest):
        return results
    builder, _ = _read_shards(path, manifest)
    if (fraction := builder.finished_fraction) < 1:
        warnings.warn(
            f"the sweep in {path} is {fraction:.1%} finished; the rest is NaN", stacklevel=2
        )
    return builder.dataset(manifest.attrs)
