"""Takes a jaxpr through the passes, and LLVM IR through LLVM's."""

import functools
import threading
from collections.abc import Sequence

import llvmlite.binding as llvm
from jax.extend.core import ClosedJaxpr

from bwcro_jax.compiler.codegen.kernel import Program
from bwcro_jax.compiler.passes.limits import check_limits
from bwcro_jax.compiler.passes.motion import hoist, sink
from bwcro_jax.compiler.passes.pruning import prune
from bwcro_jax.compiler.rules import translate

# LLVM's shared context is not safe for two threads.
llvm_lock = threading.RLock()


def lower(traced: ClosedJaxpr, per_trial: Sequence[bool]) -> Program:
    """One trial's jaxpr as a program for any target. Raises `Unsupported` if it cannot be one."""
    region = translate(traced)
    for rewrite in (prune, sink, hoist):
        rewrite(region)
    check_limits(region)
    return Program(region, tuple(per_trial))


@functools.cache
def target(triple: str) -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


def optimised(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """The code is in vectors and unrolled already, so LLVM is asked to do neither."""
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    tuning.loop_interleaving = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module
