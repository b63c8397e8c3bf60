"""The Hoeffding bounds that the paper's k-armed rules are built on."""

from typing import Annotated, Literal, NamedTuple

import jax.numpy as jnp
from annotated_types import Interval
from jax import Array
from jax.typing import ArrayLike

from bwcro_jax.core import Obs, Positive, Problem
from bwcro_jax.policies import first_source
from bwcro_jax.policies.k_armed.base import ArmPolicy
from bwcro_jax.policies.numerics.arm_stats import ArmStats
from bwcro_jax.policies.numerics.roots import cube_root

# The paper's Figure 6 treats δ as a free knob, so values above 1 are allowed.
Delta = Annotated[Positive, Interval(le=1e6)]


class HoeffdingPolicy(ArmPolicy):
    """Bounds mean ± r(n), with r(n) = S√(2L/n) and L = ln(2kT/δ).

    `constants = "appendix"` takes A.4's L = ln(kT/δ) and r(n) = S√(L/n) instead.
    """

    delta: Delta = 0.5
    constants: Literal["main", "appendix"] = "main"

    def _squared_scale(self, obs: Obs, arms: int) -> Array:
        factor = 2 if self.constants == "main" else 1
        log = confidence_log(factor * arms * obs.horizon.astype(float), self.delta)
        return factor * squared_range(obs.problem) * log

    def scale(self, obs: Obs, arms: int | None = None) -> Array:
        """r(1), for a union bound over `arms` (all of them by default)."""
        return jnp.sqrt(self._squared_scale(obs, arms or obs.problem.arms))

    def worth_it_width(self, obs: Obs, arms: int | None = None) -> Array:
        """w = (8cS²L/T)^(1/3), or A.4's (4cS²L/T)^(1/3)."""
        squared_scale = self._squared_scale(obs, arms or obs.problem.arms)
        return cube_root(
            4 * first_source.price(obs, arms) * squared_scale / obs.horizon.astype(float)
        )

    def upper(self, state: ArmStats, obs: Obs) -> Array:
        return state.mean + self.scale(obs) * state.unit_radius

    def lower(self, state: ArmStats, obs: Obs) -> Array:
        return state.mean - self.scale(obs) * state.unit_radius


def squared_range(problem: Problem) -> float:
    """S²: 1 for rewards within [0, 1], and for others that of the range with the same tails, 2σ."""
    return 4 * problem.noise_var if problem.rewards == "real" else 1.0


def confidence_log(events: Array, delta: float) -> Array:
    """ln(events/δ), kept positive so that an unlabelled arm's radius stays infinite."""
    return jnp.maximum(jnp.log(events) - jnp.log(delta), 1e-12)


class Standing(NamedTuple):
    """The holdout (argmax ℓ), the next arm to label, and u(rival) − ℓ(holdout)."""

    holdout: Array
    to_label: Array
    gap: Array


class StoppingRule(HoeffdingPolicy):
    """A rule that labels until it commits, for good, to one arm."""

    def committed(self, state: ArmStats, obs: Obs) -> ArrayLike:
        return True

    def standing(self, state: ArmStats, obs: Obs, printed_pair: bool = False) -> Standing:
        upper, lower = self.upper(state, obs), self.lower(state, obs)
        holdout = obs.argmax(lower).astype(jnp.uint32)
        if obs.problem.arms == 2:
            rival = 1 - holdout
        else:
            others = jnp.where(
                jnp.arange(obs.problem.arms, dtype=jnp.uint32) == holdout, -jnp.inf, upper
            )
            rival = obs.argmax(others).astype(jnp.uint32)
        partner = obs.argmax(upper).astype(jnp.uint32) if printed_pair else rival
        to_label = jnp.where(state.count[holdout] < state.count[partner], holdout, partner)
        return Standing(holdout, to_label, upper[rival] - lower[holdout])


def label_or_commit(
    state: ArmStats, label: Array, to_label: Array, holdout: Array
) -> tuple[ArmStats, Array, Array]:
    return state, jnp.where(label, to_label.astype(jnp.int32), holdout.astype(jnp.int32)), label
