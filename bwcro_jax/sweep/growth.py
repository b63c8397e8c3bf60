"""Maps the cells of a stored sweep into a larger one, or reports the changes that prevent it."""

import collections
import dataclasses
import re
import reprlib
import warnings
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from bwcro_jax.errors import InputError
from bwcro_jax.machine import toolchain
from bwcro_jax.spec.axes import KeyPath
from bwcro_jax.spec.identity import SharedAxis, flatten_description
from bwcro_jax.spec.keys import Spec
from bwcro_jax.sweep.grid import Grid
from bwcro_jax.sweep.store.formats import Fingerprints, Manifest, Stage
from bwcro_jax.sweep.store.layout import Block, Placement

_ABSENT = object()
_MAX_REPORTED = 5
_FUNCTION = re.compile(r"\(.*, code \w{64}\)")  # how `describe` writes a function


@dataclasses.dataclass(frozen=True)
class _Parameters:
    """One block's parameter values in one stage, and the keys that vary along each dimension."""

    values: dict[KeyPath, Any]
    axes: dict[str, list[KeyPath]]

    @classmethod
    def of(cls, stage: Stage, block: Block, spec: Spec, like: Block) -> "_Parameters":
        """`like` is the block of `spec` whose components supply the defaults of absent keys."""
        common = dict(stage.spec)
        env, policy = common.pop("env"), common.pop("policies")[block.policy]
        env = env[block.env] if block.env else env
        values = dict(flatten_description(common, spec))
        del values["trials",]
        values |= flatten_description(env, spec.envs[like.env], ("env",))
        values |= flatten_description(policy, spec.policies[like.policy], ("policy",))
        given = {path: value for path, value in values.items() if value is not None}
        axes = {name: [tuple(path)] for name, path in block.axes.items()}
        for path, value in given.items():
            if isinstance(value, SharedAxis) and value.dim in axes:
                given[path], axes[value.dim] = value.entries, sorted({*axes[value.dim], path})
        return cls(given, axes)

    def dims_of(self, paths: Iterable[KeyPath]) -> list[str]:
        return [dim for dim, own in self.axes.items() if not set(own).isdisjoint(paths)]

    def rows(self, paths: list[KeyPath]) -> list[Hashable]:
        """The values that some keys take together, which lie along one dimension or none."""
        varying = {path: self.values[path] for path in paths if self.dims_of([path])}
        count = max(map(len, varying.values()), default=1)
        columns = (varying.get(path) or [self.values.get(path, _ABSENT)] * count for path in paths)
        return [_hashable(row) for row in zip(*columns, strict=True)]

    def positions_in(self, other: "_Parameters", paths: list[KeyPath]) -> list[int]:
        """Where the rows of some keys lie among `other`'s. Empty unless it has them all."""
        free = collections.defaultdict[Hashable, list[int]](list)  # a row may be listed twice
        for position, row in enumerate(other.rows(paths)):
            free[row].append(position)
        found = [free[row].pop(0) if free[row] else -1 for row in self.rows(paths)]
        return [] if -1 in found else found

    def placed_in(self, other: "_Parameters") -> dict[str, list[int]]:
        """The positions on each dimension of `other`, in the order of this block's own.

        They are empty where keys that moved together no longer do, or the reverse.
        """
        positions, kept = {}, [dim for own in self.axes.values() for dim in other.dims_of(own)]
        for dim in dict.fromkeys([*kept, *other.axes]):
            own = self.dims_of(paths := other.axes[dim])
            fits = len(own) <= 1 and all(set(self.axes[name]) <= set(paths) for name in own)
            positions[dim] = self.positions_in(other, paths) if fits else []
        return positions


def _hashable(value: object) -> Hashable:
    if isinstance(value, dict):
        return _hashable(sorted(value.items()))
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def _format_path(path: KeyPath, block: Block) -> str:
    """A key path as it is written in a spec file."""
    tables = {"policy": f"policies.{block.policy}", "env": f"env.{block.env}".removesuffix(".")}
    return ".".join([tables.get(path[0], path[0]), *path[1:]])


def _compare(before: _Parameters, now: _Parameters, block: Block) -> tuple[list[str], list[str]]:
    """Describe the keys that have changed, and the edits to the source of the user's code."""
    keys, edits = [], []
    for path in before.values | now.values:
        if before.positions_in(now, [path]):
            continue
        old, new = before.values.get(path, _ABSENT), now.values.get(path, _ABSENT)
        name = _format_path(path, block)
        if path[-2:-1] == ("code_uses",):
            # A name appears or disappears only along with another edit, or if none were recorded.
            if _ABSENT not in (old, new):
                owner = _format_path(path[:-2], block)
                edits.append(f"`{path[-1]}`, which {owner} uses, has changed")
        elif path[-1] == "code" or all(_FUNCTION.fullmatch(str(value)) for value in (old, new)):
            edits.append(f"the code of {name.removesuffix('.code')} has changed")
        elif _ABSENT in (old, new):
            keys.append(f"{name} was {'added' if old is _ABSENT else 'removed'}")
        else:
            keys.append(f"{name} was {reprlib.repr(old)} and is now {reprlib.repr(new)}")
    return keys, edits


