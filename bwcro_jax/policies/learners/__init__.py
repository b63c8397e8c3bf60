"""Base learners, value-of-information labelling with contexts, and the label budget."""

from typing import Any

from bwcro_jax.core import Policy
from bwcro_jax.policies.learners.budget import Budget
from bwcro_jax.policies.learners.thompson import Thompson

KINDS: dict[str, type[Policy[Any]]] = {
    "thompson": Thompson,
    "budget": Budget,
}

__all__ = ["Budget", "Thompson"]
