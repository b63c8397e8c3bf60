"""Finds the cells of a stored sweep in a larger one, or names the change that would alter them."""

import dataclasses
import reprlib
import warnings
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from bwcro_jax.archive import Json
from bwcro_jax.errors import InputError
from bwcro_jax.spec.code import toolchain
from bwcro_jax.spec.identity import Place, entries, is_code
from bwcro_jax.spec.keys import Spec
from bwcro_jax.sweep.grid import Grid
from bwcro_jax.sweep.store.layout import Block, Placement
from bwcro_jax.sweep.store.manifest import Fingerprints, Manifest, Stage

_ABSENT = object()
_MOST_NAMED = 5


@dataclasses.dataclass(frozen=True)
class _Side:
    """One block's parameters in one stage, and the axis on which each of some of them varies."""

    values: dict[Place, object]
    axes: dict[Place, str]

    @classmethod
    def of(cls, stage: Stage, block: Block, spec: Spec, like: Block) -> "_Side":
        env, policies = stage.spec["env"], stage.spec["policies"]
        common = {k: v for k, v in stage.spec.items() if k not in ("env", "policies", "trials")}
        values = dict(entries(common, spec))
        del values["trials",]
        values |= entries(env[block.env] if block.env else env, spec.envs[like.env], ("env",))
        values |= entries(policies[block.policy], spec.policies[like.policy], ("policy",))
        given = {place: value for place, value in values.items() if value is not None}
        return cls(given, {tuple(place): name for name, place in block.axes.items()})

    def listed(self, place: Place) -> list[object]:
        value = self.values.get(place, _ABSENT)
        return value if place in self.axes and isinstance(value, list) else [value]

    def is_within(self, other: "_Side", place: Place) -> bool:
        """Whether the other side has every value that this one gives a parameter."""
        if place not in other.axes:
            return self.listed(place) == other.listed(place)
        theirs = set(other.listed(place))
        return all(isinstance(v, Hashable) and v in theirs for v in self.listed(place))


def _spelt(place: Place, block: Block) -> str:
    """As it stands in a spec file."""
    tables = {"policy": f"policies.{block.policy}", "env": f"env.{block.env}".removesuffix(".")}
    return ".".join([tables.get(place[0], place[0]), *place[1:]])


def _differences(before: _Side, now: _Side) -> Iterator[tuple[Place, object, object]]:
    for place in before.values | now.values:
        if not before.is_within(now, place):
            yield place, before.values.get(place, _ABSENT), now.values.get(place, _ABSENT)


def _changed_keys(before: _Side, now: _Side, block: Block) -> Iterator[str]:
    for place, old, new in _differences(before, now):
        if is_code(place, old, new):
            continue
        if _ABSENT in (old, new):
            yield f"{_spelt(place, block)} was {'added' if old is _ABSENT else 'removed'}"
        else:
            yield f"{_spelt(place, block)} was {reprlib.repr(old)} and is now {reprlib.repr(new)}"


def _changed_text(before: _Side, now: _Side, block: Block) -> Iterator[str]:
    for place, old, new in _differences(before, now):
        if place[-2:-1] == ("code_uses",):
            # A name comes or goes only with other code, or since a version that recorded none.
            if _ABSENT not in (old, new):
                yield f"`{place[-1]}`, which {_spelt(place[:-2], block)} uses, has changed"
        elif is_code(place, old, new):
            yield f"the code of {_spelt(place, block).removesuffix('.code')} has changed"


def _digests(data: list[Json], env: str) -> list[dict[str, str]]:
    return [report["sha256"] for report in data if report.get("env", "") == env]


def _changed_data(before: list[dict[str, str]], now: list[dict[str, str]]) -> Iterator[str]:
    for digests in before:
        if digests not in now:
            names = {name for name, _ in digests.items() ^ (now[0] if now else {}).items()}
            yield from (f"the data in {name} has changed" for name in sorted(names))


def _positions(before: _Side, now: _Side) -> dict[str, list[int]]:
    """Where the stored values lie on each of today's axes, with the stored axes first."""
    positions = {}
    for place in before.axes | now.axes:
        if place in now.axes:
            index = {value: position for position, value in enumerate(now.listed(place))}
            positions[now.axes[place]] = [index[value] for value in before.listed(place)]
    return positions


