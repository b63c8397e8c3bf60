"""Emits the code for one tile of a program's lanes, and optimises the module around it.

It reads the pointers `%p0`, `%p1`, ...: the arguments as `Signature` lists them, then the program's
constants, then its results. `%scratch` is its own memory.
"""

import dataclasses
import functools
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import llvmlite.binding as llvm

from bwcro_jax.compiler.codegen.assembler import Assembler, Reg
from bwcro_jax.compiler.codegen.memory import Allocator, Buffer, is_small
from bwcro_jax.compiler.codegen.nests import for_each
from bwcro_jax.compiler.codegen.regions import RegionEmitter
from bwcro_jax.compiler.ir import BOOL, INT32, INT64, MAX_ELEMENTS, UINT64, Value
from bwcro_jax.compiler.passes.dataflow import find_varying
from bwcro_jax.compiler.passes.fusion import FusionPlan
from bwcro_jax.compiler.program import Program

# LLVM's global context is not thread-safe.
LLVM_LOCK = threading.RLock()


class Module(NamedTuple):
    """LLVM IR, and the scratch memory that one thread needs."""

    text: str
    scratch_bytes: int


def lane_count(asm: Assembler) -> Reg:
    return Buffer(asm, "%p0", (), INT32, False, 1).load().cast("sext", INT64)


class TileEmitter:
    """Emits the lanes from `first` on: a tile of them on a CPU, and one on a GPU."""

    def __init__(self, program: Program, allocator: Allocator, accumulators: int) -> None:
        self.program, self.allocator, self.asm = program, allocator, allocator.asm
        region, signature = program.region, program.signature
        inputs = [*region.arguments, *program.constants]
        self.inputs = dict(enumerate(inputs, signature.leading))
        flags = zip(self.inputs.items(), signature.per_trial, strict=False)
        self.tiled = {place: value for (place, value), tiled in flags if tiled}
        # A result that has a donated argument is written through that argument's pointer.
        donated = (signature.leading + position for position in signature.donated)
        self.targets = dict(zip(donated, region.results, strict=False))
        results = list(enumerate(region.results, signature.leading + len(inputs)))
        self.fresh = dict(results[len(self.targets) :])
        varying = find_varying(region, self.tiled.values())
        self.emitter = RegionEmitter(allocator, FusionPlan(region), varying, accumulators)

    def _at_lane(self, place: int, lane: Reg) -> Buffer:
        """One lane of a tiled array."""
        value, width = (self.tiled | self.fresh)[place], self.allocator.width
        lane = lane.bitcast(UINT64)
        offset = (lane / width * (value.size * width) + lane % width) * value.dtype.itemsize
        pointer = self.asm.assign(f"getelementptr i8, ptr %p{place}, {offset}")
        return Buffer(self.asm, pointer, value.shape, value.dtype, False, width)

    def _from_lane(self, lane: Reg) -> dict[int, Buffer]:
        """Each tiled array, at the lanes from this one on."""
        return {
            place: dataclasses.replace(self._at_lane(place, lane), varying=self.asm.width > 1)
            for place in self.tiled | self.fresh
        }

    def _of_tile(self, lane: Reg) -> Iterator[tuple[int, Buffer]]:
        """The values that the lanes of this one's tile share."""
        signature = self.program.signature
        for place in (signature.leading + position for position in signature.per_tile):
            value = self.inputs[place]
            offset = (
                lane.bitcast(UINT64) / self.allocator.width * (value.size * value.dtype.itemsize)
            )
            pointer = self.asm.assign(f"getelementptr i8, ptr %p{place}, {offset}")
            yield place, Buffer(self.asm, pointer, value.shape, value.dtype, False, 1)

    def _ordered(self, position: Reg) -> Reg:
        """The lane at this position of `order`. The last one fills the rest of its tile."""
        order = Buffer(self.asm, "%p1", (MAX_ELEMENTS,), INT32, False, 1)
        position = position.call("smin", lane_count(self.asm) - 1)
        return order.load((position.cast("trunc", INT32),)).cast("sext", INT64)

    def emit(self, first: Reg) -> None:
        if not self.program.signature.packed:
            self._emit_region(self._from_lane(first) | dict(self._of_tile(first)))
        elif self.asm.width == 1:
            self._emit_region(self._from_lane(self._ordered(first)))
        else:
            self._emit_packed(first)

    def _emit_packed(self, first: Reg) -> None:
        """Lanes that are a whole tile run where they are. Any others are gathered into one."""
        asm, width, lane = self.asm, self.asm.width, self._ordered(first)
        is_apart = self.allocator.new((), BOOL, False)
        is_apart.store((), (lane % width).ne(0))

        def compare(column: Reg) -> None:
            column = column.cast("sext", INT64)
            is_apart.store((), is_apart.load() | self._ordered(first + column).ne(lane + column))

        asm.for_range(width, 1, compare)
        apart, homes = is_apart.load(), self._from_lane(lane)
        staging = {x: self.allocator.in_scratch(homes[x].shape, homes[x].dtype) for x in homes}

        def move(places: Iterable[int], inwards: bool) -> None:
            def one_lane(column: Reg) -> None:
                lane = self._ordered(first + column.cast("sext", INT64))
                for place in places:
                    ends = self._at_lane(place, lane), staging[place].lane(column)
                    self._copy(*(ends if inwards else ends[::-1]))

            with asm.if_any(apart):
                asm.for_range(width, 1, one_lane)

        def chosen(staged: Buffer, home: Buffer) -> Buffer:
            pointer = asm.assign(f"select {apart}, ptr {staged.pointer}, ptr {home.pointer}")
            return dataclasses.replace(home, pointer=pointer)

        move(self.tiled, inwards=True)
        self._emit_region({place: chosen(staging[place], homes[place]) for place in homes})
        move(self.targets | self.fresh, inwards=False)

    def _copy(self, source: Buffer, target: Buffer) -> None:
        for_each(self.asm, source.shape, 8, lambda i: target.store(i, source.load(i)))

    def _emit_region(self, buffers: dict[int, Buffer]) -> None:
        asm, emitter, owned = self.asm, self.emitter, set[Value]()
        loops, elements = emitter.loops, emitter.elements
        for place, value in self.inputs.items():
            shared = Buffer(asm, f"%p{place}", value.shape, value.dtype, False, 1)
            elements.bind([value], [buffers.get(place, shared)])
            # A small array is copied, so that it can live in registers. A large one stays in place.
            if value.shape and place in self.tiled and is_small(value.shape):
                with asm.scope():
                    elements.stored[value] = loops.copy(value, loops.allocate(value))
                owned.add(value)
            elif value.shape and place in self.targets:
                owned.add(value)
        emitter.homes.update((result, buffers[place]) for place, result in self.targets.items())
        with emitter.emit_region(self.program.region, owned):
            for place, result in self.fresh.items():
                loops.copy(result, buffers[place])
            emitter.assign(list(self.targets.values()), [buffers[x] for x in self.targets])


@functools.cache
def target(triple: str) -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


def optimize_module(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """Parse LLVM IR and run a few passes on it.

    The code is already fused, hoisted and vectorised, so LLVM's default pipeline takes twice as
    long and makes it no faster.
    """
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.add_aggressive_dce_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module
