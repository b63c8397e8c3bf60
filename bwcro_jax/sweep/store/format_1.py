"""Reads the manifest and the shards of format 1 as those of today."""

import re
from collections.abc import Iterator

import numpy as np

from bwcro_jax.archive import Json, unsealed
from bwcro_jax.sweep.store.assembly import Shard
from bwcro_jax.sweep.store.layout import Layout


def _lists(table: Json, place: list[str]) -> Iterator[tuple[list[str], object]]:
    """In the order in which axes were named: a table's own, then those of the tables inside it."""
    yield from (([*place, key], item) for key, item in table.items() if isinstance(item, list))
    for key, item in table.items():
        if isinstance(item, dict):
            yield from _lists(item, [*place, key])


def _places(spec: Json, policy: str, axes: Json) -> dict[str, list[str]]:
    """The key behind each axis of one policy, which the format did not record."""
    own = {key: spec[key] for key in ("horizon", "cost", "env")}
    places: dict[str, list[str]] = {}
    for place, values in _lists(own | {"policy": spec["policies"][policy]}, []):
        pattern = rf"({place[0]}_)?{re.escape(place[-1])}(_\d+)?"
        fitting = [
            n for n in axes if n not in places and axes[n] == values and re.fullmatch(pattern, n)
        ]
        if fitting:
            places[min(fitting, key=lambda name: (len(name), name))] = place
    return {name: places[name] for name in axes}


def stage(manifest: Json) -> Json:
    layout = dict(manifest["layout"])
    policies, variables = layout.pop("policies"), layout.pop("variables")
    blocks = []
    for policy, names in policies.items():
        axes = _places(manifest["spec"], policy, {name: layout["axes"][name] for name in names})
        blocks.append({"policy": policy, "env": "", "axes": axes, "variables": variables})
    return manifest | {"layout": layout | {"blocks": blocks}}


def shard(content: bytes, run: str, layout: Layout) -> Shard:
    """A digest of the run's name and an `.npz`, then that. It has one mean for all its trials."""
    arrays = unsealed(content, run.encode())
    index, first, count = (
        int(arrays["policy"]),
        int(arrays["first_trial"]),
        arrays["labels"].shape[1],
    )
    block = layout.blocks[index]
    moments = np.array([[count * arrays["curve_means"], arrays["curve_squares"]]], np.float64)
    curves = {name: moments[:, :, :, position] for position, name in enumerate(block.curved)}
    values = {name: arrays[name] for name in block.variables}
    return Shard(index, arrays["cells"], [first, first + count], values, curves, engine="xla")
