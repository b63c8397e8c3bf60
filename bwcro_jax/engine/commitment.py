"""When a trial need not be stepped: its policy has committed, in a world that stands still."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bwcro_jax.core.component import overriding
from bwcro_jax.engine.setting import Setting
from bwcro_jax.engine.step import Trial, decide, observe, worth
from bwcro_jax.engine.watch import depends_on


class Commitment(NamedTuple):
    """The last step that a trial will spend on one unlabelled action (0 if none), and its worth."""

    until: Array
    action: Array
    mean: Array
    gap: Array


def commitment(setting: Setting, trial: Trial, t: Array) -> Commitment | None:
    """What a trial has committed to from step `t` on. None if it can never be skipped."""

    def faced(t: Array) -> tuple[Array, Array]:
        means, obs = observe(setting, trial, t)
        return means, obs.contexts

    policy = setting.policy
    # A state may go on changing after a commitment, and metrics would see that.
    if (
        not overriding(policy, "committed")
        or overriding(setting.env, "move")
        or policy.metrics(trial.state)
    ):
        return None
    if trial.rounds is not None or "confusion" in setting.mechanics.keep or depends_on(faced, t):
        return None
    means, obs = observe(setting, trial, t)
    committed, decision = policy.committed(trial.state, obs), decide(setting, trial, obs)
    if committed is False or decision.wanted is True:
        return None
    holds = committed & jnp.logical_not(decision.wanted) & ~jnp.any(obs.outstanding > 0)
    until = jnp.where(holds, policy.commitment_ends(obs), 0).astype(jnp.int32)
    return Commitment(until, decision.action, *worth(means, decision.action))
