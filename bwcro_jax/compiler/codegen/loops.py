"""Emits the loops that store arrays: those of `map`, `take`, `put` and `fold`."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from bwcro_jax.compiler.codegen.assembler import Reg
from bwcro_jax.compiler.codegen.elements import ElementEmitter
from bwcro_jax.compiler.codegen.functions import FUNCTIONS
from bwcro_jax.compiler.codegen.memory import Allocator, Buffer, Index, is_small
from bwcro_jax.compiler.codegen.nests import VECTOR, for_each, for_tiles
from bwcro_jax.compiler.ir import PARTIAL_TOTALS, Op, Region, Shape, Value
from bwcro_jax.compiler.passes.fusion import FusionPlan

_MAX_TILED_COST = 8  # a cheaper item is mostly loads, which a tile of outputs can share
_GATHER_COST = 5  # for each element; they are slow to compile as well

# For a result, the operand whose buffer it takes, and the mask under which it is written there.
InPlace = Mapping[Value, tuple[Value, Reg | None]]


@dataclasses.dataclass
class LoopEmitter:
    """If it vectorises `within_trial`, a vector holds neighbouring elements of one array."""

    elements: ElementEmitter
    allocator: Allocator
    plan: FusionPlan
    varying: set[Value]
    evaluate: Callable[[Region, Sequence[Reg]], list[Reg]]  # emits a region on scalar arguments
    accumulators: int  # how many vectors of running totals fit in registers
    within_trial: bool

    def allocate(self, value: Value) -> Buffer:
        return self.allocator.new(value.shape, value.dtype, value in self.varying)

    def copy(self, value: Value, target: Buffer, mask: Reg | None = None) -> Buffer:
        if value.kind != "empty":
            elements = self.elements
            self._fill([value], lambda i: target.store(i, elements.get(value, i), mask))
        return target

    def _buffers(self, values: Iterable[Value], in_place: InPlace) -> dict[Value, Buffer]:
        return {
            x: self.elements.buffer(in_place[x][0]) if x in in_place else self.allocate(x)
            for x in values
        }

    def _store_all(self, buffers: dict[Value, Buffer], index: Index, in_place: InPlace) -> None:
        for old, _ in in_place.values():
            self.elements.get(old, index)  # now, so that every later use has it in a register
        for x, buffer in buffers.items():
            buffer.store(index, self.elements.get(x, index), in_place.get(x, (x, None))[1])

    def _vector_axis(
        self, shape: Shape, reads: Sequence[Value], stores: int, regions: Iterable[Region] = ()
    ) -> int | None:
        """The axis of `shape` along which vectors save the most instructions, if any do."""
        is_plain = all(op.kind in ("map", "const") for region in regions for op in region.ops)
        if not (self.within_trial and is_plain) or is_small(reads[0].shape):
            return None
        cost = self.elements.cost(reads) + stores + 1

        def per_element(axis: int | None) -> float:
            if axis is None:
                return cost
            scatters = stores * (math.prod(shape[axis + 1 :]) > 1)
            apart = self.elements.gathers(reads, axis) + scatters
            return 1.5 * cost / min(shape[axis], VECTOR) + _GATHER_COST * apart

        return min([None, *reversed(range(len(shape)))], key=per_element)

    def _fill(self, values: Sequence[Value], store: Callable[[Index], None]) -> None:
        shape, cost = values[0].shape, self.elements.cost(values) + len(values)
        axis = self._vector_axis(shape, values, len(values))
        for_each(self.elements.asm, shape, cost, store, axis)

    def store(self, op: Op, in_place: InPlace) -> None:
        elements = self.elements
        if not op.outputs[0].shape:
            elements.stored |= {value: elements.get(value) for value in op.outputs}
            return
        buffers = self._buffers([*self.plan.fused_values(op), *op.outputs], in_place)
        self._fill(list(buffers), lambda index: self._store_all(buffers, index, in_place))
        elements.stored |= buffers

    def put(self, op: Op, target: Buffer, mask: Reg | None) -> None:
        """Emit the updates into `target`, which holds the old array."""
        elements, (old, new, *indices) = self.elements, op.inputs
        fused, staged = self._buffers(self.plan.fused_values(op), {}), dict[Value, Buffer]()
        if new.shape and old in self.plan.operand_reads(op, [new, *indices]):
            # The updates read the array that they overwrite, so compute them all first.
            arrays = [x for x in (new, *indices) if x.shape and x not in fused and x.kind != "iota"]
            staged = self._buffers((x for x in arrays if x not in elements.stored), {})
            if first := fused | staged:
                self._fill(list(first), lambda index: self._store_all(first, index, {}))
            elements.stored |= first
            fused = {}

        def update(index: Index) -> None:
            self._store_all(fused, index, {})
            value = elements.get(new, index)
            place = tuple(elements.position(x, index) for x in indices)

            def combine(before: Reg) -> Reg:
                return self.evaluate(op.regions[0], [before, value])[0]

            target.put(place, op.attribute, combine if op.regions else value, mask)

        # Updates may share a vector only if they go to different places.
        axis = self._vector_axis(new.shape, [new], 1, op.regions)
        axis = axis if any(_counts_along(x, axis) for x in indices) else None
        cost = elements.cost([new, *indices]) + (1 if self.varying.isdisjoint(indices) else 20)
        for_each(elements.asm, new.shape, cost, update, axis)
        for value in staged:
            self.allocator.release(elements.buffer(value))
            del elements.stored[value]
        elements.stored |= fused

    def fold(self, op: Op, in_place: InPlace) -> None:
        """Outputs are computed a tile at a time, so that they share loads and hide latency."""
        elements, asm = self.elements, self.elements.asm
        inits, items = op.inputs[: len(op.outputs)], op.inputs[len(op.outputs) :]
        fused = self._buffers(self.plan.fused_values(op), in_place)
        shape, outputs = op.outputs[0].shape, list(map(self.allocate, op.outputs))
        reduced, cost = items[0].shape[len(shape) :], elements.cost(items) + len(op.regions[0].ops)
        is_rounded = op.attribute in ("add", "mul") and inits[0].dtype.kind == "f"
        # Across trials, partial totals serve only to round as vectors within a trial do.
        partials = (PARTIAL_TOTALS,) if op.attribute and (is_rounded or self.within_trial) else ()
        axis = None if partials else self._vector_axis(shape, items, 0, op.regions)
        reduced_axis = len(reduced) - 1 if partials and self.within_trial else None

        def started(init: Value, varying: bool) -> Buffer:
            totals = self.allocator.new(partials, init.dtype, varying)
            self._for_totals(partials, lambda part: totals.store(part, elements.get(init)))
            return totals

        def tile(places: Sequence[Index]) -> None:
            flags = [output.varying or axis is not None for output in outputs]
            totals = [list(map(started, inits, flags)) for _ in places]

            def accumulate(position: Index) -> None:
                part = (_partial_of(position[-1]),) if partials else ()
                for place, slots in zip(places, totals, strict=True):
                    self._store_all(fused, (*place, *position), in_place)
                    operands = [elements.get(item, (*place, *position)) for item in items]
                    so_far = [slot.load(part) for slot in slots]
                    results = self.evaluate(op.regions[0], [*so_far, *operands])
                    for slot, result in zip(slots, results, strict=True):
                        slot.store(part, result)

            for_each(asm, reduced, cost * len(places), accumulate, reduced_axis)
            for place, slots in zip(places, totals, strict=True):
                for output, slot in zip(outputs, slots, strict=True):
                    output.store(place, self._merged(slot, op.attribute))

        is_tiled = cost <= _MAX_TILED_COST and (self.within_trial or not partials)
        most = self.accumulators // len(outputs) if is_tiled else 1
        if 0 not in shape:
            for_tiles(asm, shape, most, tile, axis, may_repeat=self.within_trial and not in_place)
        elements.bind(op.outputs, outputs)
        elements.stored |= fused

    def _for_totals(self, shape: Shape, body: Callable[[Index], None]) -> None:
        for_each(self.elements.asm, shape, 1, body, 0 if self.within_trial else None)

    def _merged(self, totals: Buffer, monoid: str) -> Reg:
        """The one total, or the partial ones: their second half joins the first, and so on."""
        half = math.prod(totals.shape)

        def merge(part: Index) -> None:
            total = FUNCTIONS[monoid].emit(totals.load(part), totals.load((part[0] + half,)))
            assert isinstance(total, Reg)
            totals.store(part, total)

        while half := half // 2:
            self._for_totals((half,), merge)
        return totals.load((0,) * len(totals.shape))


def _partial_of(position: int | Reg) -> int | Reg:
    """The partial total that an item joins. A vector of items starts at the first."""
    if isinstance(position, Reg) and position.varying:
        return position.asm.ramp()
    return position & (PARTIAL_TOTALS - 1)


def _counts_along(index: Value, axis: int | None) -> bool:
    """Whether it is the position on this axis, plus a number."""
    if index.op and index.kind == "map" and index.op.attribute == "add":
        arrays = [x for x in index.op.inputs if x.shape]
        return len(arrays) == 1 and _counts_along(arrays[0], axis)
    return index.op is not None and index.kind == "iota" and index.op.attribute == axis
