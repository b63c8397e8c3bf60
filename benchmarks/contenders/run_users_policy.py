"""UCB as a user would write it in a notebook, with no tuning, through the public sweep."""

import jax.numpy as jnp
from jax import Array

import bwcro_jax as bw
from benchmarks.contenders import Run, run_bwcro_jax
from benchmarks.workloads import DELTA, Workload

Tally = tuple[Array, Array]


class PlainUCB(bw.Policy[Tally]):
    def init(self, problem: bw.Problem) -> Tally:
        return jnp.zeros(problem.arms), jnp.zeros(problem.arms)

    def step(self, state: Tally, key: Array, obs: bw.Obs) -> tuple[Tally, Array, bool]:
        counts, totals = state
        log = jnp.log(2 * obs.problem.arms * obs.horizon / DELTA)
        upper = totals / jnp.maximum(counts, 1) + jnp.sqrt(2 * log / counts)
        return state, obs.argmax(upper), True

    def update(self, state: Tally, action: Array, reward: Array) -> Tally:
        return state[0].at[action].add(1), state[1].at[action].add(reward)


def prepare(workload: Workload, trials: int) -> Run:
    return run_bwcro_jax.prepare(workload, trials, policies=PlainUCB())
