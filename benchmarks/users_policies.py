"""Policies as a user would write them in a notebook, with no tuning."""

import jax
import jax.numpy as jnp
from jax import Array, lax

import bwcro_jax as bw
from benchmarks.workloads import DELTA

Tally = tuple[Array, Array]


class Counting(bw.Policy[Tally]):
    def init(self, problem: bw.Problem) -> Tally:
        return jnp.zeros(problem.arms), jnp.zeros(problem.arms)

    def update(self, state: Tally, action: Array, reward: Array) -> Tally:
        return state[0].at[action].add(1), state[1].at[action].add(reward)


class PlainUCB(Counting):
    def step(self, state: Tally, key: Array, obs: bw.Obs) -> tuple[Tally, Array, bool]:
        counts, totals = state
        log = jnp.log(2 * obs.problem.arms * obs.horizon / DELTA)
        upper = totals / jnp.maximum(counts, 1) + jnp.sqrt(2 * log / counts)
        return state, obs.argmax(upper), True


class PlainThompson(Counting):
    def step(self, state: Tally, key: Array, obs: bw.Obs) -> tuple[Tally, Array, bool]:
        counts, totals = state
        return state, obs.argmax(jax.random.beta(key, 1 + totals, 1 + counts - totals)), True


class TopTwo(Counting):
    """Plays whichever of the two highest upper bounds has had fewer labels."""

    def step(self, state: Tally, key: Array, obs: bw.Obs) -> tuple[Tally, Array, bool]:
        counts, totals = state
        upper = totals / jnp.maximum(counts, 1) + jnp.sqrt(2 * jnp.log(obs.t + 1) / counts)
        order = jnp.argsort(-upper)
        return state, jnp.where(counts[order[0]] <= counts[order[1]], order[0], order[1]), True


class KLUCB(Counting):
    """Bisects for each arm's bound until every interval is short."""

    def step(self, state: Tally, key: Array, obs: bw.Obs) -> tuple[Tally, Array, bool]:
        counts, totals = state
        means = (totals + 0.5) / (counts + 1)

        def halve(interval: Tally) -> Tally:
            low, high = interval
            q = (low + high) / 2
            kl = means * jnp.log(means / q) + (1 - means) * jnp.log((1 - means) / (1 - q))
            inside = counts * kl <= jnp.log(obs.t)
            return jnp.where(inside, q, low), jnp.where(inside, high, q)

        start = (means, jnp.ones_like(means))
        low, _ = lax.while_loop(lambda ends: jnp.max(ends[1] - ends[0]) > 1e-3, halve, start)
        return state, obs.argmax(low), True


POLICIES = {"plain_thompson": PlainThompson(), "top_two": TopTwo(), "kl_ucb": KLUCB()}
