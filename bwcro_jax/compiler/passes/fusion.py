"""Loop fusion: decides which arrays are stored, and in which loop each is computed.

An array that one loop reads once is inlined: that loop computes each element as it needs it.
Any other is stored, by the first loop that reads it if their shapes agree, or else by its own.
"""

import collections
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from bwcro_jax.compiler.ir import Op, Region, Stride, Value

_FREE_OPS = ("const", "empty", "iota")
_MAX_INLINE_DEPTH = 24  # of chained index transformations, over which codegen recurses
_CHEAP_FUNCTIONS = {"add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge", "and", "or"}


class Access(NamedTuple):
    """How a loop reads an array. `path` is empty if iteration i reads element i."""

    loop: Op | None
    path: tuple[Hashable, ...] = ()
    repeated: bool = False


class FusionPlan:
    """`inlined` operations are computed where they are read, and `fused` ones in another's loop."""

    def __init__(self, program: Region) -> None:
        self.inlined: set[Op] = set()
        self.fused: set[Op] = set()
        self.fused_into: dict[Op, list[Op]] = {}
        self._overwritten = {op.inputs[0] for op in program.walk() if op.kind == "put"}
        self._rewritten: set[Op] = set()  # takes of the very elements that their reader puts
        self._visit(program)
        self._sources: dict[Op, set[Value]] = {}  # of the inlined operations
        for op in program.walk():
            if op in self.inlined:
                self._sources[op] = self.sources(op.inputs[op in self._rewritten :])

    def loops(self, region: Region) -> list[Op]:
        """The operations that are emitted on their own."""
        return [op for op in region.ops if op not in self.inlined and op not in self.fused]

    def sources(self, values: Iterable[Value]) -> set[Value]:
        """The stored values that must be read to compute `values`."""
        found: set[Value] = set()
        for value in values:
            found |= self._sources[value.op] if value.op and value.op in self.inlined else {value}
        return found

    def operand_reads(self, op: Op, operands: Iterable[Value]) -> set[Value]:
        """The stored values that `op` reads for `operands`, and for what is fused into it."""
        fused = (value for producer in self.fused_into.get(op, ()) for value in producer.inputs)
        return self.sources([*operands, *fused])

    def fused_values(self, op: Op) -> list[Value]:
        return [value for producer in self.fused_into.get(op, ()) for value in producer.outputs]

    def reads_in_step(self, op: Op) -> list[Value]:
        """The stored values of which iteration i of this loop reads element i, and no other."""
        own = [op, *self.fused_into.get(op, ())]
        stack, in_step, seen = list(own), list[Value](), set(own)
        others = self.sources(x for region in op.regions for x in region.captures())
        while stack:
            reader = stack.pop()
            for position, x in enumerate(reader.inputs):
                if reader.kind in ("view", "reshape") or (reader.kind, position) == ("take", 0):
                    others |= self.sources([x])
                elif x.op is None or x.op not in self.inlined:
                    in_step.append(x)
                elif x.op not in seen:
                    seen.add(x.op)
                    stack.append(x.op)
        return [x for x in in_step if x not in others]

    def reads(self, op: Op) -> set[Value]:
        return self.operand_reads(op, op.uses())

    def _visit(self, region: Region) -> None:
        """Plan a region in reverse order, so that each operation's consumers are already placed."""
        position: dict[Op | None, int] = {op: i for i, op in enumerate(region.ops)}
        position[None] = len(region.ops)
        reads: dict[Value, set[Access]] = collections.defaultdict(set)
        depths = collections.Counter[Value]()
        for result in region.results:
            reads[result].add(Access(None, ("result",), repeated=True))
        for op in reversed(region.ops):
            consumers = set().union(*(reads[output] for output in op.outputs))
            depth = max(depths[output] for output in op.outputs)
            if depth > _MAX_INLINE_DEPTH and op.kind in ("map", "take", "reshape"):
                accesses = {Access(op)}
            else:
                accesses = self._place(op, consumers, position)
            for index, value in enumerate(op.inputs):
                if op in self.inlined or op in self.fused:
                    depths[value] = max(depths[value], depth + (op.kind != "map"))
                reads[value] |= {_input_access(op, index, read) for read in accesses}
            for inner in op.regions:
                self._visit(inner)
                for value in inner.captures():
                    reads[value].add(Access(op, ("capture",), repeated=True))

    def _place(self, op: Op, reads: set[Access], position: dict[Op | None, int]) -> set[Access]:
        """Inline or fuse an operation, or give it a loop. Returns how its elements are visited."""
        scalar = not op.outputs[0].shape
        if op.kind in _FREE_OPS or (op.kind in ("view", "reshape") and not scalar):
            self.inlined.add(op)
            return reads
        if op.kind == "take" and not scalar and len(reads) == 1 and _is_rewritten(op, *reads):
            self._rewritten.add(op)
            self.inlined.add(op)
            return reads
        # A delayed read of an array that is updated in place would force a copy of all of it.
        updated_in_place = op.kind == "take" and op.inputs[0] in self._overwritten
        if scalar or updated_in_place or op.kind not in ("map", "take"):
            return {Access(op)}
        in_contraction = any(r.repeated and r.loop and r.loop.kind == "fold" for r in reads)
        once = len(reads) == 1 and not any(read.repeated for read in reads)
        cheap = _is_outer_product(op) and op.outputs[0] not in self._overwritten
        if once or (cheap and not in_contraction):
            self.inlined.add(op)
            return reads
        first = min((read.loop for read in reads), key=position.__getitem__)
        if first is None or {read for read in reads if read.loop is first} != {Access(first)}:
            return {Access(op)}
        self.fused_into.setdefault(first, []).insert(0, op)
        self.fused.add(op)
        return {Access(first)}


