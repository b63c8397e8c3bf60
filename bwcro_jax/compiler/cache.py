"""The one cache of compiled code, for any engine. Its key is a program's fingerprint."""

import collections
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from jax.extend.core import ClosedJaxpr

from bwcro_jax.compiler.fingerprint import Fingerprint, fingerprint
from bwcro_jax.compiler.rewriting import with_own_constants

Made = TypeVar("Made")

_MOST_KEPT = 512


class Memo:
    """Makes the value of a key once, whatever the threads, and keeps those that were used last."""

    def __init__(self) -> None:
        self._values = collections.OrderedDict[Hashable, Any]()
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], Made]) -> Made:
        with self._lock:
            self._values[key] = value = self._values.pop(key) if key in self._values else make()
            if len(self._values) > _MOST_KEPT:
                self._values.popitem(last=False)
            return value


class Entry(NamedTuple):
    """A program that nothing can change any more, and all that has been `compiled` from it."""

    jaxpr: ClosedJaxpr
    fingerprint: Fingerprint
    compiled: Memo


_entries = Memo()


def entry_for(traced: ClosedJaxpr) -> Entry:
    """The same entry for the same program. One that holds Python functions gets a new entry."""
    found = fingerprint(traced)

    def new() -> Entry:
        return Entry(with_own_constants(traced), found, Memo())

    return _entries.get(found.digest, new) if found.complete else new()
