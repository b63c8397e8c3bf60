"""Emits regions and control flow, with buffer reuse and masks for divergent lanes.

A region owns a buffer if nothing reads it afterwards, and may then update it in place at its last
use. Where lanes diverge, the whole vector runs each branch that any lane takes. A buffer that also
holds the values of inactive lanes is `shared`, and is written only under the mask.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from bwcro_jax.compiler.codegen.assembler import Reg
from bwcro_jax.compiler.codegen.elements import ElementEmitter
from bwcro_jax.compiler.codegen.loops import InPlace, LoopEmitter
from bwcro_jax.compiler.codegen.memory import Allocator, Buffer, and_mask, is_small
from bwcro_jax.compiler.ir import UINT32, Op, Region, Value
from bwcro_jax.compiler.passes.fusion import FusionPlan

_Move = tuple[Value, Buffer]


@dataclasses.dataclass(frozen=True)
class _ActiveLanes:
    """The mask of active lanes (None for all), and the buffers that inactive lanes still need."""

    mask: Reg | None = None
    shared: frozenset[str] = frozenset()

    def store_mask(self, buffer: Buffer) -> Reg | None:
        return self.mask if buffer.pointer in self.shared else None

    def narrow(self, test: Reg, buffers: Iterable[Buffer]) -> "_ActiveLanes":
        if not test.varying:
            return self
        return _ActiveLanes(and_mask(self.mask, test), self.shared | {b.pointer for b in buffers})


class RegionEmitter:
    """Emits a region's operations in order, and decides which buffer each may overwrite."""

    def __init__(
        self, allocator: Allocator, plan: FusionPlan, varying: set[Value], accumulators: int
    ) -> None:
        self.asm, self.allocator, self.plan = allocator.asm, allocator, plan
        self.elements = ElementEmitter(self.asm)
        self.varying = varying if self.asm.width > 1 else set()
        within_trial = allocator.width == 1
        self.loops = LoopEmitter(
            self.elements, allocator, plan, self.varying, self._evaluate, accumulators, within_trial
        )
        self.homes: dict[Value, Buffer] = {}  # where results will have to be

    def _evaluate(self, region: Region, arguments: Sequence[Reg]) -> list[Reg]:
        self.elements.stored.update(zip(region.arguments, arguments, strict=True))
        with self.asm.scope(), self.emit_region(region, set()):
            return [self.elements.get(result) for result in region.results]

    @contextlib.contextmanager
    def emit_region(
        self, region: Region, donated: set[Value], lanes: _ActiveLanes = _ActiveLanes()
    ) -> Iterator[None]:
        """Emit a region that may overwrite `donated`. Read its results inside the `with`."""
        stored, plan = self.elements.stored, self.plan
        loops = plan.loops(region)
        reads = [plan.reads(op) for op in loops]
        last = {value: position for position, values in enumerate(reads) for value in values}
        last |= dict.fromkeys(plan.sources(region.results), len(loops))
        defined = [value for op in region.ops if op not in plan.inlined for value in op.outputs]
        owned = donated | {value for value in defined if value.shape}
        borrowed = set(map(self._pointer, donated))  # may be overwritten, but not released
        for position, op in enumerate(loops):
            dying = {x for x in reads[position] if last[x] == position and x in owned}
            self._emit_op(op, {value for value in dying if value in stored}, lanes)
            kept = {self._pointer(x) for x in (*op.outputs, *plan.fused_values(op)) if x.shape}
            for buffer in map(self.elements.buffer, sorted(dying, key=self._pointer)):
                if buffer.pointer not in kept | borrowed:
                    self.allocator.release(buffer)
        yield
        for value in defined:
            del stored[value]

    def _pointer(self, value: Value) -> str:
        return self.elements.buffer(value).pointer

    def _emit_op(self, op: Op, dying: set[Value], lanes: _ActiveLanes) -> None:
        if op.kind == "put":
            target = self._writable(op.inputs[0], op.outputs[0], dying - set(op.inputs[1:]))
            self.loops.put(op, target, lanes.store_mask(target))
            self.elements.bind(op.outputs, [target])
        elif op.kind == "fold":
            self.loops.fold(op, self._in_place(op, dying, lanes))
        elif op.kind == "cond":
            self._emit_cond(op, dying, lanes)
        elif op.kind == "while":
            self._emit_while(op, dying, lanes)
        else:
            self.loops.store(op, self._in_place(op, dying, lanes))

    def _in_place(self, op: Op, dying: set[Value], lanes: _ActiveLanes) -> InPlace:
        """Pairs each large result of a loop with a dying operand that it can overwrite as it goes.

        Floats only, since an index must be in bounds in the inactive lanes too.
        """
        results = [*self.plan.fused_values(op), *(op.outputs if op.kind != "fold" else ())]
        results = [x for x in results if x.dtype.kind == "f" and not is_small(x.shape)]
        available, pairs, operands = set(dying), {}, self.plan.reads_in_step(op) if results else []
        for new in sorted(results, key=lambda x: x not in self.homes):
            for old in operands:
                if old.dtype == new.dtype and self._can_reuse(old, new, available):
                    buffer = self.elements.buffer(old)
                    if self.homes.get(new, buffer) is buffer:
                        available.remove(old)
                        pairs[new] = old, lanes.store_mask(buffer)
                        break
        return pairs

    def _can_reuse(self, old: Value, new: Value, dying: set[Value]) -> bool:
        return old in dying and self.elements.buffer(old).varying == (new in self.varying)

    def _writable(self, old: Value, new: Value, dying: set[Value]) -> Buffer:
        """A buffer for `new` that holds `old`: the same one if `old` dies here, or else a copy."""
        if self._can_reuse(old, new, dying):
            dying.remove(old)
            return self.elements.buffer(old)
        return self.loops.copy(old, self.loops.allocate(new))

    def _moves(self, values: Sequence[Value], targets: Sequence[Buffer]) -> list[_Move]:
        """The values that are not yet in their targets."""
        pairs = zip(values, targets, strict=True)
        return [(x, target) for x, target in pairs if self.elements.stored.get(x) is not target]

    def assign(
        self, values: list[Value], targets: list[Buffer], lanes: _ActiveLanes = _ActiveLanes()
    ) -> None:
        """Put each value in its target, unless it is there. One that reads a target is staged."""
        stored, loops, moves = self.elements.stored, self.loops, self._moves(values, targets)
        written = {target.pointer for _, target in moves}
        sources = {
            x: {self._pointer(s) for s in self.plan.sources([x]) if s.shape} for x, _ in moves
        }
        staged = {x: loops.copy(x, loops.allocate(x)) for x in sources if sources[x] & written}
        before = {value: stored[value] for value in staged if value in stored}
        stored |= staged
        for value, target in moves:
            loops.copy(value, target, lanes.store_mask(target))
        for value, buffer in staged.items():
            self.allocator.release(buffer)
            del stored[value]
        stored |= before

    def _cond_target(self, op: Op, position: int, available: set[Value]) -> Buffer:
        """The buffer for an output: that of a dying array which some branch returns, if any."""
        output = op.outputs[position]
        for old in (branch.results[position] for branch in op.regions):
            if self._can_reuse(old, output, available):
                return self._writable(old, output, available)
        return self.loops.allocate(output)

    def _emit_cond(self, op: Op, dying: set[Value], lanes: _ActiveLanes) -> None:
        selector = self.elements.get(op.inputs[0]).bitcast(UINT32)
        # Divergent branches all run, so none may overwrite a uniform array.
        donated = {x for x in dying if self.elements.buffer(x).varying or not selector.varying}
        available = set(donated)
        targets = [self._cond_target(op, i, available) for i in range(len(op.outputs))]
        for number, branch in enumerate(op.regions):
            chosen = selector >= number if branch is op.regions[-1] else selector.eq(number)
            inner = lanes.narrow(chosen, [*targets, *map(self.elements.buffer, donated)])
            test = inner.mask if chosen.varying and inner.mask is not None else chosen
            # A few selects cost less than a jump that may be mispredicted.
            has_work = branch.ops or any(x.shape for x, _ in self._moves(branch.results, targets))
            skippable = has_work or not chosen.varying
            guard = self.asm.if_any(test) if skippable else contextlib.nullcontext()
            self.homes.update(zip(branch.results, targets, strict=True))
            with guard, self.emit_region(branch, donated, inner):
                self.assign(branch.results, targets, inner)
        self.elements.bind(op.outputs, targets)

    def _emit_while(self, op: Op, dying: set[Value], lanes: _ActiveLanes) -> None:
        test, body = op.regions
        dying = dying - self.plan.sources(test.captures() | body.captures())
        carries = [
            self._writable(old, new, dying) for old, new in zip(op.inputs, op.outputs, strict=True)
        ]

        def emit_test() -> Reg:
            self.elements.bind(test.arguments, carries)
            with self.emit_region(test, set(), lanes):
                predicate = self.elements.get(test.results[0])
            return and_mask(lanes.mask, predicate) if predicate.varying else predicate

        def emit_body(active: Reg) -> None:
            inner = lanes.narrow(active, carries)
            self.elements.bind(body.arguments, carries)
            self.homes.update(zip(body.results, carries, strict=True))
            with self.emit_region(body, {x for x in body.arguments if x.shape}, inner):
                self.assign(body.results, carries, inner)

        self.asm.while_any(emit_test, emit_body)
        self.elements.bind(op.outputs, carries)
