"""Results, in memory and in a folder. Reading one does not import JAX."""

from bwcro_jax.sweep.store.folder import RESULT, Store, claim, load

__all__ = ["RESULT", "Store", "claim", "load"]
