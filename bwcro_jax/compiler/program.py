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
    """The code is fused, hoisted and in vectors already. LLVM's usual pipeline takes twice as long
    as these few passes, and makes it no faster."""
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
