"""The NVIDIA GPU target: PTX with one trial in each thread. It needs no GPU or NVIDIA library."""

from bwcro_jax.compiler.codegen import kernel
from bwcro_jax.compiler.codegen.assembler import Assembler, Reg
from bwcro_jax.compiler.codegen.memory import Allocator
from bwcro_jax.compiler.ir import INT32, INT64
from bwcro_jax.compiler.program import Program
from bwcro_jax.errors import InputError

# Compute capabilities. The driver compiles PTX for any GPU that is at least as new, and later
# GPUs add no instruction that this code could use.
_ARCHITECTURES = (75, 80)
_ACCUMULATORS = 32
_FEATURES = "+ptx81"  # which lifts the limit on parameters from 4 kB


def gpu_module(program: Program) -> kernel.Module:
    """`run(*arrays, scratch)`, with a grid-stride loop over the lanes."""
    asm = Assembler(1)

    def special_register(name: str) -> Reg:
        call = asm.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", "i32")
        return asm.pure(call, INT32, False).cast("zext", INT64)

    thread = special_register("ctaid") * special_register("ntid") + special_register("tid")
    threads = special_register("nctaid") * special_register("ntid")
    allocator = Allocator(asm, thread, threads)
    lane, count = allocator.new((), INT64, False), kernel.lane_count(asm)
    lane.store((), thread)

    def one_lane(_: Reg) -> None:
        kernel.TileEmitter(program, allocator, _ACCUMULATORS).emit(lane.load())
        lane.store((), lane.load() + threads)

    asm.while_any(lambda: lane.load() < count, one_lane)
    pointers = "".join(f"ptr %p{place}, " for place in range(program.num_arrays))
    header = f"ptx_kernel void @run({pointers}ptr noalias %scratch)"
    return kernel.Module(asm.function(header), allocator.scratch_bytes)


def compile_ptx(module: kernel.Module, capability: int) -> str:
    """PTX for a GPU of this compute capability, such as 90 for an H100."""
    if capability < _ARCHITECTURES[0]:
        raise InputError(f"the native engine needs compute capability 7.5, not {capability / 10}")
    architecture = max(known for known in _ARCHITECTURES if known <= capability)
    with kernel.LLVM_LOCK:
        machine = kernel.target("nvptx64-nvidia-cuda").create_target_machine(
            f"sm_{architecture}", _FEATURES, opt=2
        )
        return machine.emit_assembly(kernel.optimize_module(module.text, machine))
