"""Labelling by the value of information."""

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core import Finite, InputError, NonNegative, Obs, Positive, Problem
from bwcro_jax.policies import needs
from bwcro_jax.policies.k_armed.bayesian import BayesianPolicy
from bwcro_jax.policies.k_armed.label_value import beta_contest, label_worth, normal_contest
from bwcro_jax.policies.k_armed.order_value import CHOSEN, Buyer, Haste
from bwcro_jax.policies.k_armed.ordering import next_order
from bwcro_jax.policies.k_armed.ucb import UCB
from bwcro_jax.policies.numerics.arm_stats import ArmStats


class VoI(BayesianPolicy):
    """Buy the label that is worth most while it is worth its cost; then play the best arm.

    Rewards within [0, 1] get Beta(`prior_a`, `prior_b`) beliefs, by default the problem's. Real
    rewards get Normal(`prior_mean`, `prior_var`) beliefs, by default flat, and the problem's
    `noise_var`. `pilot_labels` and `pilot_rewards` add each arm's earlier labels and their total.
    A label must be worth `thrift` times its cost. Under `[labels]` it also chooses the source,
    and how many labels to order before it waits for them.

    >>> VoI(prior_a=2.0, prior_b=78.0, pilot_labels=[400, 400], pilot_rewards=[9, 13]).thrift
    1.0
    """

    prior_mean: Finite | None = None
    prior_var: Positive | None = None
    noise_var: Positive | None = None
    thrift: NonNegative = 1.0

    def check(self, problem: Problem) -> None:
        super().check(needs.without_rounds(problem))
        beta, normal = ("prior_a", "prior_b"), ("prior_mean", "prior_var", "noise_var")
        used, unused = (normal, beta) if problem.rewards == "real" else (beta, normal)
        for name in unused:
            if getattr(self, name) is not None:
                raise InputError(
                    f"{name} does not apply to {problem.rewards} rewards; "
                    f"they take {', '.join(used)}"
                )
        if (self.prior_mean is None) != (self.prior_var is None):
            raise InputError("give prior_mean and prior_var together")

    def prior(self, problem: Problem) -> tuple[float, float]:
        if problem.rewards != "real":
            return super().prior(problem)
        if self.prior_mean is None or self.prior_var is None:
            return 0.0, 0.0
        weight = self.reward_variance(problem) / self.prior_var
        return weight * self.prior_mean, weight

    def reward_variance(self, problem: Problem) -> float:
        return problem.noise_var if self.noise_var is None else self.noise_var

    @property
    def haste(self) -> Haste:
        return CHOSEN

    def init(self, problem: Problem) -> ArmStats:
        return super().init(problem)._replace(idle=None if problem.labels is None else jnp.int32(0))

    def step(self, state: ArmStats, key: Array, obs: Obs) -> tuple[ArmStats, Array, Array]:
        beliefs = self.beliefs(state, obs.problem)
        leader = obs.argmax(beliefs.mean).astype(jnp.uint32)
        noise_var = self.reward_variance(obs.problem)
        if state.idle is not None:
            buyer = Buyer(self.thrift, self.haste, state.idle)
            action, source = next_order(beliefs, leader, obs, noise_var, buyer)
            waits = jnp.any(obs.outstanding > 0) & ~source.astype(bool)
            return state._replace(idle=jnp.where(waits, state.idle + 1, 0)), action, source
        if obs.problem.rewards == "real":
            contest = normal_contest(beliefs, leader, noise_var)
            # A flat prior puts no bound on what an arm's first label could be worth.
            unseen = beliefs.weight == 0
            worth = jnp.where(unseen.any(), -jnp.inf, label_worth(contest, leader, obs.remaining))
            worth = jnp.where(unseen & (obs.remaining > 0), jnp.inf, worth)
        else:
            worth = label_worth(beta_contest(beliefs, leader), leader, obs.remaining)
        label = jnp.max(worth) > self.thrift * obs.cost
        return state, jnp.where(label, obs.argmax(worth), leader.astype(jnp.int32)), label

    def regret_constant(self, obs: Obs, printed: bool) -> Array:
        # It has no bound of its own, so Fixed-N buys as many labels as it would over UCB.
        return UCB().regret_constant(obs, printed)
