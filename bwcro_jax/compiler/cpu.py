"""Machine code for this processor, with one trial in each SIMD lane."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from bwcro_jax.compiler.calling import check_arrays
from bwcro_jax.compiler.codegen.assembler import Assembler, Reg
from bwcro_jax.compiler.codegen.kernel import Module, Program, emit_trials, parameter, signature
from bwcro_jax.compiler.codegen.memory import Allocator
from bwcro_jax.compiler.ir import INT32, INT64, Unsupported
from bwcro_jax.compiler.program import llvm_lock, optimised, target

_CACHE_LINE = 64


class Processor(NamedTuple):
    """LLVM's names for a processor."""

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
def _flushing_denormals(asm: Assembler, triple: str) -> Iterator[None]:
    """As JAX does on a CPU. A denormal operand can also take a hundred times as long."""
    if triple.startswith("x86_64"):
        cell = Allocator(asm).new((), INT32, False)
        asm.lines.append(asm.call("llvm.x86.sse.stmxcsr", "void", f"ptr {cell.pointer}"))
        before, flush = cell.load(), 0x8040

        def set_mode(mode: Reg) -> None:
            cell.store((), mode)
            asm.lines.append(asm.call("llvm.x86.sse.ldmxcsr", "void", f"ptr {cell.pointer}"))

    elif triple.startswith(("aarch64", "arm64")):
        before = Reg(asm, asm.assign(asm.call("llvm.aarch64.get.fpcr", "i64")), INT64, False)
        flush = 1 << 24

        def set_mode(mode: Reg) -> None:
            asm.lines.append(asm.call("llvm.aarch64.set.fpcr", "void", str(mode)))

    else:
        raise Unsupported(f"the processor {triple}")
    set_mode(before | flush)
    yield
    set_mode(before)


def cpu_module(program: Program, width: int, processor: Processor) -> Module:
    asm = Assembler(width, processor.has_fma, avx512=processor.vector_bytes == 64)
    memory = Allocator(asm)
    vectors = -(-4 * width // processor.vector_bytes)
    lane = memory.new((), INT64, False)

    def one_vector(_: Reg) -> None:
        emit_trials(program, memory, lane.load(), (processor.registers * 3 // 4) // vectors)
        lane.store((), lane.load() + width)

    with _flushing_denormals(asm, processor.triple):
        lane.store((), parameter(asm, "first"))
        asm.repeat(lambda: lane.load() < parameter(asm, "stop"), one_vector)
    return Module(asm.function(signature(program)), memory.scratch_bytes)


def machine_for(processor: Processor) -> llvm.TargetMachine:
    return target(processor.triple).create_target_machine(
        processor.name, processor.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


class CpuKernel:
    """Runs `width` trials at a time. No result depends on the width. Threads may share it."""

    def __init__(self, program: Program, width: int, processor: Processor | None = None) -> None:
        self.program, self.width, processor = program, width, processor or host()
        text, self.scratch_bytes = cpu_module(program, width, processor)
        with llvm_lock:
            machine = machine_for(processor)
            # This memory manager keeps constants near the code, as the small code model needs.
            self._engine = llvm.create_mcjit_compiler(optimised(text, machine), machine, True)
            self._engine.finalize_object()
            address = self._engine.get_function_address("run")
        self._tables = program.table_arrays()
        pointers = len(program.region.arguments) + len(self._tables) + len(program.region.results)
        types = [ctypes.c_void_p, *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * pointers]
        self._run = ctypes.CFUNCTYPE(None, *types)(address)  # which releases the GIL
        self._local = threading.local()

    def __call__(
        self, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray], lanes: int, used: int
    ) -> None:
        """Fill in the first `used` of `lanes` trials, and the rest of their last vector."""
        if lanes % self.width or not 0 <= used <= lanes:
            raise ValueError(f"cannot run {used} of {lanes} trials, {self.width} at a time")
        check_arrays(self.program, arguments, results, lanes)
        if not hasattr(self._local, "scratch"):
            self._local.scratch = np.zeros(self.scratch_bytes + _CACHE_LINE, np.uint8)
        scratch = self._local.scratch.ctypes.data
        pointers = [array.ctypes.data for array in (*arguments, *self._tables, *results)]
        self._run(scratch + -scratch % _CACHE_LINE, lanes, 0, used, *pointers)

    def bound(
        self, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray]
    ) -> Callable[[], None]:
        """A call of `width` trials on arrays that stay in place, so they are checked only once."""
        check_arrays(self.program, arguments, results, self.width)
        scratch = np.zeros(self.scratch_bytes + _CACHE_LINE, np.uint8)
        aligned = scratch[-scratch.ctypes.data % _CACHE_LINE :]
        arrays = (aligned, *arguments, *self._tables, *results)
        # Each pointer holds its array. Typed in advance, the values need no conversion in a call.
        first, *pointers = (array.ctypes.data_as(ctypes.c_void_p) for array in arrays)
        lanes = map(ctypes.c_int64, (self.width, 0, self.width))
        call = functools.partial(
            ctypes.cast(self._run, ctypes.CFUNCTYPE(None)), first, *lanes, *pointers
        )
        vars(call)["kernel"] = self  # which holds the machine code
        return call
