"""Decides which arrays are stored, and in which loop each is computed.

An array that one loop reads once is never stored: that loop computes each element as it needs it.
Any other is stored, by the first loop that reads it if their shapes agree, or else by its own.
"""

import collections
import dataclasses
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from bwcro_jax.compiler.ir import Op, Region, Value

_FREE = ("const", "empty", "iota")
_DEEPEST = 24  # lazy changes of index in a row, each of which is a recursion when it is emitted
_CHEAP = {"add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge", "and", "or"}


class Read(NamedTuple):
    """A loop's use of an array. `path` is empty if it reads element i on turn i."""

    loop: Op | None
    path: tuple[Hashable, ...] = ()
    repeated: bool = False


@dataclasses.dataclass
class Plan:
    """`lazy` operations are computed where they are read, and `riders` in the loop of another."""

    lazy: set[Op] = dataclasses.field(default_factory=set)
    riders: dict[Op, list[Op]] = dataclasses.field(default_factory=dict)
    riding: set[Op] = dataclasses.field(default_factory=set)
    _sources: dict[Op, frozenset[Value]] = dataclasses.field(default_factory=dict)

    def loops(self, region: Region) -> list[Op]:
        return [op for op in region.ops if op not in self.lazy and op not in self.riding]

    def sources(self, values: Iterable[Value]) -> set[Value]:
        """The stored values that are read to get these."""
        found: set[Value] = set()
        for value in values:
            found |= self._sources[value.op] if value.op and value.op in self.lazy else {value}
        return found

    def operand_reads(self, op: Op, operands: Iterable[Value]) -> set[Value]:
        """What an operation's loop reads for these operands, and for its riders."""
        ridden = (value for rider in self.riders.get(op, ()) for value in rider.inputs)
        return self.sources([*operands, *ridden])

    def reads(self, op: Op) -> set[Value]:
        return self.operand_reads(op, op.needs())


def plan_loops(program: Region) -> Plan:
    plan = Plan()
    ops = [op for region in program.nested() for op in region.ops]
    _Planner(plan, {op.inputs[0] for op in ops if op.kind == "put"}).visit(program)
    _note_sources(plan, program)
    return plan


def _note_sources(plan: Plan, region: Region) -> None:
    for op in region.ops:
        if op in plan.lazy:
            plan._sources[op] = frozenset(plan.sources(op.inputs))
        for inner in op.regions:
            _note_sources(plan, inner)


def _is_outer_product(op: Op) -> bool:
    """Whether an element is as quick to compute as to load."""

    def small(x: Value) -> bool:
        spread = x.op is not None and x.kind == "view" and x.op.inputs[0].size < x.size
        return spread or not x.shape or x.kind == "iota"

    return op.kind == "map" and op.attribute in _CHEAP and all(map(small, op.inputs))


@dataclasses.dataclass
class _Planner:
    plan: Plan
    overwritten: set[Value]

    def visit(self, region: Region) -> None:
        """From the last operation to the first, so that each one's readers are known."""
        position: dict[Op | None, int] = {op: i for i, op in enumerate(region.ops)}
        position[None] = len(region.ops)
        reads: dict[Value, set[Read]] = collections.defaultdict(set)
        depths = collections.Counter[Value]()
        for result in region.results:
            reads[result].add(Read(None, ("result",), repeated=True))
        for op in reversed(region.ops):
            own = set().union(*(reads[output] for output in op.outputs))
            depth = max(depths[output] for output in op.outputs)
            if depth > _DEEPEST and op.kind in ("map", "take", "reshape"):
                turns = {Read(op)}
            else:
                turns = self._place(op, own, position)
            for index, value in enumerate(op.inputs):
                if op in self.plan.lazy or op in self.plan.riding:
                    depths[value] = max(depths[value], depth + (op.kind != "map"))
                reads[value] |= {_through(op, index, read) for read in turns}
            for inner in op.regions:
                self.visit(inner)
                for value in inner.captures():
                    reads[value].add(Read(op, ("capture",), repeated=True))

    def _place(self, op: Op, reads: set[Read], position: dict[Op | None, int]) -> set[Read]:
        """Choose where an operation is computed. Returns how loops go over its elements."""
        scalar = not op.outputs[0].shape
        if op.kind in _FREE or (op.kind in ("view", "reshape") and not scalar):
            self.plan.lazy.add(op)
            return reads
        # A late read of an array that is changed in place would force a copy of all of it.
        urgent = op.kind == "take" and op.inputs[0] in self.overwritten
        if scalar or urgent or op.kind not in ("map", "take"):
            return {Read(op)}
        in_products = any(r.repeated and r.loop and r.loop.kind == "fold" for r in reads)
        once = len(reads) == 1 and not any(read.repeated for read in reads)
        if once or (
            _is_outer_product(op) and not in_products and op.outputs[0] not in self.overwritten
        ):
            self.plan.lazy.add(op)
            return reads
        first = min((read.loop for read in reads), key=position.__getitem__)
        if first is None or {read for read in reads if read.loop is first} != {Read(first)}:
            return {Read(op)}
        self.plan.riders.setdefault(first, []).insert(0, op)
        self.plan.riding.add(op)
        return {Read(first)}


def _through(op: Op, index: int, read: Read) -> Read:
    """How a loop reads one input of an operation whose elements it goes over in this way."""
    if op.kind in ("view", "reshape"):
        spreads = op.outputs[0].size > op.inputs[0].size
        return Read(read.loop, (*read.path, op), read.repeated or spreads)
    if op.kind == "take" and index == 0:
        return Read(read.loop, (*read.path, op), repeated=True)
    if op.kind == "while" or (op.kind == "put" and index == 0):
        return Read(op, ("copy", index))
    return read
