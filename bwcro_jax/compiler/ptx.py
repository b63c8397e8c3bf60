"""PTX for NVIDIA cards, with one trial to a thread. It needs no card and no NVIDIA library."""

from bwcro_jax.compiler.codegen.assembler import Assembler, Reg
from bwcro_jax.compiler.codegen.kernel import Module, Program, emit_trials, parameter, signature
from bwcro_jax.compiler.codegen.memory import Allocator
from bwcro_jax.compiler.ir import INT32, INT64, Unsupported
from bwcro_jax.compiler.program import llvm_lock, optimised, target

# Compute capabilities. The driver compiles PTX for any card that is at least as new, and later
# cards add no instruction that this code could use.
_ARCHITECTURES = (75, 80)
_ACCUMULATORS = 32
_MOST_ARRAYS = 4096 // 8 - 4  # a kernel's parameters may take 4 KB


def gpu_module(program: Program) -> Module:
    """Each thread takes every `threads`-th trial, so that neighbours read neighbouring words."""
    if (
        len(program.region.arguments) + len(program.tables) + len(program.region.results)
        > _MOST_ARRAYS
    ):
        raise Unsupported(f"more than {_MOST_ARRAYS} arrays on a GPU")
    asm = Assembler(1)

    def special(name: str) -> Reg:
        call = asm.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", "i32")
        return asm.pure(call, INT32, False).cast("zext", INT64)

    thread = special("ctaid") * special("ntid") + special("tid")
    threads = special("nctaid") * special("ntid")
    memory = Allocator(asm, thread, threads)
    lane = memory.new((), INT64, False)

    def one_trial(_: Reg) -> None:
        emit_trials(program, memory, lane.load(), _ACCUMULATORS)
        lane.store((), lane.load() + threads)

    lane.store((), parameter(asm, "first") + thread)
    asm.repeat(lambda: lane.load() < parameter(asm, "stop"), one_trial)
    return Module(asm.function(signature(program, "ptx_kernel")), memory.scratch_bytes)


def ptx_of(module: Module, capability: int) -> str:
    """For a card of this compute capability, such as 90 for an H100."""
    if capability < _ARCHITECTURES[0]:
        raise Unsupported(f"a card of compute capability {capability / 10}")
    architecture = max(known for known in _ARCHITECTURES if known <= capability)
    with llvm_lock:
        machine = target("nvptx64-nvidia-cuda").create_target_machine(f"sm_{architecture}", opt=2)
        return machine.emit_assembly(optimised(module.text, machine))
