"""The one table of rules, from the name of a JAX primitive to the operations that compute it."""

from bwcro_jax.compiler.rules import (  # noqa: F401  (each adds its rules to the table)
    control,
    elementwise,
    gamma,
    indexing,
    linalg,
    random,
    reductions,
    samplers,
    shapes,
    sorting,
    windows,
)
from bwcro_jax.compiler.rules.table import RULES, translate

__all__ = ["RULES", "translate"]
