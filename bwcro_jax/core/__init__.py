"""The contracts between policies, environments and the engine."""

from typing import TYPE_CHECKING

from bwcro_jax.core.component import (
    Component,
    Count,
    Finite,
    NonNegative,
    Positive,
    Probability,
    static,
)
from bwcro_jax.core.env import Env, Pull, Round
from bwcro_jax.core.hooks import Examples, State
from bwcro_jax.core.labels import Feedback, Labels, Source
from bwcro_jax.core.policy import Policy
from bwcro_jax.core.problem import Obs, Problem
from bwcro_jax.errors import InputError

if not TYPE_CHECKING:
    from bwcro_jax.core.env import __getattr__  # noqa: F401

__all__ = [
    "Component",
    "Count",
    "Env",
    "Examples",
    "Feedback",
    "Finite",
    "InputError",
    "Labels",
    "NonNegative",
    "Obs",
    "Policy",
    "Positive",
    "Probability",
    "Problem",
    "Pull",
    "Round",
    "Source",
    "State",
    "static",
]
