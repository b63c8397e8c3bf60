"""The CPU target: JIT-compiled machine code.

A tile has one trial in each SIMD lane. In a tile of one trial, the lanes hold its arrays' elements.
"""

import contextlib
import ctypes
import functools
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from bwcro_jax.compiler.codegen import kernel
from bwcro_jax.compiler.codegen.assembler import Assembler, Reg
from bwcro_jax.compiler.codegen.memory import ALIGNMENT, Allocator
from bwcro_jax.compiler.codegen.nests import VECTOR
from bwcro_jax.compiler.ir import INT32, INT64, Shape, Unsupported
from bwcro_jax.compiler.program import Program

# Two vectors at once hide the latency of a step, as long as their states stay in the cache.
_LIGHT_BYTES = 2**9
HEAVY_BYTES = 2**12  # a step takes so long that it pays to compile for fewer trials
_MAX_TILE_BYTES = 2**28
_WIDE_MATRIX = 64  # rows and columns


class Processor(NamedTuple):
    """A CPU, as LLVM's target triple, CPU name and feature string."""

    triple: str
    name: str
    features: str

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16

    @property
    def has_fma(self) -> bool:
        return "+fma" in self.features.split(",") or not self.triple.startswith("x86")

    @property
    def registers(self) -> int:
        return 16 if self.triple.startswith("x86") and self.vector_bytes < 64 else 32


@functools.cache
def host() -> Processor:
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@contextlib.contextmanager
def _flush_denormals(asm: Assembler, triple: str) -> Iterator[None]:
    """Flush denormals to zero, as JAX does on a CPU. They can also be a hundred times slower."""
    if triple.startswith("x86_64"):
        slot = Allocator(asm).new((), INT32, False)
        asm.lines.append(asm.call("llvm.x86.sse.stmxcsr", "void", f"ptr {slot.pointer}"))
        before, flush = slot.load(), 0x8040  # MXCSR's FTZ and DAZ bits

        def set_mode(mode: Reg) -> None:
            slot.store((), mode)
            asm.lines.append(asm.call("llvm.x86.sse.ldmxcsr", "void", f"ptr {slot.pointer}"))

    else:
        before = asm.emit(asm.call("llvm.aarch64.get.fpcr", "i64"), INT64, False)
        flush = 1 << 24  # FPCR's FZ bit

        def set_mode(mode: Reg) -> None:
            asm.lines.append(asm.call("llvm.aarch64.set.fpcr", "void", str(mode)))

    set_mode(before | flush)
    yield
    set_mode(before)


def check_host() -> None:
    """Raise `Unsupported` unless this machine can run compiled code."""
    triple = host().triple
    if "windows" in triple:  # whose object files and stack probes the loader is not set up for
        raise Unsupported("Windows")
    if not triple.startswith(("x86_64", "aarch64", "arm64")):
        raise Unsupported(f"the processor {triple}")


def is_wide(shapes: Iterable[Shape]) -> bool:
    """Whether a trial that updates such arrays should have a tile to itself.

    A matrix for each lane would overflow the cache, and its own rows can fill the vectors.
    """
    return any(len(shape) > 1 and min(shape[-2:]) >= _WIDE_MATRIX for shape in shapes)


def cpu_width(step_bytes: int, held_bytes: int, lanes: int) -> int:
    """The lanes of a tile, given the bytes that each works on in a step, and all that it holds."""
    vectors = 2 if step_bytes <= _LIGHT_BYTES else 1
    width = vectors * host().vector_bytes // 4
    if step_bytes > HEAVY_BYTES:
        width = min(width, 1 << (lanes - 1).bit_length())
    return power_of_two(_MAX_TILE_BYTES / max(held_bytes, 1), 1, width)


def power_of_two(at_most: float, low: int, high: int) -> int:
    return min(max(1 << int(math.log2(max(at_most, 1))), low), high)


