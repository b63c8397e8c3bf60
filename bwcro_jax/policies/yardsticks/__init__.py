"""Policies that others are measured against."""

from typing import Any

from bwcro_jax.core import Policy
from bwcro_jax.policies.yardsticks.bamcp import BAMCP
from bwcro_jax.policies.yardsticks.skyline import Skyline

KINDS: dict[str, type[Policy[Any]]] = {"bamcp": BAMCP, "skyline": Skyline}

__all__ = ["BAMCP", "Skyline"]
