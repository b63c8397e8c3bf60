"""Base learners, value-of-information labelling with contexts, and the label budget."""

from typing import Any

from bwcro_jax.core import Policy
from bwcro_jax.policies.learners.budget import Budget
from bwcro_jax.policies.learners.lin_thompson import LinThompson
from bwcro_jax.policies.learners.linear_voi import LinearVoI
from bwcro_jax.policies.learners.logistic import Logistic
from bwcro_jax.policies.learners.thompson import Thompson

KINDS: dict[str, type[Policy[Any]]] = {
    "thompson": Thompson,
    "lin_thompson": LinThompson,
    "logistic": Logistic,
    "linear_voi": LinearVoI,
    "budget": Budget,
}

__all__ = ["Budget", "LinThompson", "LinearVoI", "Logistic", "Thompson"]
