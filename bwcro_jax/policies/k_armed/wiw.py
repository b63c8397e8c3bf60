"""Worth-it-Width (Algorithm 1), and its ablation with no width (§5.1)."""

from typing import Literal

from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core import Obs
from bwcro_jax.policies.k_armed.hoeffding import StoppingRule, label_or_commit
from bwcro_jax.policies.numerics.arm_stats import ArmStats


class WiW(StoppingRule):
    """Label the less known of the holdout and its rival until their gap is at most w.

    `pair = "printed"` pairs the holdout with argmax u even when that is the holdout itself.

    >>> WiW(pair="printed")
    WiW(delta=0.5, constants='main', pair='printed')
    """

    pair: Literal["rival", "printed"] = "rival"

    def tolerated_gap(self, obs: Obs) -> ArrayLike:
        return self.worth_it_width(obs)

    def step(self, state: ArmStats, key: Array, obs: Obs) -> tuple[ArmStats, Array, Array]:
        holdout, to_label, gap = self.standing(state, obs, self.pair == "printed")
        return label_or_commit(state, gap > self.tolerated_gap(obs), to_label, holdout)


class PairUntilSeparated(WiW):
    """The second ablation: `WiW` with w = 0.

    >>> PairUntilSeparated().pair
    'rival'
    """

    def tolerated_gap(self, obs: Obs) -> ArrayLike:
        return 0.0
