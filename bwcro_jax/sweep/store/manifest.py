"""`sweep.json`: what a folder holds, and where the shards of each earlier spec belong."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from bwcro_jax.archive import Json
from bwcro_jax.atomic import write_atomically
from bwcro_jax.errors import InputError
from bwcro_jax.sweep.store import format_1
from bwcro_jax.sweep.store.layout import Block, Layout, Placement

FORMAT_VERSION = 2


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade bwcro_jax to open it")


@dataclasses.dataclass(frozen=True)
class Stage:
    """A sweep as it was asked for once. `run` is a random name, which ties shards to it.

    Once the sweep has grown, `placements` says where each of this layout's blocks lies in the last.
    """

    spec: Json
    data: list[Json]
    layout: Layout
    versions: dict[str, str]
    run: str
    placements: list[Placement] | None = None

    @classmethod
    def of(cls, stored: Json) -> "Stage":
        blocks = [Block(**block) for block in stored["layout"]["blocks"]]
        layout = Layout(**stored["layout"] | {"blocks": blocks})
        placements = [Placement(**item) for item in stored.get("placements") or ()] or None
        return dataclasses.replace(cls(**stored), layout=layout, placements=placements)


@dataclasses.dataclass(frozen=True)
class Fingerprints:
    """Of users' code in the last stage, which holds the trials of every earlier one.

    Attributes:
        blocks: for each block, `[cell, digest]` of one cell of each group that shares a batch.
        traced_by: the versions of JAX and of this package, on which a jaxpr depends too.
    """

    blocks: list[list[list[Any]]]
    traced_by: str


@dataclasses.dataclass(frozen=True)
class Manifest:
    """Growing adds a stage and rewrites no shard, so a kill at any moment loses nothing."""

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
        write_atomically(path, json.dumps(dataclasses.asdict(self), indent=1).encode())

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            content = json.loads(path.read_bytes())
            check_version(path, version := content.pop("format_version"))
            first, *later = [format_1.stage(content)] if version == 1 else content["stages"]
            fingerprints = (found := content.get("fingerprints")) and Fingerprints(**found)
            return cls([Stage.of(stage) for stage in (first, *later)], fingerprints, version)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {error}") from None
