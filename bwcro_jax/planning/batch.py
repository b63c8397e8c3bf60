"""The planner's own policies: a batch, against which `voi` must earn its place, and a pilot's."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from bwcro_jax.core import Count, Finite, Obs, Positive, Probability, Problem
from bwcro_jax.core.component import with_fields
from bwcro_jax.policies import PairedVoI, VoI
from bwcro_jax.policies.k_armed.base import ArmStats
from bwcro_jax.policies.k_armed.bayesian import Beliefs
from bwcro_jax.policies.k_armed.paired_voi import LeaderGaps, PairedState, RatingMoments


class Batch(VoI):
    """Label every arm `each` times, in turn, and then play the best: a classical A/B test.

    It buys from the source at the position `seller`, from 1, and holds `voi`'s beliefs.
    """

    each: Count
    seller: Count = 1

    def _as_planned(self, problem: Problem) -> Problem:
        """A normal prior also serves ratings that turn out to lie within [0, 1]."""
        return problem if self.prior_mean is None else with_fields(problem, rewards="real")

    def check(self, problem: Problem) -> None:
        super().check(self._as_planned(problem))

    def beliefs(self, state: ArmStats, problem: Problem) -> Beliefs:
        return super().beliefs(state, self._as_planned(problem))

    def step(self, state: ArmStats, key: Array, obs: Obs) -> tuple[ArmStats, Array, Array]:
        arms = obs.problem.arms
        label = obs.t <= self.each * arms
        in_turn = obs.argmax(obs.priority == arms - 1 - (obs.t - 1) % arms)
        action = lax.cond(label, lambda: in_turn, lambda: self.greedy(state, obs))
        if len(obs.problem.label_model.resolved) > 1:
            return state, action, jnp.where(label, self.seller, 0)
        return state, action, label

    def committed(self, state: ArmStats, obs: Obs) -> bool:
        return True


class Either(Batch):
    """`voi` where `adapts` is 1, and otherwise a batch, so that one program simulates both."""

    each: Count = 0
    adapts: Count = 0

    def step(self, state: ArmStats, key: Array, obs: Obs) -> tuple[ArmStats, Array, Array]:
        return lax.cond(self.adapts > 0, VoI.step, Batch.step, self, state, key, obs)

    def committed(self, state: ArmStats, obs: Obs) -> bool:
        return True


class PilotedVoI(PairedVoI):
    """`paired_voi` after `weight` other items, whose ratings had these moments.

    They stand for a pilot and a prior. The state's counts leave them out. The pilot's own
    counts and totals are kept for an agent's report.
    """

    means: Sequence[Finite]
    weight: Count
    variance: Positive
    correlation: Probability
    pilot_labels: Sequence[Finite]
    pilot_rewards: Sequence[Finite]

    def _stretch(self, state: PairedState) -> float:
        """Means are those of the problem's items, so the others count less as those run out."""
        return 1 + self.weight / len(state.pairs.ratings) if state.pairs else 1.0

    def init(self, problem: Problem) -> PairedState:
        state, ones = super().init(problem), jnp.ones(problem.arms)
        scatter = (self.weight - 1) * self.variance * self._stretch(state) ** 2 * ones
        arms = RatingMoments(self.weight * ones, jnp.asarray(self.means, float), scatter)
        shared = jax.tree.map(lambda own: jnp.outer(own, ones), arms)
        cross = self.correlation * shared.scatter
        pairs = state.pairs and state.pairs._replace(moments=shared, cross=cross)
        return _counted(state._replace(arms=arms, pairs=pairs), -self.weight)

    def update(self, state: PairedState, action: Array, reward: Array) -> PairedState:
        expected = jnp.asarray(self.means, float)[action]
        stretched = expected + self._stretch(state) * (reward - expected)
        is_judges = bool(state.others) and self._feedback_with(action, reward).source > 1
        reward = jnp.where(is_judges, reward, stretched)
        return _counted(super().update(_counted(state, self.weight), action, reward), -self.weight)

    def step(self, state: PairedState, key: Array, obs: Obs) -> tuple[PairedState, Array, Array]:
        return state, *super().step(_counted(state, self.weight * bool(state.others)), key, obs)[1:]

    def committed(self, state: PairedState, obs: Obs) -> bool:
        return True

    def greedy(self, state: PairedState, obs: Obs) -> Array:
        return super().greedy(_counted(state, self.weight * bool(state.others)), obs)

    def standing(self, state: PairedState, obs: Obs) -> LeaderGaps:
        standing = super().standing(_counted(state, self.weight), obs)
        return standing._replace(prior_weight=standing.prior_weight + self.weight)


def _counted(state: PairedState, more: int) -> PairedState:
    return state._replace(arms=state.arms._replace(size=state.arms.size + more))
