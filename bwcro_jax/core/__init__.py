"""The contracts between policies, environments and the engine."""

from bwcro_jax.core.component import (
    Component,
    Count,
    Finite,
    NonNegative,
    Positive,
    Probability,
    static,
)
from bwcro_jax.core.env import Env, Event, LoggedEnv, Round
from bwcro_jax.core.policy import Examples, Obs, Policy, Problem
from bwcro_jax.errors import InputError

__all__ = [
    "Component",
    "Count",
    "Env",
    "Event",
    "Examples",
    "Finite",
    "InputError",
    "LoggedEnv",
    "NonNegative",
    "Obs",
    "Policy",
    "Positive",
    "Probability",
    "Problem",
    "Round",
    "static",
]
