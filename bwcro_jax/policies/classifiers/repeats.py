"""How often the very same row comes back, as it does from a small table or a flood of copies."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_MOST_WATCHED = 128
_PRIOR_WAIT = 1000.0  # steps taken as waited in vain, so that one early return proves little


def _fingerprint(row: Array) -> Array:
    bits = lax.bitcast_convert_type(row.astype(jnp.float32), jnp.uint32)
    odd = np.random.RandomState(0).randint(2**31, size=len(row)).astype(np.uint32) * 2 + 1
    # A product only carries bits upwards, and round numbers differ in their top bits alone.
    return jnp.sum((bits ^ (bits >> 16)) * odd, dtype=jnp.uint32)


class Repeats(NamedTuple):
    """The first distinct rows: how many are `watched`, which are `awaited`, and the steps `waited`.

    Each row counts only until its first return, so one that is copied often misleads little.
    """

    fingerprints: Array
    awaited: Array
    watched: Array
    waited: Array

    @classmethod
    def empty(cls) -> "Repeats":
        fingerprints, awaited = jnp.zeros(_MOST_WATCHED, jnp.uint32), jnp.zeros(_MOST_WATCHED, bool)
        return cls(fingerprints, awaited, jnp.int32(0), jnp.asarray(_PRIOR_WAIT, float))

    @property
    def rate(self) -> Array:
        """The chance that a later step shows a given row again."""
        return (self.watched - jnp.sum(self.awaited, dtype=jnp.int32)).astype(float) / self.waited

    def add(self, row: Array) -> "Repeats":
        fingerprint, places = _fingerprint(row), jnp.arange(_MOST_WATCHED, dtype=jnp.int32)
        same = (self.fingerprints == fingerprint) & (places < self.watched)
        taken = (places == self.watched) & ~jnp.any(same)
        return Repeats(
            jnp.where(taken, fingerprint, self.fingerprints),
            (self.awaited & ~same) | taken,
            self.watched + jnp.sum(taken, dtype=jnp.int32),
            self.waited + jnp.sum(self.awaited, dtype=float),
        )
