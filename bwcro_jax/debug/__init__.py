"""One trial at a time: every step of it, and what is wrong with a policy."""

from bwcro_jax.debug.checking import check_policy
from bwcro_jax.debug.tracing import trace

__all__ = ["check_policy", "trace"]
