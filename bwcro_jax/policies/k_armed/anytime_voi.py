"""`voi` for a horizon that is not known. docs/design/value-of-a-label.md gives the reasoning."""

from typing import Annotated

import jax.numpy as jnp
from annotated_types import Interval
from jax import Array, lax

from bwcro_jax.core import NonNegative, Obs, Positive, Probability
from bwcro_jax.core.component import with_fields
from bwcro_jax.limits import MAX_HORIZON
from bwcro_jax.policies.k_armed.base import ArmStats
from bwcro_jax.policies.k_armed.voi import VoI

# The guess is fixed within a stage, so that labels come in bursts and the rest can be skipped.
# A stage ends on each multiple of 32 that has only four significant bits: eight to a doubling.
_STAGE_ENDS = sorted({digits << shift for digits in range(1, 17) for shift in range(5, 27)})


class AnytimeVoI(VoI):
    """`VoI`, with a guess in place of the steps that remain. It never reads the horizon.

    With s = `shortest`, the least horizon that it should suit, a stage that ends on step t expects

        lookahead · s · max(1, t/s)^growth

    more steps, and at least t. `lookahead`, `growth` and its own `leader_weight` are fitted.

    >>> AnytimeVoI().shortest
    1000
    """

    shortest: Annotated[int, Interval(ge=1, le=MAX_HORIZON)] = 1000
    lookahead: Positive = 2.9
    growth: Probability = 0.78
    leader_weight: NonNegative = 1.3

    def step(self, state: ArmStats, key: Array, obs: Obs) -> tuple[ArmStats, Array, Array]:
        elapsed = self.commitment_ends(obs).astype(float)
        shortest = jnp.asarray(self.shortest, float)
        ahead = self.lookahead * shortest * jnp.maximum(elapsed / shortest, 1) ** self.growth
        ahead = jnp.minimum(jnp.maximum(ahead, elapsed), MAX_HORIZON).astype(jnp.int32)
        return super().step(state, key, with_fields(obs, horizon=obs.t + ahead))

    def committed(self, state: ArmStats, obs: Obs) -> bool:
        return True

    def commitment_ends(self, obs: Obs) -> Array:
        """The end of the step's stage."""
        spare_bits = jnp.maximum(28 - lax.clz(obs.t - 1), 5)
        return (((obs.t - 1) >> spare_bits) + 1) << spare_bits

    @property
    def reopenings(self) -> list[int]:
        return _STAGE_ENDS
