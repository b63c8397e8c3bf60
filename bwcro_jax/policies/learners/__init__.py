from typing import Any

from bwcro_jax.core import Policy

KINDS: dict[str, type[Policy[Any]]] = {}

__all__: list[str] = []
