"""Compiles a JAX function of one trial, loops included, to a JAX function of many.

    jaxpr → rules/ → ir.py → passes/ → codegen/ → LLVM → cpu.py, or ptx.py and cuda.py → ffi.py

Each trial runs in one SIMD lane or GPU thread, or if it is wide, across a CPU's lanes. Nothing here
is specific to bandits.
"""

from bwcro_jax.compiler.cpu import CpuKernel, host
from bwcro_jax.compiler.ir import Unsupported
from bwcro_jax.compiler.program import Program, Signature, lower

__all__ = ["CpuKernel", "Program", "Signature", "Unsupported", "host", "lower"]