def _changed_data(stored: Stage, block: Block, wanted: Stage, candidate: Block) -> Iterator[str]:
    """Name the files or arrays that the stored `block` read, and `candidate` does not."""
    before, now = (
        [report["sha256"] for report in stage.data if report.get("env", "") == env]
        for stage, env in ((stored, block.env), (wanted, candidate.env))
    )
    for digests in before:
        if digests not in now:
            names = {name for name, _ in digests.items() ^ (now[0] if now else {}).items()}
            yield from (f"the data in {name} has changed" for name in sorted(names))


def fingerprints_of(grid: Grid) -> Fingerprints:
    """Fingerprint one cell of each group. The others differ only in numbers that the spec lists."""
    blocks: list[list[list[Any]]] = [[] for _ in grid.layout.blocks]
    for group in grid.groups:
        if found := grid.fingerprint(group.block, cell := int(group.cells[0])):
            blocks[group.block].append([cell, found.digest])
    return Fingerprints(blocks, toolchain() if any(blocks) else "")


class _StageMatcher:
    """Compares the stages of a folder with the wanted one."""

    def __init__(self, stored: Manifest, wanted: Manifest, grid: Grid) -> None:
        self.stored, self.wanted, self.grid = stored, wanted, grid
        self.by_source_only: list[str] = []  # the blocks whose programs could not be compared

    def _changed_program(self, index: int, placement: Placement, edits: list[str]) -> list[str]:
        """The reasons to refuse the code of a last-stage block, given the `edits` to its source."""
        old, new, grid = self.stored.fingerprints, self.wanted.fingerprints, self.grid
        assert new is not None
        title, was = grid.layout.blocks[placement.block].title, old and old.blocks[index]
        unnamed = [f"{title} runs another program: a function or a value that it uses has changed"]
        if not was and not new.blocks[placement.block]:
            return edits
        if old is not None:
            cells = placement.map_cells(np.array([cell for cell, _ in was or ()], int), grid.layout)
            now = [found for cell in cells if (found := grid.fingerprint(placement.block, cell))]
            if not was or not now:  # a method was put into a built-in class, or taken out
                return edits or unnamed
            if [found.digest for found in now] == [digest for _, digest in was]:
                return [] if all(found.complete for found in now) else edits
            if old.traced_by == new.traced_by:
                return edits or unnamed
        self.by_source_only += [] if edits else [title]
        return edits

    def _place_block(self, stage: Stage, index: int, only: int | None) -> Placement | list[str]:
        """Place a stored block in the wanted grid, or return the changes that prevent it.

        An unnamed environment may match any named one. A block of an earlier stage must go to the
        block `only`, which its successor in the last stage went to.
        """
        block, wanted, spec = stage.layout.blocks[index], self.wanted.last, self.grid.spec
        if block.policy not in spec.policies:
            return [f"policies.{block.policy} was removed"]
        refusals = []
        for position, candidate in enumerate(wanted.layout.blocks):
            fits = candidate.policy == block.policy and block.env in ("", candidate.env)
            if not fits or only not in (None, position):
                continue
            before = _Parameters.of(stage, block, spec, candidate)
            now = _Parameters.of(wanted, candidate, spec, candidate)
            keys, edits = _compare(before, now, candidate)
            positions = before.placed_in(now)
            unpaired = [
                f"the entries along {d} are paired otherwise" for d in positions if not positions[d]
            ]
            if found := [*(keys or unpaired), *_changed_data(stage, block, wanted, candidate)]:
                refusals.append(found + edits)
                continue
            placement = Placement(position, positions)
            if only is not None or not (found := self._changed_program(index, placement, edits)):
                return placement
            refusals.append(found)
        return min(refusals, key=len, default=[f"env.{block.env} was removed"])

    def placements(self, stage: Stage, targets: Iterable[int | None]) -> list[Placement]:
        placed = [self._place_block(stage, index, only) for index, only in enumerate(targets)]
        found = [change for item in placed if isinstance(item, list) for change in item]
        if (before := stage.layout.trials) > (now := self.grid.spec.trials):
            found.append(f"trials was {before} and is now {now}, and can only be raised")
        if found:
            raise InputError("; ".join(list(dict.fromkeys(found))[:_MAX_REPORTED]))
        return [item for item in placed if isinstance(item, Placement)]


def grow_manifest(stored: Manifest, wanted: Manifest, grid: Grid) -> Manifest:
    """The manifest of the wanted sweep, with a place in it for every stored trial."""
    matcher, (*earlier, last) = _StageMatcher(stored, wanted, grid), stored.stages
    newest = matcher.placements(last, [None] * len(last.layout.blocks))
    placements = [
        matcher.placements(stage, (newest[old.block].block for old in stage.placements or ()))
        for stage in earlier
    ]
    if titles := ", ".join(matcher.by_source_only):
        warnings.warn(
            f"the stored trials of {titles} are from another version of JAX or "
            "bwcro_jax, so only the text of the code and the values that it names were compared",
            stacklevel=7,
        )
    stages = [
        dataclasses.replace(stage, placements=placed)
        for stage, placed in zip(stored.stages, [*placements, newest], strict=True)
    ]
    return dataclasses.replace(wanted, stages=[*stages, wanted.last])