def cpu_module(program: Program, width: int, processor: Processor) -> kernel.Module:
    """`run(arrays, scratch, first, stop)`, which runs the tiles from lane `first` up to `stop`."""
    asm = Assembler(width, processor.has_fma, avx512=processor.vector_bytes == 64)
    allocator = Allocator(asm)
    registers_per_vector = -(-4 * (width if width > 1 else VECTOR) // processor.vector_bytes)
    accumulators = (processor.registers * 3 // 4) // registers_per_vector
    for place in range(program.num_arrays):
        entry = asm.assign(f"getelementptr ptr, ptr %arrays, i64 {place}")
        asm.lines.append(f"%p{place} = load ptr, ptr {entry}")
    lane = allocator.new((), INT64, False)
    lane.store((), Reg(asm, "%first", INT64, False))

    def one_tile(_: Reg) -> None:
        kernel.TileEmitter(program, allocator, accumulators).emit(lane.load())
        lane.store((), lane.load() + width)

    with _flush_denormals(asm, processor.triple):
        asm.while_any(lambda: lane.load() < Reg(asm, "%stop", INT64, False), one_tile)
    header = "void @run(ptr %arrays, ptr noalias align 64 %scratch, i64 %first, i64 %stop)"
    return kernel.Module(asm.function(header), allocator.scratch_bytes)


def _target_machine(processor: Processor) -> llvm.TargetMachine:
    return kernel.target(processor.triple).create_target_machine(
        processor.name, processor.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


@functools.cache
def _loader() -> llvm.ExecutionEngine:
    # This memory manager keeps constants near the code, as the small code model needs.
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(host()), True)


def load(text: str, processor: Processor | None = None) -> int:
    """The address of a module's function `run`.

    XLA may call it for as long as some executable lives, so the machine code is never freed. It is
    all that is kept, and only once for equal modules.
    """
    processor = processor or host()
    name = f"run_{hashlib.sha256(repr((text, processor)).encode()).hexdigest()}"
    with kernel.LLVM_LOCK:
        if not _loader().get_function_address(name):
            machine = _target_machine(processor)
            with machine, kernel.optimize_module(text, machine) as module:
                module.get_function("run").name = name
                code = machine.emit_object(module)
            _loader().add_object_file(llvm.ObjectFileRef.from_data(code))
            _loader().finalize_object()
        return _loader().get_function_address(name)


def aligned_zeros(size: int) -> np.ndarray:
    """So many bytes, which begin a cache line."""
    room = np.zeros(size + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:size]


class CpuKernel:
    """A program's machine code, for tiles of `width` lanes. No result depends on the width."""

    def __init__(self, program: Program, width: int, processor: Processor | None = None) -> None:
        self.program, self.width = program, width
        text, self.scratch_bytes = cpu_module(program, width, processor or host())
        self.address = load(text, processor)

    def bind(
        self, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray]
    ) -> Callable[[], None]:
        """A function that runs one tile on NumPy's arrays, without JAX's cost for each call."""
        arguments = [np.array(self.width, np.int32), *arguments]
        self.program.validate(arguments, 1, self.width)
        if [(x.shape, x.dtype) for x in results] != self.program.result_types(1, self.width):
            raise ValueError("the results are not of the program's types")
        scratch = aligned_zeros(self.scratch_bytes)
        arrays = [*arguments, *self.program.constant_arrays(), *results]
        if not all(array.flags.c_contiguous and array.flags.aligned for array in arrays):
            raise ValueError("arrays must be contiguous and aligned")
        table = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        # Values of ctypes need no conversion in a call, which releases the GIL.
        rest = ctypes.c_void_p(scratch.ctypes.data), *map(ctypes.c_int64, (0, self.width))
        call = functools.partial(ctypes.CFUNCTYPE(None)(self.address), table, *rest)
        vars(call)["arrays"] = arrays, scratch  # keeps them alive
        return call
