"""Names what keeps a sweep from resuming the one in its folder."""

import reprlib
from collections.abc import Iterator
from typing import Any

from bwcro_jax.sweep.store.files import Manifest

_ABSENT = object()


def _between(stored: Any, wanted: Any, path: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(wanted, dict):
        for key in stored | wanted:
            inner = f"{path}.{key}" if path else key
            yield from _between(stored.get(key, _ABSENT), wanted.get(key, _ABSENT), inner)
    elif stored is _ABSENT:
        yield f"{path} was added"
    elif wanted is _ABSENT:
        yield f"{path} was removed"
    elif stored != wanted and path.endswith(".code"):
        yield f"the code of {path.removesuffix('.code')} has changed"
    elif stored != wanted:
        yield f"{path} was {reprlib.repr(stored)} and is now {reprlib.repr(wanted)}"


def _digests(manifest: Manifest) -> set[tuple[str, str]]:
    return {pair for report in manifest.data for pair in report["sha256"].items()}


def differences(stored: Manifest, wanted: Manifest) -> list[str]:
    """Every difference but a rise in `trials`."""
    before, now = stored.layout, wanted.layout
    found = list(_between(stored.spec | {"trials": 0}, wanted.spec | {"trials": 0}, ""))
    changed = sorted({name for name, _ in _digests(stored) ^ _digests(wanted)})
    found += [f"the data in {name} has changed" for name in changed]
    if not found and list(before.policies) != list(now.policies):
        found.append(f"the order of the policies was {', '.join(before.policies)}")
    if now.trials < before.trials:
        found.append(f"trials was {before.trials} and is now {now.trials}, and can only be raised")
    return found
