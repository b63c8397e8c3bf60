"""Emits a whole program as one function, `run`, over arrays that have the trials last.

    run(scratch, lanes, first, stop, *arguments, *tables, *results)

It computes trials `first` to `stop` of `lanes`. A result may be written over an argument.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bwcro_jax.compiler.codegen.assembler import Assembler, Reg, scalar_type
from bwcro_jax.compiler.codegen.elements import Elements
from bwcro_jax.compiler.codegen.memory import Allocator, Buffer
from bwcro_jax.compiler.codegen.regions import Emitter
from bwcro_jax.compiler.ir import BOOL, INT64, Region, Value
from bwcro_jax.compiler.passes.fusion import plan_loops
from bwcro_jax.compiler.passes.uniformity import varying_values


@dataclasses.dataclass(frozen=True)
class Program:
    """A region after the passes, and which of its arguments have a value for each trial."""

    region: Region
    per_trial: Sequence[bool]

    @property
    def tables(self) -> list[Value]:
        """Its constant arrays, which are passed like arguments."""
        ops = (op for region in self.region.nested() for op in region.ops)
        return [op.outputs[0] for op in ops if op.kind == "const" and op.outputs[0].shape]

    def table_arrays(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(table.op.attribute) for table in self.tables if table.op]


class Module(NamedTuple):
    """LLVM IR, and the scratch area that one call (on a GPU, one thread) needs."""

    text: str
    scratch_bytes: int


def signature(program: Program, convention: str = "") -> str:
    count = len(program.region.arguments) + len(program.tables) + len(program.region.results)
    pointers = "".join(f", ptr %p{position}" for position in range(count))
    scalars = "i64 %lanes, i64 %first, i64 %stop"
    return f"{convention} void @run(ptr noalias align 64 %scratch, {scalars}{pointers})"


def parameter(asm: Assembler, name: str) -> Reg:
    return Reg(asm, f"%{name}", INT64, False)


def emit_trials(program: Program, memory: Allocator, lane: Reg, accumulators: int) -> None:
    """The code for as many trials as the assembler has lanes, starting at `lane`."""
    asm, region, tables = memory.asm, program.region, program.tables
    own = [x for x, flag in zip(region.arguments, program.per_trial, strict=True) if flag]
    elements = Elements(asm)
    emitter = Emitter(
        elements, memory, plan_loops(region), varying_values(region, own), accumulators
    )

    def outside(position: int, value: Value, per_trial: bool) -> Buffer:
        if not per_trial:
            return Buffer(asm, f"%p{position}", value.shape, value.dtype, False, 1)
        element = "i8" if value.dtype == BOOL else scalar_type(value.dtype)
        pointer = asm.assign(f"getelementptr {element}, ptr %p{position}, {lane}")
        return Buffer(
            asm, pointer, value.shape, value.dtype, asm.width > 1, parameter(asm, "lanes")
        )

    given = [*region.arguments, *tables]
    for position, value in enumerate(given):
        buffer = outside(position, value, value in own)
        elements.stored[value] = buffer if value.shape else buffer.load()
        if value.shape and value in own:
            with asm.scope():
                elements.stored[value] = emitter.loops.copy(value, emitter.loops.allocate(value))
    with emitter.running(region, {value for value in own if value.shape}):
        for position, result in enumerate(region.results, len(given)):
            emitter.loops.copy(result, outside(position, result, True))