def fingerprints_of(grid: Grid) -> Fingerprints:
    """The cells of a group differ only in numbers that the spec lists, so one stands for all."""
    blocks: list[list[list[Any]]] = [[] for _ in grid.layout.blocks]
    for group in grid.groups:
        if found := grid.fingerprint(group.block, cell := int(group.cells[0])):
            blocks[group.block].append([cell, found.digest])
    return Fingerprints(blocks, toolchain() if any(blocks) else "")


class _Growth:
    """Compares the stages of a folder with the wanted one."""

    def __init__(self, stored: Manifest, wanted: Manifest, grid: Grid) -> None:
        self.stored, self.wanted, self.grid = stored, wanted, grid
        self.by_text: list[str] = []  # the blocks whose programs could not be compared

    def _changed_program(self, index: int, placement: Placement, edits: list[str]) -> list[str]:
        """Of a block of the last stage. `edits` are the changes to the text of its code."""
        old, new, grid = self.stored.fingerprints, self.wanted.fingerprints, self.grid
        assert new is not None
        title, was = grid.layout.blocks[placement.block].title, old and old.blocks[index]
        unnamed = [f"{title} runs another program: a function or a value that it uses has changed"]
        if not was and not new.blocks[placement.block]:
            return edits
        if old is not None:
            cells = placement.moved(np.array([cell for cell, _ in was or ()], int), grid.layout)
            now = [found for cell in cells if (found := grid.fingerprint(placement.block, cell))]
            if not was or not now:  # a method was put into a built-in class, or taken out
                return edits or unnamed
            if [found.digest for found in now] == [digest for _, digest in was]:
                return [] if all(found.complete for found in now) else edits
            if old.traced_by == new.traced_by:
                return edits or unnamed
        self.by_text += [] if edits else [title]
        return edits

    def _placed(self, stage: Stage, index: int, only: int | None) -> Placement | list[str]:
        """Where a stored block lies now, or why it has no place. An environment may gain a name.

        A block of an earlier stage can lie `only` where the last stage has taken it.
        """
        block, wanted, spec = stage.layout.blocks[index], self.wanted.last, self.grid.spec
        if block.policy not in spec.policies:
            return [f"policies.{block.policy} was removed"]
        refusals = []
        for position, candidate in enumerate(wanted.layout.blocks):
            fits = candidate.policy == block.policy and block.env in ("", candidate.env)
            if not fits or only not in (None, position):
                continue
            before, now = (
                _Side.of(*x, spec, candidate) for x in ((stage, block), (wanted, candidate))
            )
            digests = _digests(stage.data, block.env), _digests(wanted.data, candidate.env)
            edits = list(_changed_text(before, now, candidate))
            if found := [*_changed_keys(before, now, candidate), *_changed_data(*digests)]:
                refusals.append(found + edits)
                continue
            placement = Placement(position, _positions(before, now))
            if only is not None or not (found := self._changed_program(index, placement, edits)):
                return placement
            refusals.append(found)
        return min(refusals, key=len, default=[f"env.{block.env} was removed"])

    def placements(self, stage: Stage, targets: Iterable[int | None]) -> list[Placement]:
        placed = [self._placed(stage, index, only) for index, only in enumerate(targets)]
        found = [change for item in placed if isinstance(item, list) for change in item]
        if (before := stage.layout.trials) > (now := self.grid.spec.trials):
            found.append(f"trials was {before} and is now {now}, and can only be raised")
        if found:
            raise InputError("; ".join(list(dict.fromkeys(found))[:_MOST_NAMED]))
        return [item for item in placed if isinstance(item, Placement)]


def grown(stored: Manifest, wanted: Manifest, grid: Grid) -> Manifest:
    """The manifest of the wanted sweep, with a place in it for every stored trial."""
    growth, (*earlier, last) = _Growth(stored, wanted, grid), stored.stages
    newest = growth.placements(last, [None] * len(last.layout.blocks))
    placements = [
        growth.placements(stage, (newest[old.block].block for old in stage.placements or ()))
        for stage in earlier
    ]
    if growth.by_text:
        warnings.warn(
            f"the stored trials of {', '.join(growth.by_text)} are from another version of JAX or "
            "bwcro_jax, so only the text of the code and the values that it names were compared",
            stacklevel=7,
        )
    stages = [
        dataclasses.replace(stage, placements=placed)
        for stage, placed in zip(stored.stages, [*placements, newest], strict=True)
    ]
    return dataclasses.replace(wanted, stages=[*stages, wanted.last])
