"""Emits regions: who owns which buffer, and how lanes take different branches and turns.

A region owns a buffer if nothing reads it afterwards, and may then change it in place at its last
read. Where lanes diverge, every lane runs every needed branch. A buffer that also holds the values
of lanes that are sitting out is `shared`, and is written only under the mask.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from bwcro_jax.compiler.codegen.assembler import Reg
from bwcro_jax.compiler.codegen.elements import Elements
from bwcro_jax.compiler.codegen.loops import Loops
from bwcro_jax.compiler.codegen.memory import Allocator, Buffer, both
from bwcro_jax.compiler.ir import UINT32, Op, Region, Value
from bwcro_jax.compiler.passes.fusion import Plan


@dataclasses.dataclass(frozen=True)
class _Lanes:
    """The lanes that are running, if not all, and the buffers that others have a stake in."""

    mask: Reg | None = None
    shared: frozenset[str] = frozenset()

    def guard(self, buffer: Buffer) -> Reg | None:
        return self.mask if buffer.pointer in self.shared else None

    def narrowed(self, test: Reg, buffers: Iterable[Buffer]) -> "_Lanes":
        if not test.varying:
            return self
        return _Lanes(both(self.mask, test), self.shared | {b.pointer for b in buffers})


class Emitter:
    def __init__(
        self,
        elements: Elements,
        memory: Allocator,
        plan: Plan,
        varying: set[Value],
        accumulators: int,
    ) -> None:
        self.asm, self.elements, self.memory, self.plan = elements.asm, elements, memory, plan
        self.varying = varying if self.asm.width > 1 else set()
        self.loops = Loops(elements, memory, plan, self.varying, self._evaluate, accumulators)

    def _evaluate(self, region: Region, arguments: Sequence[Reg]) -> list[Reg]:
        self.elements.stored.update(zip(region.arguments, arguments, strict=True))
        with self.asm.scope(), self.running(region, set(), _Lanes()):
            return [self.elements.get(result) for result in region.results]

    @contextlib.contextmanager
    def running(self, region: Region, lent: set[Value], lanes: _Lanes = _Lanes()) -> Iterator[None]:
        """Emit a region that owns the `lent` values. Its results can be read inside the `with`."""
        stored, plan = self.elements.stored, self.plan
        loops = plan.loops(region)
        reads = [plan.reads(op) for op in loops]
        last = {value: position for position, values in enumerate(reads) for value in values}
        last |= dict.fromkeys(plan.sources(region.results), len(loops))
        arrays = {
            value for op in region.ops if op not in plan.lazy for value in op.outputs if value.shape
        }
        borrowed = {self.elements.buffer(value).pointer for value in lent}
        for position, op in enumerate(loops):
            dying = {
                x for x in reads[position] if last[x] == position and (x in arrays or x in lent)
            }
            self._emit(op, {value for value in dying if value in stored}, lanes)
            kept = {self.elements.buffer(value).pointer for value in op.outputs if value.shape}
            for buffer in map(self.elements.buffer, sorted(dying, key=self._pointer)):
                if buffer.pointer not in kept | borrowed:
                    self.memory.release(buffer)
        yield
        for op in region.ops:
            for value in op.outputs if op not in plan.lazy else ():
                del stored[value]

    def _pointer(self, value: Value) -> str:
        return self.elements.buffer(value).pointer

    def _emit(self, op: Op, dying: set[Value], lanes: _Lanes) -> None:
        if op.kind == "put":
            target = self._writable(op.inputs[0], op.outputs[0], dying - set(op.inputs[1:]))
            self.loops.put(op, target, lanes.guard(target))
            self._bind(op.outputs, [target])
        elif op.kind == "fold":
            self.loops.fold(op)
        elif op.kind == "cond":
            self._cond(op, dying, lanes)
        elif op.kind == "while":
            self._while(op, dying, lanes)
        else:
            self.loops.store(op)

    def _can_become(self, old: Value, new: Value, dying: set[Value]) -> bool:
        return old in dying and self.elements.buffer(old).varying == (new in self.varying)

    def _writable(self, old: Value, new: Value, dying: set[Value]) -> Buffer:
        """A buffer for `new` that holds `old`: its own if that is no longer needed, else a copy."""
        if self._can_become(old, new, dying):
            dying.remove(old)
            return self.elements.buffer(old)
        return self.loops.copy(old, self.loops.allocate(new))

    def _bind(self, values: Sequence[Value], buffers: Sequence[Buffer]) -> None:
        for value, buffer in zip(values, buffers, strict=True):
            self.elements.stored[value] = buffer if value.shape else buffer.load()

    def _move(self, values: Sequence[Value], targets: Sequence[Buffer], lanes: _Lanes) -> None:
        """Set every target at once, though a value may be read from another's target."""
        stored, loops = self.elements.stored, self.loops
        moves = [
            (x, target)
            for x, target in zip(values, targets, strict=True)
            if stored.get(x) is not target
        ]
        written = {target.pointer for _, target in moves}
        sources = {
            x: {self._pointer(s) for s in self.plan.sources([x]) if s.shape} for x, _ in moves
        }
        staged = {x: loops.copy(x, loops.allocate(x)) for x in sources if sources[x] & written}
        before = {value: stored.get(value) for value in staged}
        stored |= staged
        for value, target in moves:
            loops.copy(value, target, lanes.guard(target))
        for value, place in before.items():
            self.memory.release(staged[value])
            del stored[value]
            stored |= {} if place is None else {value: place}

    def _cond(self, op: Op, dying: set[Value], lanes: _Lanes) -> None:
        which = self.elements.get(op.inputs[0]).bits_as(UINT32)
        # Every branch must see an array that all lanes share as it was.
        lent = {x for x in dying if self.elements.buffer(x).varying or not which.varying}
        targets, unclaimed = [], set(lent)
        for position, output in enumerate(op.outputs):
            handed_on = (branch.results[position] for branch in op.regions)
            old = next((x for x in handed_on if self._can_become(x, output, unclaimed)), None)
            targets.append(
                self.loops.allocate(output)
                if old is None
                else self._writable(old, output, unclaimed)
            )
        for number, branch in enumerate(op.regions):
            chosen = which >= number if branch is op.regions[-1] else which.eq(number)
            inner = lanes.narrowed(chosen, [*targets, *map(self.elements.buffer, lent)])
            test = inner.mask if chosen.varying and inner.mask is not None else chosen
            # A few selects cost less than a jump that may be mispredicted.
            trivial = (
                chosen.varying
                and not branch.ops
                and not any(
                    x.shape and self.elements.stored.get(x) is not t
                    for x, t in zip(branch.results, targets, strict=True)
                )
            )
            with (
                contextlib.nullcontext() if trivial else self.asm.when(test),
                self.running(branch, lent, inner),
            ):
                self._move(branch.results, targets, inner)
        self._bind(op.outputs, targets)

    def _while(self, op: Op, dying: set[Value], lanes: _Lanes) -> None:
        test, body = op.regions
        dying = dying - self.plan.sources(test.captures() | body.captures())
        carries = [
            self._writable(old, new, dying) for old, new in zip(op.inputs, op.outputs, strict=True)
        ]

        def goes_on() -> Reg:
            self._bind(test.arguments, carries)
            with self.running(test, set(), lanes):
                wanted = self.elements.get(test.results[0])
            return both(lanes.mask, wanted) if wanted.varying else wanted

        def one_turn(active: Reg) -> None:
            inner = lanes.narrowed(active, carries)
            self._bind(body.arguments, carries)
            with self.running(body, {x for x in body.arguments if x.shape}, inner):
                self._move(body.results, carries, inner)

        self.asm.repeat(goes_on, one_turn)
        self._bind(op.outputs, carries)
