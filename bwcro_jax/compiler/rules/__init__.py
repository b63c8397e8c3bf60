"""Lowering rules, which map each JAX primitive to IR operations."""

from bwcro_jax.compiler.rules import (  # noqa: F401  (importing a module registers its rules)
    control,
    elementwise,
    indexing,
    linalg,
    orthogonal,
    random,
    reductions,
    shapes,
    sorting,
)
from bwcro_jax.compiler.rules.registry import RULES, lower_jaxpr

__all__ = ["RULES", "lower_jaxpr"]
