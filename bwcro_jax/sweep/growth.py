"""Finds the cells of a stored sweep in a larger one, or names the change that would alter them."""

import dataclasses
import reprlib
from collections.abc import Hashable, Iterator

from bwcro_jax.archive import Json
from bwcro_jax.errors import InputError
from bwcro_jax.spec.identity import Place, entries
from bwcro_jax.spec.keys import Spec
from bwcro_jax.sweep.store.layout import Block, Placement
from bwcro_jax.sweep.store.manifest import Manifest, Stage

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


def _changes(before: _Side, now: _Side, block: Block) -> Iterator[str]:
    for place in before.values | now.values:
        old, new = before.values.get(place, _ABSENT), now.values.get(place, _ABSENT)
        if before.is_within(now, place):
            continue
        if place[-2:-1] == ("code_uses",):
            # A name comes or goes only with other code, or since a version that recorded none.
            if _ABSENT not in (old, new):
                yield f"`{place[-1]}`, which {_spelt(place[:-2], block)} uses, has changed"
        elif place[-1] == "code":
            yield f"the code of {_spelt(place[:-1], block)} has changed"
        elif _ABSENT in (old, new):
            yield f"{_spelt(place, block)} was {'added' if old is _ABSENT else 'removed'}"
        else:
            yield f"{_spelt(place, block)} was {reprlib.repr(old)} and is now {reprlib.repr(new)}"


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


def _placed(stage: Stage, block: Block, wanted: Stage, spec: Spec) -> Placement | list[str]:
    """Where a stored block lies now, or why it has no place. An environment may gain a name."""
    if block.policy not in spec.policies:
        return [f"policies.{block.policy} was removed"]
    refusals = []
    for index, candidate in enumerate(wanted.layout.blocks):
        if candidate.policy == block.policy and block.env in ("", candidate.env):
            before = _Side.of(stage, block, spec, candidate)
            now = _Side.of(wanted, candidate, spec, candidate)
            digests = _digests(stage.data, block.env), _digests(wanted.data, candidate.env)
            if not (found := [*_changes(before, now, candidate), *_changed_data(*digests)]):
                return Placement(index, _positions(before, now))
            refusals.append(found)
    return min(refusals, key=len, default=[f"env.{block.env} was removed"])


def grown(stored: Manifest, wanted: Stage, spec: Spec) -> Manifest:
    """The manifest of the wanted sweep, with a place in it for every stored trial."""
    earlier = []
    for stage in reversed(stored.stages):
        placed = [_placed(stage, block, wanted, spec) for block in stage.layout.blocks]
        found = [change for item in placed if isinstance(item, list) for change in item]
        if (before := stage.layout.trials) > spec.trials:
            found.append(f"trials was {before} and is now {spec.trials}, and can only be raised")
        if found:
            raise InputError("; ".join(list(dict.fromkeys(found))[:_MOST_NAMED]))
        placements = [item for item in placed if isinstance(item, Placement)]
        earlier.append(dataclasses.replace(stage, placements=placements))
    return Manifest([*reversed(earlier), wanted])
