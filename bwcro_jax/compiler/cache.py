"""The cache of compiled code for both engines, keyed by a jaxpr's fingerprint."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from jax.extend.core import ClosedJaxpr

from bwcro_jax.compiler.fingerprint import Fingerprint, fingerprint
from bwcro_jax.compiler.rewriting import copy_constants

T = TypeVar("T")


class LRUCache:
    """A thread-safe least-recently-used cache. Concurrent requests for a key compute it once."""

    def __init__(self, size: int = 512) -> None:
        self._lock = threading.Lock()
        self._slot_of = functools.lru_cache(size)(lambda key: (threading.Lock(), list[Any]()))

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._lock:  # or two threads could each make a slot for one key
            key_lock, slot = self._slot_of(key)
        with key_lock:  # does not block other keys
            if not slot:
                slot.append(compute())
            return slot[0]


_entries, _native = LRUCache(), LRUCache(1024)
# An XLA executable takes up to a few hundred memory maps, and crashes past Linux's 65,530.
_xla = LRUCache(128)


@dataclasses.dataclass(frozen=True, eq=False)
class CacheEntry:
    """A jaxpr that owns its constants, so that it always matches its fingerprint."""

    jaxpr: ClosedJaxpr
    fingerprint: Fingerprint

    def compiled(self, engine: str, options: Hashable, compile: Callable[[], T]) -> T:
        """The cached result of `compile`, which must depend only on the jaxpr and `options`."""
        program = self.fingerprint.digest if self.fingerprint.complete else self
        return (_xla if engine == "xla" else _native).get((program, options), compile)


def get_cache_entry(traced: ClosedJaxpr) -> CacheEntry:
    """Equal jaxprs share an entry. One with an incomplete fingerprint always gets a new entry."""
    key = fingerprint(traced)

    def new() -> CacheEntry:
        return CacheEntry(copy_constants(traced), key)

    return _entries.get(key.digest, new) if key.complete else new()