def _is_rewritten(take: Op, read: Access) -> bool:
    """Whether it is the `x[i]` of `x.at[j].set(f(x[i]))`, where f is elementwise.

    The two slices are then the same or apart, so no update reads what an earlier one wrote.
    """
    put, path = read.loop, [x for x in read.path if isinstance(x, Op) and x.kind == "view"]
    if not (put and put.kind == "put" and put.inputs[0] is take.inputs[0]):
        return False
    if read.repeated or len(read.path) > len(path[:1]):
        return False
    shape = put.inputs[1].shape
    strides = path[0].attribute if path else list(map(Stride, range(len(shape))))
    covered = set()
    for taken, placed in zip(take.inputs[1:], put.inputs[2:], strict=True):
        if taken.op and placed.op and taken.kind == placed.kind == "iota":
            if strides[taken.op.attribute] != Stride(placed.op.attribute):
                return False
            covered.add(placed.op.attribute)
        elif taken.shape or placed.shape:
            return False
    return all(size == 1 or axis in covered for axis, size in enumerate(shape))


def _is_outer_product(op: Op) -> bool:
    """Whether it is a cheap function of broadcasts, so as quick to recompute as to load."""

    def is_cheap(x: Value) -> bool:
        is_broadcast = x.op is not None and x.kind == "view" and x.op.inputs[0].size < x.size
        return is_broadcast or not x.shape or x.kind == "iota"

    return op.kind == "map" and op.attribute in _CHEAP_FUNCTIONS and all(map(is_cheap, op.inputs))


def _input_access(op: Op, index: int, read: Access) -> Access:
    """The access to input `index` of `op` that results from this access to its output."""
    if op.kind in ("view", "reshape"):
        is_broadcast = op.outputs[0].size > op.inputs[0].size
        return Access(read.loop, (*read.path, op), read.repeated or is_broadcast)
    if op.kind == "take" and index == 0:
        return Access(read.loop, (*read.path, op), repeated=True)
    if op.kind == "while" or (op.kind == "put" and index == 0):
        return Access(op, ("copy", index))
    return read
