"""The one cache of compiled code, for any engine. Its key is a program's fingerprint."""

import collections
import dataclasses
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from jax.extend.core import ClosedJaxpr

from bwcro_jax.compiler.fingerprint import Fingerprint, fingerprint
from bwcro_jax.compiler.rewriting import with_own_constants

Made = TypeVar("Made")


class Memo:
    """Makes the value of a key once, whatever the threads, and keeps those that were used last."""

    def __init__(self, size: int = 512) -> None:
        self._size, self._lock = size, threading.Lock()
        self._slots = collections.OrderedDict[Hashable, tuple[threading.Lock, list[Any]]]()

    def get(self, key: Hashable, make: Callable[[], Made]) -> Made:
        with self._lock:
            making, made = self._slots[key] = self._slots.pop(key, (threading.Lock(), []))
            if len(self._slots) > self._size:
                self._slots.popitem(last=False)
        with making:  # other keys are made meanwhile
            if not made:
                made.append(make())
            return made[0]


_entries, _native = Memo(), Memo(1024)
# XLA's code takes up to some hundred memory maps. It crashes past Linux's limit of 65,530.
_xla = Memo(128)


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    """A program that nothing can change any more."""

    jaxpr: ClosedJaxpr
    fingerprint: Fingerprint

    def compiled(self, engine: str, how: Hashable, compile: Callable[[], Made]) -> Made:
        """What `compile` makes of it, where `how` is all else that this depends on."""
        program = self.fingerprint.digest if self.fingerprint.complete else self
        return (_xla if engine == "xla" else _native).get((program, how), compile)


def entry_for(traced: ClosedJaxpr) -> Entry:
    """The same entry for the same program. One that holds Python functions gets a new entry."""
    found = fingerprint(traced)

    def new() -> Entry:
        return Entry(with_own_constants(traced), found)

    return _entries.get(found.digest, new) if found.complete else new()
