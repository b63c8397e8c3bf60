"""Compiles a JAX function of one trial, loops included, to run many trials side by side.

    jaxpr → rules/ → ir.py → passes/ → codegen/ → LLVM → cpu.py, or ptx.py and cuda.py

It knows nothing of bandits.
"""

from bwcro_jax.compiler.calling import empty_results
from bwcro_jax.compiler.codegen.kernel import Program
from bwcro_jax.compiler.cpu import CpuKernel, host
from bwcro_jax.compiler.ir import Unsupported
from bwcro_jax.compiler.program import lower

__all__ = [
    "CpuKernel",
    "Program",
    "Unsupported",
    "empty_results",
    "host",
    "lower",
]
