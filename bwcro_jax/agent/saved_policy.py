"""Gets a saved agent's policy back, without importing anything that its file names."""

from collections.abc import Iterator
from typing import Any

from bwcro_jax.core import InputError, Policy
from bwcro_jax.spec.components import PolicyLike, build
from bwcro_jax.spec.identity import describe


def _entries(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _entries(item, f"{place}.{key}")
    else:
        yield place, value


def _identity(description: Any) -> dict[str, Any]:
    """Class names and parameters. A class may move to another module, and its code may change."""
    entries = {
        f"policy{place}": value
        for place, value in _entries(description)
        if not place.endswith(".code")
    }
    return entries | {
        place: str(value).rpartition(":")[2].rpartition(".")[2]
        for place, value in entries.items()
        if place.endswith(".kind")
    }


def saved_policy(description: Any, passed: PolicyLike | None) -> PolicyLike:
    """The policy that a file describes. One that the caller passed must be that policy."""
    if passed is None:
        # Built-in kinds and their modes are all plain words, and an import path never is.
        for _, value in _entries(description):
            if isinstance(value, str) and not value.isidentifier():
                raise InputError(
                    f"its policy uses {value!r}, which is not built in; "
                    "pass the policy as Agent.load(path, policy=...)"
                )
        return description
    saved, given = _identity(description), _identity(describe(build(passed, Policy)))
    for place in saved | given:
        if saved.get(place) != given.get(place):
            raise InputError(
                f"it was saved with {place} = {saved.get(place)!r}, not {given.get(place)!r}"
            )
    return passed
