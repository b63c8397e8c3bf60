"""Finding faults: every step of one trial, what is wrong with a policy, and with a machine."""

from bwcro_jax.debug.checking import check_policy
from bwcro_jax.debug.tracing import trace

__all__ = ["check_policy", "trace"]
