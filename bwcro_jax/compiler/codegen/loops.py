"""Emits the loops that store arrays: those of `map`, `take`, `put` and `fold`."""

import itertools
import math
from collections.abc import Callable, Sequence

from bwcro_jax.compiler.codegen.assembler import Reg
from bwcro_jax.compiler.codegen.elements import Elements
from bwcro_jax.compiler.codegen.memory import Allocator, Buffer, Index
from bwcro_jax.compiler.ir import Op, Region, Shape, Value
from bwcro_jax.compiler.passes.fusion import Plan

# A region's results for scalar arguments.
Evaluate = Callable[[Region, Sequence[Reg]], list[Reg]]

_LIGHT_COST = 8  # of an item that is mostly loads, which a tile of outputs can share


class Loops:
    """`accumulators` is how many vectors of running totals the processor's registers can hold."""

    def __init__(
        self,
        elements: Elements,
        memory: Allocator,
        plan: Plan,
        varying: set[Value],
        evaluate: Evaluate,
        accumulators: int,
    ) -> None:
        self.elements, self.memory, self.plan, self.varying = elements, memory, plan, varying
        self.evaluate, self.accumulators = evaluate, accumulators

    def allocate(self, value: Value) -> Buffer:
        return self.memory.new(value.shape, value.dtype, value in self.varying)

    def copy(self, value: Value, target: Buffer, mask: Reg | None = None) -> Buffer:
        elements = self.elements
        if value.kind != "empty":
            cost = elements.cost([value]) + 1
            elements.nest(
                value.shape, cost, lambda i: target.store(i, elements.get(value, i), mask)
            )
        return target

    def _ridden(self, op: Op) -> dict[Value, Buffer]:
        riders = self.plan.riders.get(op, ())
        return {value: self.allocate(value) for rider in riders for value in rider.outputs}

    def _store_all(self, buffers: dict[Value, Buffer], index: Index) -> None:
        for value, buffer in buffers.items():
            buffer.store(index, self.elements.get(value, index))

    def _fill(self, buffers: dict[Value, Buffer], shape: Shape) -> None:
        cost = self.elements.cost(buffers) + len(buffers)
        self.elements.nest(shape, cost, lambda index: self._store_all(buffers, index))

    def store(self, op: Op) -> None:
        elements = self.elements
        if not op.outputs[0].shape:
            elements.stored |= {value: elements.get(value) for value in op.outputs}
            return
        buffers = self._ridden(op) | {value: self.allocate(value) for value in op.outputs}
        self._fill(buffers, op.outputs[0].shape)
        elements.stored |= buffers

    def put(self, op: Op, target: Buffer, mask: Reg | None) -> None:
        """Make the changes in `target`, which holds the old array."""
        elements, (old, new, *indices), ridden = self.elements, op.inputs, self._ridden(op)
        staged: dict[Value, Buffer] = {}
        if new.shape and old in self.plan.operand_reads(op, [new, *indices]):
            # What it writes is computed from what it overwrites.
            lazy = [x for x in (new, *indices) if x.shape and x not in ridden and x.kind != "iota"]
            staged = {x: self.allocate(x) for x in lazy if x not in elements.stored}
            self._fill(ridden | staged, new.shape)
            elements.stored |= ridden | staged
            ridden = {}

        def one(index: Index) -> None:
            self._store_all(ridden, index)
            value = elements.get(new, index)
            place = tuple(
                elements.get(x, index) if axis in op.attribute else elements.position(x, index)
                for axis, x in enumerate(indices)
            )

            def combined(before: Reg) -> Reg:
                return self.evaluate(op.regions[0], [before, value])[0]

            target.put(place, op.attribute, combined if op.regions else value, mask)

        lanes_differ = not self.varying.isdisjoint(indices)
        elements.nest(new.shape, elements.cost([new, *indices]) + (20 if lanes_differ else 1), one)
        for value in staged:
            self.memory.release(elements.buffer(value))
            del elements.stored[value]
        elements.stored |= ridden

    def fold(self, op: Op) -> None:
        elements, ridden = self.elements, self._ridden(op)
        starts, items = op.inputs[: len(op.outputs)], op.inputs[len(op.outputs) :]
        shape = op.outputs[0].shape
        summed, outputs = items[0].shape[len(shape) :], list(map(self.allocate, op.outputs))
        cost = elements.cost(items) + len(op.regions[0].ops)

        def tile(places: Sequence[Index]) -> None:
            """Several outputs at once, which share their loads and hide each other's latency."""
            totals = [[self.memory.new((), o.dtype, o.varying) for o in outputs] for _ in places]
            for cells in totals:
                for cell, start in zip(cells, starts, strict=True):
                    cell.store((), elements.get(start))

            def turn(position: Index) -> None:
                for place, cells in zip(places, totals, strict=True):
                    self._store_all(ridden, (*place, *position))
                    operands = [elements.get(item, (*place, *position)) for item in items]
                    results = self.evaluate(op.regions[0], [*(c.load() for c in cells), *operands])
                    for cell, result in zip(cells, results, strict=True):
                        cell.store((), result)

            elements.nest(summed, cost * len(places), turn)
            for place, cells in zip(places, totals, strict=True):
                for output, cell in zip(outputs, cells, strict=True):
                    output.store(place, cell.load())

        room = self.accumulators // len(outputs) if cost <= _LIGHT_COST else 1
        if 0 not in shape:
            self._tiles(shape, _tile_shape(shape, room), tile)
        for value, output in zip(op.outputs, outputs, strict=True):
            elements.stored[value] = output if shape else output.load()
        elements.stored |= ridden

    def _tiles(
        self,
        shape: Shape,
        tile: Shape,
        body: Callable[[Sequence[Index]], None],
        runs: tuple[Sequence[int | Reg], ...] = (),
    ) -> None:
        if not shape:
            body(list(itertools.product(*runs)))
            return

        def along(run: Sequence[int | Reg]) -> None:
            self._tiles(shape[1:], tile[1:], body, (*runs, run))

        whole = shape[0] - shape[0] % tile[0]
        if whole == tile[0]:
            along(range(whole))
        else:
            self.elements.asm.count(
                whole, tile[0], lambda i: along([i, *(i + n for n in range(1, tile[0]))])
            )
        if whole < shape[0]:
            along(range(whole, shape[0]))


def _tile_shape(shape: Shape, room: int) -> Shape:
    """Sizes for the last two axes, with at most `room` outputs, that take the fewest loads."""

    def loads(tile: Shape) -> tuple[int, int]:
        counts = [-(-size // part) for size, part in zip(shape[-2:], tile, strict=True)]
        ragged = sum(size % part > 0 for size, part in zip(shape[-2:], tile, strict=True))
        return math.prod(counts) * (sum(tile) + 2), ragged

    options = itertools.product(*(range(1, min(size, 8) + 1) for size in shape[-2:]))
    best = min((tile for tile in options if math.prod(tile) <= max(room, 1)), key=loads)
    return (1,) * (len(shape) - len(best)) + best
