"""Ridge regression in square-root form, shared by the linear policies."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Obs


class Ridge(NamedTuple):
    """μ̂ as `weights` `[d]`, and a `root` `[d, d]` with Σ⁻¹ = root @ root.T.

    Potter's update of the root keeps Σ⁻¹ positive definite and halves the digits lost to
    conditioning, where Sherman–Morrison on Σ⁻¹ itself drifts in float32. `residual` carries over
    the changes too small for the root to register, as they are after 10⁶ similar contexts. `played`
    is the context that awaits its reward, and `baseline` what is subtracted from that reward.
    """

    weights: Array
    root: Array
    residual: Array
    played: Array
    baseline: Array

    def variances(self, contexts: Array) -> Array:
        """xᵀΣ⁻¹x for each row x of `contexts`."""
        chex.assert_shape(contexts, (..., len(self.weights)))
        whitened = contexts @ self.root
        return jnp.sum(whitened * whitened, axis=-1)

    def gain(self, context: Array) -> tuple[Array, Array]:
        """Σ⁻¹x and 1 + xᵀΣ⁻¹x. Labelling x takes their g gᵀ/a off Σ⁻¹."""
        chex.assert_equal_shape([context, self.weights])
        whitened = context @ self.root
        return self.root @ whitened, 1 + whitened @ whitened

    def greedy(self, obs: Obs) -> Array:
        return obs.argmax(obs.contexts @ self.weights)

    def playing(self, obs: Obs, arm: Array) -> "Ridge":
        return self._replace(played=obs.contexts[arm.astype(jnp.uint32)])

    def add(self, reward: Array) -> "Ridge":
        chex.assert_rank(reward, 0)
        whitened = self.played @ self.root
        direction, inflation = self.gain(self.played)
        surprise = reward - self.baseline - self.played @ self.weights
        shrink = direction / (inflation + jnp.sqrt(inflation))
        change = self.residual - jnp.outer(shrink, whitened)
        root = self.root + change
        return self._replace(
            weights=self.weights + direction * (surprise / inflation),
            root=root,
            residual=change - (root - self.root),
        )
