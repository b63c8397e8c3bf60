"""`vmap` with the batch pinned to the last axis, so that one SIMD lane holds one trial.

Plain `jax.vmap` moves the batch to the front at the first broadcast, and turns indexing and small
matrix products into calls that handle one trial at a time. Here a one-trial function is traced to
a jaxpr and vmapped primitive by primitive. The primitives that bandit rules lean on are rewritten
as elementwise work across lanes; every other one goes to `jax.vmap` unchanged.
"""

from bwcro_jax.engine.lanes.fusion import Target
from bwcro_jax.engine.lanes.interpreter import Lanes, PerLane, depends_on, per_lane

__all__ = ["Lanes", "PerLane", "Target", "depends_on", "per_lane"]
